import json
import shutil
from collections import Counter

import pytest

from detection.base.errors import InputError
from detection.data.formats.detect import read_source
from detection.data.formats.nuimages import BACKGROUND, CLASSES, LABELS
from detection.data.ingest import ingest
from detection.data.settings import Data
from detection.data.shards import Shards
from detection.data.streets.tables import render_nuimages
from flows.cli import main


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    root = tmp_path_factory.mktemp("drawn")
    render_nuimages(root, 48)
    return root


@pytest.fixture
def root(drawn, tmp_path):
    return shutil.copytree(drawn, tmp_path / "nuimages")


def table(root, name):
    return json.loads((root / "v1.0-train" / f"{name}.json").read_text())


def change(root, name, edit):
    rows = table(root, name)
    edit(rows)
    (root / "v1.0-train" / f"{name}.json").write_text(json.dumps(rows))


def test_drawn_scenes_come_back_through_the_devkit(drawn, tmp_path):
    summary = ingest(read_source(drawn), tmp_path)
    train, val = Shards(tmp_path, "train").records, Shards(tmp_path, "val").records
    assert (len(train), len(val)) == (36, 12)
    assert all(f"CAM_{record.view.upper().replace(' ', '_')}__" in record.id for record in train)
    assert len({record.view for record in train}) == 6
    assert {record.time for record in train} == {"daytime", "night"}
    assert not {record.group for record in train} & {record.group for record in val}
    assert summary["classes"]["car"] > 5 * summary["classes"]["trailer"]


def test_classes_go_by_name_whatever_the_tables_order(root):
    change(root, "category", list.reverse)
    names = {row["token"]: row["name"] for row in table(root, "category")}
    written = {
        (row["sample_data_token"], *row["bbox"]): names[row["category_token"]] for row in table(root, "object_ann")
    }
    source = read_source(root)
    read = Counter()
    for entry in (entry for entry in source.entries if entry.split == "train"):
        for box in entry.record.boxes:
            read[written[entry.record.source_id, *box.xyxy], source.categories[box.label].name] += 1
    assert read["vehicle.car", "car"] and read["movable_object.barrier", "barrier"]
    assert all(category in CLASSES[name] for category, name in read)
    assert source.dropped["boxes outside the 10 classes"] > 0


def test_the_mapping_covers_the_real_categories(real_data):
    real = {row["name"] for row in json.loads((real_data / "nuimages_fragments/category_tokens.json").read_text())}
    assert real - {"flat.driveable_surface", "vehicle.ego"} == {*LABELS, *BACKGROUND}
    assert (len(LABELS), len(BACKGROUND)) == (14, 9)


def test_drawn_tables_have_the_real_fields(drawn, real_data):
    real = json.loads((real_data / "nuimages_fragments/real_records.json").read_text())
    assert all(table(drawn, name)[0].keys() == real[name][0].keys() for name in ("sample_data", "object_ann"))


def test_a_box_with_no_mask_is_kept_or_dropped_and_counted(root):
    car = next(row["token"] for row in table(root, "category") if row["name"] == "vehicle.car")
    change(root, "object_ann", lambda rows: rows[0].update(mask=None, category_token=car))
    kept, dropped = read_source(root), read_source(root, Data(keep_maskless=False))
    assert kept.notes["boxes with no mask, kept"] == dropped.dropped["boxes with no mask"] == 1
    assert (
        sum(len(a.record.boxes) - len(b.record.boxes) for a, b in zip(kept.entries, dropped.entries, strict=True)) == 1
    )


def test_mini_is_split_by_log(root, tmp_path):
    (root / "v1.0-train").rename(root / "v1.0-mini")
    ingest(read_source(root), tmp_path / "out")
    train, val = ({record.group for record in Shards(tmp_path / "out", split).records} for split in ("train", "val"))
    assert val and len(train | val) == len(train) + len(val) == 6


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda root: shutil.rmtree(root / "samples/CAM_BACK"), "8 of 48 images are missing: samples/CAM_BACK/"),
        (lambda root: shutil.rmtree(root / "samples"), "nuimages labels but none of their images"),
        (lambda root: shutil.rmtree(root / "v1.0-train"), "neither v1.0-train nor v1.0-mini"),
        (lambda root: (root / "v1.0-train/sensor.json").unlink(), "sensor"),
        (lambda root: change(root, "sample_data", lambda rows: rows[0].update(is_key_frame=False)), "no key frame"),
        (lambda root: change(root, "category", lambda rows: [r.update(name="ufo") for r in rows]), "category ufo"),
    ],
)
def test_damage_is_named(root, tmp_path, damage, message):
    damage(root)
    with pytest.raises(InputError, match=message):
        ingest(read_source(root), tmp_path / "out")


def test_names_survive_a_shuffled_category_table_into_an_export(root, tmp_path):
    change(root, "category", list.reverse)
    names = {row["token"]: row["name"] for row in table(root, "category")}
    assert main(["ingest", str(root), str(tmp_path / "shards")]) == 0
    assert main(["export", str(tmp_path / "shards"), str(tmp_path / "out"), "--format", "coco"]) == 0
    exported = json.loads((tmp_path / "out/annotations/instances_train.json").read_text())
    named = {row["id"]: row["name"] for row in exported["categories"]}
    for name in ("car", "barrier"):
        before = [row["bbox"][:2] for row in table(root, "object_ann") if names[row["category_token"]] in CLASSES[name]]
        after = [row["bbox"][:2] for row in exported["annotations"] if named[row["category_id"]] == name]
        assert before and sorted(before) == sorted(after)
