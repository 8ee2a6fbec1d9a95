"""Parquet shards: one schema for real and synthetic images. `docs/data.md` describes it."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import asdict, dataclass, fields
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from detection.base.errors import InputError
from detection.base.files import atomic_write
from detection.base.seeds import seed_for
from detection.data.record import Box, Category, Record

FORMAT_VERSION = 2
SPLITS = ("train", "val", "test")
ROW_GROUP = 8
"""Rows read to reach one image. Training reads in shuffled order, so this is small."""

BOX = pa.struct(
    [
        ("label", pa.int32()),
        ("xyxy", pa.list_(pa.float64())),
        ("annotated_area", pa.float64()),
        ("crowd", pa.bool_()),
        ("ignore", pa.bool_()),
        ("corners_3d", pa.list_(pa.float64())),
    ]
)
SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("image", pa.struct([("bytes", pa.binary()), ("path", pa.string())])),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("boxes", pa.list_(BOX)),
        *[(name, pa.string()) for name in ("source_id", "file_name", "view", "weather", "time", "group")],
        ("negative_labels", pa.list_(pa.int32())),
        ("non_exhaustive_labels", pa.list_(pa.int32())),
        ("duplicate_of", pa.string()),
        ("prompt", pa.string()),
        ("seed", pa.int64()),
        ("source_layout", pa.string()),
        ("generator", pa.string()),
        ("origin", pa.string()),
        ("sources", pa.list_(pa.string())),
        ("real_share", pa.float64()),
    ]
)
LABEL_COLUMNS = [field.name for field in fields(Record)]
DECODE_THE_IMAGE = json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})


@dataclass(frozen=True)
class Header:
    """What every shard of a dataset says about the whole."""

    categories: tuple[Category, ...]
    source: str
    """The format it was read from, or `drawn`, `synthetic`, `pasted` or `outside`."""
    pixel_range: tuple[float, float] | None = None
    """If the source's images were deep: the values that are stored as black and white."""

    @property
    def has_logs(self) -> bool:
        """Its groups are driving logs: hours of pictures, seconds apart, and no copies of each other."""
        return self.source in ("nuimages", "nuscenes", "drawn")

    @property
    def class_names(self) -> list[str]:
        return [category.name for category in self.categories]

    @property
    def things(self) -> tuple[Category, ...]:
        """What detectors learn. Things come before stuff, so their labels are the same in both lists."""
        return tuple(category for category in self.categories if category.kind == "thing")

    def only_things(self, record: Record) -> Record:
        count = self._thing_count
        return (
            record if count == len(self.categories) else record.with_boxes([b for b in record.boxes if b.label < count])
        )

    @cached_property
    def _thing_count(self) -> int:
        return len(self.things)


def shard_path(folder: Path, split: str, index: int) -> Path:
    return folder / f"{split}-{index:05d}.parquet"


def _paths(folder: Path, split: str) -> list[Path]:
    """`folder` may also be one shard."""
    pattern = f"{split}-*.parquet"
    return [folder] if folder.is_file() and folder.match(pattern) else sorted(folder.glob(pattern))


def splits_in(folder: Path) -> list[str]:
    return [split for split in SPLITS if _paths(folder, split)]


def _row(record: Record, image: bytes) -> dict[str, Any]:
    boxes = [{field.name: getattr(box, field.name) for field in BOX} for box in record.boxes]
    labels = {name: getattr(record, name) for name in LABEL_COLUMNS}
    return {**labels, "boxes": boxes, "image": {"bytes": image, "path": None}}


def write_shard(path: Path, header: Header, rows: Iterable[tuple[Record, bytes]]) -> None:
    """Write records with their encoded images. A shard that has its name is whole."""
    about = json.dumps({"format_version": FORMAT_VERSION, **{k: v for k, v in asdict(header).items() if v}})
    schema = SCHEMA.with_metadata({"geodiffusion": about, "huggingface": DECODE_THE_IMAGE})
    table = pa.Table.from_pylist([_row(*row) for row in rows], schema)
    with atomic_write(path) as partial:
        # Images are compressed already, and statistics would copy them into the footer.
        pq.write_table(
            table, partial, row_group_size=ROW_GROUP, compression="none", use_dictionary=False, write_statistics=False
        )


def _header(path: Path) -> Header:
    try:
        about = json.loads(pq.read_schema(path).metadata[b"geodiffusion"])
    except (pa.ArrowInvalid, KeyError, TypeError):
        raise InputError(f"{path} is not a geodiffusion shard") from None
    if about["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has format version {about['format_version']}: upgrade geodiffusion to read it")
    categories = tuple(Category(**each) for each in about["categories"])
    pixel_range = about.get("pixel_range")
    return Header(categories, about["source"], pixel_range and tuple(pixel_range))


def _frozen(row: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in row.items()}


def _record(row: dict[str, Any], header: Header) -> Record:
    if "origin" not in row:  # Format version 1 has no such column.
        made = "pasted" if header.source == "pasted" else "generated"
        row["origin"] = made if row["source_layout"] is not None else "real"
    return Record(**_frozen({**row, "boxes": [Box(**_frozen(box)) for box in row["boxes"]]}))


@lru_cache(maxsize=2048)
def _footer(path: Path, modified: int) -> pq.FileMetaData:
    return pq.read_metadata(path)


class Shards:
    """One split of a shard folder. Labels are in memory; images are read on demand.

    With `ids`, it holds those images and no others, so what is given one cannot see past them.
    """

    def __init__(self, folder: Path, split: str, ids: Sequence[str] | None = None) -> None:
        paths = _paths(folder, split)
        if not paths:
            raise InputError(f"{folder} has no {split} split")
        self.header = _header(paths[0])
        self.records: list[Record] = []
        self._places: list[tuple[Path, int]] = []
        wanted = None if ids is None else set(ids)
        for path in paths:
            if _header(path) != self.header:
                raise InputError(f"{path} and {paths[0].name} are shards of different datasets")
            with pq.ParquetFile(path) as file:
                rows = file.read(
                    [name for name in LABEL_COLUMNS if name in file.schema_arrow.names], use_threads=False
                ).to_pylist()
            for index, row in enumerate(rows):
                if wanted is None or row["id"] in wanted:
                    self.records.append(_record(row, self.header))
                    self._places.append((path, index))
        if wanted is not None and len(wanted) != len(self.records):
            raise InputError(f"{folder} lacks {len(wanted) - len(self.records)} of the {split} images asked for")

    @classmethod
    def scored(cls, folder: Path, split: str) -> "Shards":
        """A held-out split without the images that repeat those of an earlier split."""
        return cls(folder, split).where(lambda record: record.duplicate_of is None)

    def where(self, keep: Callable[[Record], bool]) -> Self:
        kept = [index for index, record in enumerate(self.records) if keep(record)]
        part = copy(self)
        part.records = [self.records[i] for i in kept]
        part._places = [self._places[i] for i in kept]
        return part

    def some(self, most: int | None, *seed: str, labelled_first: bool = False) -> Self:
        """A seeded pick, in their own order. With `labelled_first`, images with no object are the last to be picked."""
        order = sorted(self.records, key=lambda each: (labelled_first and not each.targets, seed_for(*seed, each.id)))
        chosen = {record.id for record in order[:most]}
        return self.where(lambda record: record.id in chosen)

    def __len__(self) -> int:
        return len(self.records)

    def images(self) -> Iterator[bytes]:
        """Every encoded image in order, reading each file once."""
        for path, places in groupby(self._places, key=lambda place: place[0]):
            with pq.ParquetFile(path) as file:
                for group, some in groupby(places, key=lambda place: place[1] // ROW_GROUP):
                    column = file.read_row_group(group, columns=["image"], use_threads=False)["image"]
                    yield from (column[row % ROW_GROUP]["bytes"].as_py() for _, row in some)

    def image(self, index: int) -> bytes:
        """The encoded image of `records[index]`."""
        path, row = self._places[index]
        with pq.ParquetFile(path, metadata=_footer(path, path.stat().st_mtime_ns)) as file:
            group = file.read_row_group(row // ROW_GROUP, columns=["image"], use_threads=False)
        image: bytes = group["image"][row % ROW_GROUP]["bytes"].as_py()
        return image
