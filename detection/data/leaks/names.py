"""What images' names say about which of them belong together."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from posixpath import splitext

MAX_COPIES = 50
"""More files than this under one name are different photos that were all called, say, `image.jpg`."""
ROBOFLOW = re.compile(r"\.rf\.[0-9a-z]{16,}$", re.IGNORECASE)
FORMER_SUFFIX = re.compile(r"[_.](jpe?g|png|bmp|webp|tiff?)$", re.IGNORECASE)
ALTERED = re.compile(
    r"([-_ ]+(aug(mented)?|[hv]?flip(ped)?|mirror(ed)?|rot(ated?)?|copy)[-_ ]?(\d{0,3}|\(\d+\)))+$", re.IGNORECASE
)
NUMBERED = re.compile(r"(?<!\d)(?!(19|20)\d\d(?!\d))\d+")
"""A number that is no year, since `2024_aug_12` is a date."""
CLIP = r"(clip|video|vid|seq|sequence|mot\d*)[-_ ]?\d+"
FRAME_OF_A_CLIP = re.compile(
    rf"(?P<clip>.*[^-_ ./])[-_ .]+(frames?|frm)[-_ ]?\d+|(?P<file>.*[_.](mp4|mov|avi|mkv|webm))[-_ #t=]+[\d.]+"
    rf"|(?P<numbered>(.*[^a-z])?{CLIP})[-_ ]+[a-z]*[-_ ]?\d+",
    re.IGNORECASE,
)
CLIP_FOLDER = re.compile(rf"(.*/)?([^/]*[^a-z/])?{CLIP}[^/]*(?=/)|.*\.(mp4|mov|avi|mkv|webm)(?=/)", re.IGNORECASE)
PLAIN_FOLDER = re.compile(
    r"(train|training|val|valid|validation|test|testing)\d*|\w*images?|imgs?\d?|frames|data|obj\w*"
)


def _name(id: str) -> str:
    """The file's name before Roboflow added its hash."""
    stem = splitext(id.rpartition("/")[2])[0]
    return FORMER_SUFFIX.sub("", ROBOFLOW.sub("", stem))


def _home(id: str) -> str:
    """The file's folder, less the parts that only say which split it is in."""
    return "/".join(part for part in id.split("/")[:-1] if not PLAIN_FOLDER.fullmatch(part.lower()))


def originals(ids: Sequence[str]) -> list[str | None]:
    """For each file whose name marks it as a copy, and for the photo itself: a key that they share."""
    names = list(map(_name, ids))
    bases = [ALTERED.sub("", name) for name in names]
    plain = set(names)
    # `cat_aug_1` and `cat_aug_2` may be copies of two photos. `cat7_aug_1` and `cat7_aug_2` are not.
    bases = [b if b in plain or NUMBERED.search(b) else name for b, name in zip(bases, names, strict=True)]
    keys = [f"{_home(id)}/{base}" for id, base in zip(ids, bases, strict=True)]
    marked = [bool(ROBOFLOW.search(splitext(id)[0])) or b != n for id, b, n in zip(ids, bases, names, strict=True)]
    copies = Counter(key for key, mark in zip(keys, marked, strict=True) if mark)
    # Folders may each count their photos from 0. An unmarked name that occurs twice says nothing.
    namesakes = Counter(key for key, mark in zip(keys, marked, strict=True) if not mark)
    return [key if 0 < copies[key] <= MAX_COPIES and namesakes[key] < 2 else None for key in keys]


def _clip(id: str) -> str | None:
    name = ALTERED.sub("", _name(id))
    home = _home(id)
    if found := FRAME_OF_A_CLIP.fullmatch(name):
        clip = found["clip"] or found["file"] or found["numbered"]
        return None if PLAIN_FOLDER.fullmatch(clip.lower()) else f"{home}/{clip}".lstrip("/")
    if found := CLIP_FOLDER.match(f"{home}/"):
        return found[0]
    return home if home and re.fullmatch(r"frame[-_ ]?\d+", name, re.IGNORECASE) else None


def clips(ids: Sequence[str]) -> list[str | None]:
    """The clip that each name speaks of, as `drive_frame_0042.jpg` or `video3/0042.jpg` do. A number alone makes no
    clip, and neither does a name that every image has."""
    found = list(map(_clip, ids))
    return found if len(set(found)) > 1 else [None] * len(ids)


def matches(ids: Sequence[str], pattern: str) -> list[str | None]:
    """What the user's pattern finds in each path: its groups if it has any, or else the whole match."""
    found = (re.search(pattern, id) for id in ids)
    return ["/".join(filter(None, match.groups())) or match[0] or None if match else None for match in found]


def neighbours(ids: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs of places whose names differ only in their last number, and have no other name between them."""
    series = defaultdict[tuple[str, str, str], list[tuple[int, int]]](list)
    for at, id in enumerate(ids):
        if found := re.fullmatch(r"(.*?)(\d{1,18})(\D*)", _name(id)):
            series[_home(id), found[1], found[3]].append((int(found[2]), at))
    ordered = ([at for _, at in sorted(places)] for places in series.values())
    return [pair for places in ordered for pair in zip(places, places[1:], strict=False)]
