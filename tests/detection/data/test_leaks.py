"""Copies and clips stay on one side of a split, nothing else is taken for one, and a split that we made stays fixed."""

import numpy as np
import pytest
from datasets_on_disk import BOTH, H, W, put, scene, xml
from PIL import Image, ImageOps

from benchmarks.copies import CHANGES, fixed_camera, found_share
from detection.base.errors import InputError
from detection.data.leaks import candidates, names


def save(folder, name, image, boxes=BOTH):
    put(folder / f"{name}.xml", xml(f"{name.rpartition('/')[2]}.jpg", boxes))
    image.save(folder / f"{name}.jpg")


def test_roboflows_copies_stay_together_whatever_was_done_to_them(dataset, ingested):
    for photo in range(15):
        for copy in range(3):
            save(dataset, f"p{photo}_jpg.rf.{copy:032x}", scene([photo, copy]))
    result = ingested()
    train, val = ({id.split("_")[0] for id in result.scored(split)} for split in ("train", "val"))
    assert (len(train), len(val), result.summary["splits"]["val"]["groups"]) == (12, 3, 3)


@pytest.mark.parametrize("pattern", ["clip{clip}_frame_{at:04d}", "IMG_{number:04d}", "{shuffled:x}z"])
def test_frames_of_a_clip_stay_together_by_name_or_by_content(pattern, dataset, ingested):
    clips = {}
    for clip in range(6):
        for at in range(8):
            name = pattern.format(clip=clip, at=at, number=8 * clip + at, shuffled=(8 * clip + at) * 7919 % 1009)
            save(dataset, name, scene(clip, (2 * W, H)).crop((8 * at, 0, 8 * at + W, H)))
            clips[f"{name}.jpg"] = clip
    result = ingested()
    train, val = ({clips[id] for id in result.scored(split)} for split in ("train", "val"))
    assert val and not train & val and len({record.group for record in result.records}) == 6


def test_held_out_copies_are_not_scored_and_test_is_checked_against_val(dataset, ingested):
    for at, name in enumerate(["train/a", "train/b", "val/c", "val/d", "test/e"]):
        save(dataset, name, scene(at))
    save(dataset, "val/x", ImageOps.mirror(scene(0)).rotate(8, Image.Resampling.BILINEAR))
    save(dataset, "test/y", ImageOps.flip(scene(2)))
    assert ingested().summary["duplicates"] == {"val/x.jpg": "train/a.jpg", "test/y.jpg": "val/c.jpg"}


@pytest.mark.parametrize("objects, side", [(1, 6), (3, 25)])
def test_a_fixed_camera_with_other_objects_makes_no_duplicate(objects, side, dataset, ingested):
    rng = np.random.default_rng(0)
    for at in range(60):
        record, image = fixed_camera("", scene(0), objects, side, rng)
        name = f"{'train' if at < 30 else 'val'}/camera_frame_{at:04d}"
        save(dataset, name, image, [("cat", *box.xyxy) for box in record.boxes])
    assert len(ingested().scored("val")) == 30


@pytest.mark.parametrize(
    "ids, together",
    [
        (["IMG_0001.jpg", "IMG_0002.jpg", "cat_1.jpg", "cat (2).jpg", "frame_1.jpg", "frame_2.jpg"], []),
        (["train/0.jpg", "val/0.jpg", "cat_aug_1.jpg", "cat_aug_2.jpg", "2007_000032.jpg", "2007_000033.jpg"], []),
        (["a7.jpg", "a7_flipped.jpg", "a7 - Copy (2).jpg", "a8.jpg"], [0, 1, 2]),
        (["train/walk_mp4-12_jpg.rf.0123456789abcdef.jpg", "val/walk_mp4-99.jpg", "run_mp4-12.jpg"], [0, 1]),
        (["seq01/img1/1.jpg", "seq01/img1/2.jpg", "seq02/img1/1.jpg"], [0, 1]),
        (["yard/frame_1.jpg", "yard/frame_9.jpg", "road/frame_1.jpg"], [0, 1]),
    ],
)
def test_what_names_say(ids, together):
    keys = [copy or clip for copy, clip in zip(names.originals(ids), names.clips(ids), strict=True)]
    keys = names.clips(ids) if together and len(set(keys)) == len(keys) else keys
    assert [at for at, key in enumerate(keys) if key and keys.count(key) > 1] == together


def test_a_pattern_makes_groups(dataset, ingested):
    for at in range(30):
        save(dataset, f"patient{at % 5}-{at}", scene(at))
    result = ingested(group=r"patient(\d+)", test_percent=20)
    assert [len({record.group for record in shards.records}) for shards in result.shards.values()] == [3, 1, 1]
    with pytest.raises(InputError, match="data.group .*matches no image's path"):
        ingested(group="doctor")


def test_one_clip_cannot_be_split_without_a_pattern(dataset, ingested):
    for at in range(20):
        save(dataset, f"{at:03d}", scene(0, (3 * W, H)).crop((12 * at, 0, 12 * at + W, H)))
    with pytest.raises(InputError, match="cannot be split in two: set data.group"):
        ingested()
    assert len(ingested(group=r"(\d+)\d\.").shards["val"]) == 10


def test_a_split_that_we_made_stays_fixed_until_a_setting_asks_for_another(dataset, ingested, tmp_path):
    for at in range(30):
        save(dataset, f"old{at}x", scene(at))
    held_out = tmp_path / "held_out.json"
    first = ingested(held_out=held_out).scored("val")
    for at in range(30, 50):
        save(dataset, f"new{at}x", scene(at))
    save(dataset, "mirrored", ImageOps.mirror(Image.open(dataset / min(first))))
    again = ingested(held_out=held_out, test_percent=10)
    assert again.scored("val") == first != ingested().scored("val")
    assert again.summary["duplicates"] == {"mirrored.jpg": min(first)} and len(again.shards["test"]) == 5

    for suffix in (".jpg", ".xml"):
        (dataset / max(first)).with_suffix(suffix).rename(dataset / f"renamed{suffix}")
    assert ingested(held_out=held_out).scored("val") == first - {max(first)} | {"renamed.jpg"}
    assert len(ingested(held_out=held_out, seed=1).shards["val"]) == 10


def test_a_large_search_in_lists_finds_what_the_whole_one_finds(monkeypatch):
    greys = [candidates.small_grey(np.asarray(scene(at))) for at in range(400)]
    greys += [grey[:, ::-1] for grey in greys[:100]]
    monkeypatch.setattr(candidates, "LIST_SIZE", 20)
    found = {(min(a, b), max(a, b)) for a, b, _ in candidates.candidates(greys, [2.0] * 500)}
    assert found >= {(at, 400 + at) for at in range(100)}


def test_nine_in_ten_altered_copies_of_dashcam_frames_are_found(real_data, tmp_path):
    shares = found_share(real_data / "bdd100k_small", [(change,) for change in CHANGES], 30, tmp_path)
    assert min(shares.values()) >= 0.9
