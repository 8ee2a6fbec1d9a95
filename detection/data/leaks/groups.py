"""Join what names, files and pixels say into groups of images that must stay on one side of a split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from detection.base.errors import InputError, setting
from detection.data.leaks import names
from detection.data.leaks.content import Thumbnails
from detection.data.record import Record

Link = tuple[int, int]


@dataclass(frozen=True)
class Groups:
    """Images are known by their place. Each list gives, for each image, the first place in its group."""

    related: list[int]
    """Copies, and frames of a clip. A score on one of these is worth nothing after training on another."""
    together: list[int]
    """Those, and the images of a driving log, which are alike enough to be held out and resampled as one."""
    names: list[str | None]
    """What the dataset or the file's name calls the image's group."""
    links: list[Link]
    """The pairs that were found to be copies."""


def equal_pairs(keys: Sequence[str | None]) -> list[Link]:
    places = defaultdict(list)
    for at, key in enumerate(keys):
        places[key].append(at)
    return [(some[0], other) for key, some in places.items() if key is not None for other in some[1:]]


def components(count: int, links: Iterable[Link]) -> list[int]:
    """Union-find, in which the lowest place stands for its set."""
    parents = list(range(count))

    def root(at: int) -> int:
        while parents[at] != at:
            parents[at] = parents[parents[at]]
            at = parents[at]
        return at

    for a, b in links:
        low, high = sorted((root(a), root(b)))
        parents[high] = low
    return list(map(root, range(count)))


def find_groups(
    records: Sequence[Record],
    digests: Sequence[str],
    thumbnails: Thumbnails | None,
    pattern: str | None,
    has_logs: bool,
) -> Groups:
    """The user's `pattern` takes the place of every guess about clips. Copies are always sought.

    With no `thumbnails`, only names and digests count.
    """
    ids = [record.id for record in records]
    own = [record.group for record in records]
    copies = [*equal_pairs(digests), *(thumbnails.copies() if thumbnails else ()), *equal_pairs(names.originals(ids))]
    if pattern is not None:
        clips = names.matches(ids, pattern)
        if not any(clips):
            raise InputError(f"{setting('group')}: {pattern!r} matches no image's path, such as {ids[0]}")
        frames = equal_pairs(clips)
    elif has_logs:
        clips = own
        frames = []
    else:
        clips = own if any(own) else names.clips(ids)
        known = components(len(ids), [*copies, *equal_pairs(clips)])
        unknown = [(a, b) for a, b in names.neighbours(ids) if known[a] != known[b]]
        frames = [*equal_pairs(clips), *(thumbnails.frames(unknown) if thumbnails else ())]
    related = components(len(ids), [*copies, *frames])
    if pattern is not None and len(set(related)) == 1:  # One long take, in which each frame repeats the last.
        related = components(len(ids), frames)
    together = components(len(ids), [*enumerate(related), *equal_pairs(own if pattern is None else [])])
    return Groups(related, together, clips, copies)
