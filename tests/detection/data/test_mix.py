from collections import Counter

import pytest
from samples import COLOURS

from detection.data.mix import Mix
from detection.data.order import Stream, repeat_factors
from detection.data.record import Box, Record
from detection.data.settings import Augment, Blend, Jitter
from detection.data.shards import Shards


def mix(squares, rule, synthetic, **more):
    real = Shards(squares, "train", [f"train{i}" for i in range(16)])
    extra = Shards(squares, "val") if synthetic else None
    return Mix(real, extra, size=(64, 48), batch=4, rule=rule, augment=Augment(), seed=0, **more)


def test_only_the_papers_rule_grows_the_batch(squares):
    sizes = {(rule, extra): len(mix(squares, rule, extra)(0)) for rule in ("equal", "paper") for extra in (0, 1)}
    assert sizes == {("equal", 0): 4, ("equal", 1): 4, ("paper", 0): 4, ("paper", 1): 8}


def test_an_epoch_shows_each_image_once(squares):
    batches = mix(squares, "equal", True)
    seen = Counter(example.id for step in range(16) for example in batches(step))
    assert len(seen) == 32 and set(seen.values()) == {2}


def test_real_images_are_shifted_unless_the_rule_is_the_papers(squares):
    def tops(rule):
        batches = mix(squares, rule, False)
        seen = [e for step in range(40) for e in batches(step) if e.id == "train0" and e.record.boxes]
        return {min(box.xyxy[1] for box in example.record.boxes) for example in seen}

    assert len(tops("equal")) > 3 and len(tops("paper")) == 1


@pytest.mark.parametrize("jitter", [Jitter(), Jitter(scale=(0.8, 2.0), crop=0.7)])
def test_boxes_lie_on_their_objects(squares, jitter):
    batches = mix(squares, "equal", True, jitter=jitter)
    shapes = [{example.pixels.shape for example in batches(step)} for step in range(10)]
    assert all(len(shape) == 1 for shape in shapes) and (len(set.union(*shapes)) > 1) == (jitter.crop > 0)
    for example in (example for step in range(10) for example in batches(step)):
        for box in example.record.boxes:
            x1, y1, x2, y2 = box.xyxy
            assert example.pixels[int((y1 + y2) / 2), int((x1 + x2) / 2)] == pytest.approx(COLOURS[box.label], abs=30)


def test_the_share_and_the_real_finish_are_exact(squares):
    batches = mix(squares, "equal", True, steps=40, blend=Blend(share=0.3, real_finish=0.25))
    extra = [sum(example.id.startswith("val") for example in batches(step)) for step in range(40)]
    assert (sum(extra[:30]), sum(extra[30:])) == (36, 0)
    assert {len(batches(step)) for step in range(40)} == {4}


def test_a_doubted_box_loses_its_label_and_its_pixels(squares):
    doubted = Shards(squares, "val").records[0].boxes[0]
    batches = mix(squares, "paper", True, doubts={"val0": [doubted.xyxy]})
    [example] = [example for step in range(4) for example in batches(step) if example.id == "val0"]
    [kept] = example.record.boxes
    coloured = (example.pixels.max(2).astype(int) - example.pixels.min(2) > 100).sum()
    assert coloured == pytest.approx(kept.area, rel=0.2)


def test_repeat_factors_follow_the_rarest_class_and_are_honoured():
    records = [Record(str(i), 9, 9, tuple(Box(label, (0, 0, 5, 5)) for label in {0, int(i == 0)})) for i in range(25)]
    factors = repeat_factors(records, threshold=0.25)
    assert factors == pytest.approx([2.5] + [1] * 24)
    seen = Counter(Stream(factors, seed=0)(0, 5300))
    assert seen[0] / seen[1] == pytest.approx(2.5, abs=0.2)


def test_a_process_loads_only_its_share_and_gets_what_the_whole_batch_has_there(squares, monkeypatch):
    def jittered():
        real, jitter = Shards(squares, "train"), Jitter(scale=(0.8, 1.2), crop=0.5)
        return Mix(real, real, size=(64, 48), batch=6, rule="equal", augment=Augment(), seed=0, jitter=jitter)

    whole, read, image = jittered()(3), [], Shards.image
    monkeypatch.setattr(Shards, "image", lambda *args: read.append(1) or image(*args))
    share = jittered()(3, range(2, 4))
    assert len(read) == 2 and [each.record for each in share] == [each.record for each in whole[2:4]]
    assert all((a.pixels == b.pixels).all() for a, b in zip(share, whole[2:4], strict=True))
