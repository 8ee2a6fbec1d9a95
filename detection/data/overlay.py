"""Boxes drawn over an image, for people to look at."""

import colorsys
from collections.abc import Iterable, Sequence

from PIL import Image, ImageDraw

from detection.data.record import Box

SMALLEST_WIDTH = 384
EDGES_3D = [(at + face, (at + 1) % 4 + face) for face in (0, 4) for at in range(4)] + [(at, at + 4) for at in range(4)]


def class_colour(label: int) -> str:
    return "#" + "".join(f"{round(255 * part):02x}" for part in colorsys.hsv_to_rgb((0.3 + label * 0.382) % 1, 0.9, 1))


def overlay(image: Image.Image, boxes: Iterable[tuple[Box, str]]) -> Image.Image:
    """A copy with each box and its caption. A small image is enlarged, so that captions can be read."""
    scale = max(SMALLEST_WIDTH / image.width, 1)
    picture = image.convert("RGB").resize((round(image.width * scale), round(image.height * scale)))
    draw = ImageDraw.Draw(picture)
    line = max(picture.width // 600, 1)
    for box, caption in boxes:
        colour = class_colour(box.label)
        xyxy = [value * scale for value in box.xyxy]
        if box.corners_3d:  # A cross marks the front.
            points = [(x * scale, y * scale) for x, y in zip(box.corners_3d[::2], box.corners_3d[1::2], strict=True)]
            for start, stop in [*EDGES_3D, (0, 2), (1, 3)]:
                draw.line([points[start], points[stop]], colour, line)
        else:
            draw.rectangle(xyxy, outline=colour, width=line)
        draw.text((xyxy[0] + 2, xyxy[1]), caption, colour, font_size=10 * line, stroke_width=1, stroke_fill="black")
    return picture


def side_by_side(images: Sequence[Image.Image]) -> Image.Image:
    sheet = Image.new("RGB", (sum(image.width for image in images), max(image.height for image in images)))
    for at, image in enumerate(images):
        sheet.paste(image, (sum(before.width for before in images[:at]), 0))
    return sheet


def sheet(rows: Sequence[Sequence[Image.Image]], width: int = 1100) -> Image.Image:
    """Rows of pictures. Those of a row get one height, and the row gets this width."""
    strips = []
    for row in filter(None, rows):
        height = round(width / sum(image.width / image.height for image in row))
        strips.append(
            side_by_side([image.resize((round(image.width * height / image.height), height)) for image in row])
        )
    page = Image.new("RGB", (width, sum(strip.height for strip in strips) or 1))
    for at, strip in enumerate(strips):
        page.paste(strip, (0, sum(above.height for above in strips[:at])))
    return page
