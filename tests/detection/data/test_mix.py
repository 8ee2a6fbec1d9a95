from collections import Counter

from samples import COLOURS

from detection.data.mix import Mix
from detection.data.settings import Augment
from detection.data.shards import Shards


def mix(squares, rule, synthetic):
    real = Shards(squares, "train", [f"train{i}" for i in range(16)])
    extra = Shards(squares, "val") if synthetic else None
    return Mix(real, extra, size=(64, 48), batch=4, rule=rule, augment=Augment(), seed=0)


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


def test_boxes_lie_on_their_objects(squares):
    batches = mix(squares, "equal", True)
    for example in (example for step in range(10) for example in batches(step)):
        for box in example.record.boxes:
            x1, y1, x2, y2 = box.xyxy
            assert tuple(example.pixels[int((y1 + y2) / 2), int((x1 + x2) / 2)]) == COLOURS[box.label]
