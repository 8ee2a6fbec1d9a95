"""One street scene, seen through a pinhole camera. x is to the right, y ahead and z up, in metres."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from detection.data.streets.things import KINDS, LAMP, PAINTS, RED, Block, Colour, Kind

SIZE = (320, 180)
FOCAL = 250.0
HORIZON = 70.0
CAMERA_HEIGHT = 2.0
CAMERA_YAWS = {
    "CAM_FRONT": 0,
    "CAM_FRONT_LEFT": 55,
    "CAM_BACK_LEFT": 110,
    "CAM_BACK": 180,
    "CAM_BACK_RIGHT": -110,
    "CAM_FRONT_RIGHT": -55,
}
OVERSAMPLE = 2
NIGHT = np.array([0.42, 0.45, 0.6])

# A block's upright faces and its top, by corners numbered 4·front + 2·left + top, with their brightness.
FACES = {
    "front": ((4, 6, 7, 5), 1.0),
    "back": ((2, 0, 1, 3), 0.9),
    "left": ((6, 2, 3, 7), 0.78),
    "right": ((0, 4, 5, 1), 0.78),
    "top": ((1, 5, 7, 3), 1.1),
}


@dataclass(frozen=True)
class Thing:
    kind: Kind
    x: float
    y: float
    heading: float
    paint: Colour

    def corners(self, block: Block) -> np.ndarray:
        """[8, 3]."""
        grid = np.array([(a - 0.5, b - 0.5, c) for a in block.length for b in block.width for c in block.height])
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return (grid * self.kind.metres) @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) + (self.x, self.y, 0)

    def bounds(self) -> np.ndarray:
        """xyxy in pixels. Like nuImages' boxes, it includes hidden parts."""
        points = project(np.concatenate([self.corners(block) for block in self.kind.blocks]))
        return np.concatenate([points.min(0), points.max(0)])


def project(points: np.ndarray) -> np.ndarray:
    x, y, z = points.T
    return np.stack([SIZE[0] / 2 + FOCAL * x / y, HORIZON + FOCAL * (CAMERA_HEIGHT - z) / y], 1)


def _overlap(a: np.ndarray, b: np.ndarray) -> float:
    """The share of `a` that lies in `b`."""
    return float((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod() / (a[2:] - a[:2]).prod())


def place_things(rng: np.random.Generator, yaw: float) -> list[Thing]:
    """Up to 7 things, farthest first, each large enough and clear enough to see."""
    weights = np.array([kind.weight for kind in KINDS])
    things: list[Thing] = []
    for index in rng.choice(len(KINDS), rng.integers(2, 8), p=weights / weights.sum()):
        kind = KINDS[index]
        for _ in range(12):
            y = rng.uniform(1, 2.1) * (4.2 + 0.9 * kind.metres[0] + 0.8 * kind.metres[2])
            heading = math.pi / 2 - yaw + math.pi * rng.integers(2) + rng.normal(0, 0.25)
            thing = Thing(kind, rng.uniform(-0.6, 0.6) * y, y, heading, PAINTS[rng.integers(len(PAINTS))])
            box = thing.bounds()
            others = [other.bounds() for other in things]
            hidden = max((max(_overlap(box, other), _overlap(other, box)) for other in others), default=0)
            if hidden < 0.3 and _overlap(box, np.array([0, 0, *SIZE])) > 0.6:
                things.append(thing)
                break
    return sorted(things, key=lambda thing: -thing.y)


def _backdrop(rng: np.random.Generator, yaw: float, night: bool) -> Image.Image:
    """Sky, houses, and a road with grass ahead and paving behind. Mirrored, a left view is a true right view."""
    v, u = (np.mgrid[: SIZE[1] * OVERSAMPLE, : SIZE[0] * OVERSAMPLE] + 0.5) / OVERSAMPLE
    y = FOCAL * CAMERA_HEIGHT / np.maximum(v - HORIZON, 1e-3)
    x = (u - SIZE[0] / 2) * y / FOCAL
    across = x * math.cos(yaw) - y * math.sin(yaw)
    along = x * math.sin(yaw) + y * math.cos(yaw)
    pixels = np.full((*v.shape, 3), rng.uniform(92, 120))
    verge = abs(across) > 8
    pixels[verge & (along > 0)] = (95, 135, 80)
    pixels[verge & (along <= 0)] = (175, 165, 145)
    dashes = (abs(abs(across) - 2) < 0.1) & ((along + rng.uniform(0, 5)) % 5 < 2.5)
    pixels[dashes & (along > 0)] = (225, 225, 220)
    pixels[dashes & (along <= 0)] = (220, 195, 90)
    sky = v <= HORIZON
    pixels[sky] = (np.array([110, 160, 220]) + v[sky, None] * (1.2, 0.8, 0.2)) * (0.3 if night else 1)
    for left in range(0, SIZE[0], 32):
        house = sky & (u >= left) & (u < left + rng.uniform(18, 34)) & (v > HORIZON - rng.uniform(4, 42))
        pixels[house] = rng.uniform(115, 175) + rng.uniform(-10, 10, 3)
    return Image.fromarray((pixels * (NIGHT if night else 1)).clip(0, 255).astype(np.uint8))


def _fill(draw: ImageDraw.ImageDraw, points: np.ndarray, colour: np.ndarray | Colour) -> None:
    outline = (project(points) * OVERSAMPLE).ravel().tolist()
    draw.polygon(outline, fill=tuple(min(int(channel), 255) for channel in colour))


def _draw_thing(draw: ImageDraw.ImageDraw, thing: Thing, night: bool) -> None:
    for block in sorted(thing.kind.blocks, key=lambda block: (block.height[0], -thing.corners(block)[:, 1].mean())):
        corners = thing.corners(block)
        for name, (indices, light) in FACES.items():
            a, b, _, d = face = corners[list(indices)]
            if np.cross(b - a, d - a) @ (a - (0, 0, CAMERA_HEIGHT)) >= 0:
                continue  # It faces away.
            _fill(draw, face, np.multiply(block.colour or thing.paint, light) * (1.4 * NIGHT if night else 1))
            if block.lamps and name in ("front", "back"):
                for s in (0.04, 0.7):
                    lamp = [
                        a + (s + ds) * (b - a) + t * (d - a)
                        for ds, t in ((0, 0.3), (0.26, 0.3), (0.26, 0.85), (0, 0.85))
                    ]
                    _fill(draw, np.array(lamp), LAMP if name == "front" else RED)


def _rained_on(image: Image.Image) -> Image.Image:
    """A grey haze, thickest in the sky."""
    haze = np.where(np.arange(image.height) < HORIZON * OVERSAMPLE, 0.75, 0.2)[:, None, None]
    pixels = np.asarray(image, float)
    return Image.fromarray((pixels + haze * (pixels[: int(HORIZON)].mean() - pixels)).astype(np.uint8))


def draw_scene(
    rng: np.random.Generator, camera: str, night: bool, rain: bool = False
) -> tuple[Image.Image, list[Thing]]:
    yaw = math.radians(CAMERA_YAWS[camera])
    image = _backdrop(rng, yaw, night)
    things = place_things(rng, yaw)
    if rain:
        image = _rained_on(image)
    for thing in things:
        _draw_thing(ImageDraw.Draw(image), thing, night)
    return image.reduce(OVERSAMPLE), things
