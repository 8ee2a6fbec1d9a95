"""What stands in the streets: each thing is a few coloured blocks."""

from dataclasses import dataclass

Colour = tuple[int, int, int]
Span = tuple[float, float]

DARK = (28, 28, 32)
GLASS = (70, 100, 125)
WHITE = (235, 235, 230)
SKIN = (205, 160, 130)
ORANGE = (245, 120, 25)
YELLOW = (235, 190, 25)
RED = (215, 35, 35)
LAMP = (255, 250, 190)
PAINTS = ((190, 40, 40), (45, 80, 175), (215, 215, 220), (60, 130, 85), (150, 150, 160), (120, 60, 140))


@dataclass(frozen=True)
class Block:
    """Spans are fractions of the thing: back to front, right to left, and bottom to top."""

    length: Span
    width: Span
    height: Span
    colour: Colour | None = None
    """None takes the thing's own paint."""
    lamps: bool = False
    """White lamps in front and red ones behind."""


@dataclass(frozen=True)
class Kind:
    category: str
    weight: float
    """How common it is."""
    metres: tuple[float, float, float]
    """Length, width and height."""
    blocks: tuple[Block, ...]
    """Listed from the ground up."""


ALL = (0.0, 1.0)


def _wheels(height: float) -> tuple[Block, ...]:
    return tuple(Block(span, ALL, (0, height), DARK) for span in ((0.1, 0.28), (0.72, 0.9)))


def _cycle(frame: Colour, width: Span) -> tuple[Block, ...]:
    wheels = (Block(span, width, (0, 0.45), DARK) for span in ((0, 0.36), (0.64, 1)))
    return *wheels, Block((0.15, 0.85), width, (0.45, 0.75), frame), Block((0.72, 0.85), ALL, (0.75, 1), frame)


KINDS = (
    Kind(
        "vehicle.car",
        34,
        (4.2, 1.9, 1.6),
        (
            *_wheels(0.2),
            Block(ALL, ALL, (0.2, 0.62), lamps=True),
            Block((0.15, 0.68), (0.08, 0.92), (0.62, 0.93), GLASS),
            Block((0.15, 0.68), (0.08, 0.92), (0.93, 1)),
        ),
    ),
    Kind(
        "human.pedestrian.adult",
        20,
        (0.55, 0.7, 1.85),
        (
            Block((0.15, 0.85), (0.15, 0.85), (0, 0.45), (40, 50, 95)),
            Block(ALL, ALL, (0.45, 0.82)),
            Block((0.2, 0.8), (0.25, 0.75), (0.82, 1), SKIN),
        ),
    ),
    Kind(
        "movable_object.trafficcone",
        11,
        (0.6, 0.6, 1.0),
        tuple(
            Block((0.12 * at, 1 - 0.12 * at), (0.12 * at, 1 - 0.12 * at), (at / 4, (at + 1) / 4), colour)
            for at, colour in enumerate((ORANGE, ORANGE, WHITE, ORANGE))
        ),
    ),
    Kind(
        "movable_object.barrier",
        10,
        (0.5, 2.2, 1.1),
        tuple(Block(ALL, ALL, (at / 3, (at + 1) / 3), colour) for at, colour in enumerate((RED, WHITE, RED))),
    ),
    Kind(
        "vehicle.truck",
        8,
        (6.0, 2.4, 3.0),
        (
            *_wheels(0.2),
            Block(ALL, ALL, (0.2, 0.5), lamps=True),
            Block((0, 0.7), ALL, (0.5, 1), WHITE),
            Block((0.72, 1), ALL, (0.5, 0.78), GLASS),
        ),
    ),
    Kind(
        "vehicle.bus.rigid",
        4,
        (9.0, 2.6, 3.2),
        (
            *_wheels(0.14),
            Block(ALL, ALL, (0.14, 0.52), (30, 165, 160), lamps=True),
            Block(ALL, ALL, (0.52, 0.84), GLASS),
            Block(ALL, ALL, (0.84, 1), (30, 165, 160)),
        ),
    ),
    Kind("vehicle.motorcycle", 4, (2.1, 0.8, 1.3), _cycle((205, 60, 165), (0.2, 0.8))),
    Kind("vehicle.bicycle", 3, (1.8, 0.7, 1.2), _cycle((130, 220, 70), (0.35, 0.65))),
    Kind(
        "vehicle.construction",
        2,
        (4.6, 2.5, 3.0),
        (
            Block(ALL, ALL, (0, 0.25), DARK),
            Block((0, 0.8), ALL, (0.25, 0.6), YELLOW),
            Block((0.1, 0.5), (0.15, 0.85), (0.6, 0.88), GLASS),
            Block((0.1, 1), (0.3, 0.7), (0.88, 1), YELLOW),
        ),
    ),
    Kind("vehicle.trailer", 1.5, (7.0, 2.5, 3.2), (*_wheels(0.25), Block(ALL, ALL, (0.25, 1), (135, 85, 50)))),
    # Not among the benchmark's classes, so ingest drops it, as it does in the real nuImages.
    Kind("movable_object.debris", 1.5, (0.9, 0.9, 0.4), (Block(ALL, ALL, ALL, (95, 85, 70)),)),
)
