import datasets
import pytest
from samples import HEADER, square

from detection.base.errors import InputError
from detection.data import shards
from detection.data.record import Box, Category, Record
from detection.data.shards import Header, Shards, shard_path, write_shard


def test_every_field_survives(tmp_path):
    box = Box(1, (1.25, 2, 3, 4.5), 2.5, crowd=True, ignore=True, corners_3d=tuple(map(float, range(16))))
    about = ("7", "a.jpg", "back", "rain", "night", "log", (0,), (1,), "d", "outside", "p", 2**63 - 1, "s", "g")
    record = Record("画像", 8, 6, (box,), *about)
    header = Header((Category("sky", "3", "stuff"), Category("yak", "9", "thing", "rare")), "coco")
    write_shard(shard_path(tmp_path, "val", 0), header, [(record, b"pixels")])
    read = Shards(tmp_path, "val")
    assert (read.header, read.records, read.image(0)) == (header, [record], b"pixels")


def test_images_stay_with_their_records_across_shards_and_id_lists(tmp_path):
    for shard in range(2):
        rows = [(Record(str(i), 9, 9), str(i).encode()) for i in range(shard * 19, shard * 19 + 19)]
        write_shard(shard_path(tmp_path, "train", shard), HEADER, rows)
    some = Shards(tmp_path, "train", ["37", "8", "19", "0"])
    assert [some.image(i).decode() for i in range(4)] == [r.id for r in some.records] == ["0", "8", "19", "37"]
    with pytest.raises(InputError, match="lacks 1"):
        Shards(tmp_path, "train", ["0", "38"])


def test_hugging_face_datasets_decodes_the_images(squares, tmp_path):
    files = {"train": str(shard_path(squares, "train", 0))}
    row = datasets.Dataset.from_parquet(files, cache_dir=str(tmp_path))["train"][3]
    assert row["image"].size == (128, 96)
    assert tuple(row["boxes"][0]["xyxy"]) == square("train3", [0, 3])[0].boxes[0].xyxy


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shards, "FORMAT_VERSION", 3)
        write_shard(shard_path(tmp_path, "val", 0), HEADER, [])
    with pytest.raises(InputError, match="format version 3"):
        Shards(tmp_path, "val")
