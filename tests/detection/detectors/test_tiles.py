import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from learning import detector

from detection.data.record import Box, Record
from detection.detectors.tiles import merged, tiles

TILE = (200, 160)


@given(st.integers(50, 900), st.integers(50, 700), st.data())
def test_an_object_that_fits_the_overlap_is_found_once_and_whole(width, height, data):
    across, down = data.draw(st.integers(5, 44)), data.draw(st.integers(5, 34))
    x, y = data.draw(st.integers(0, width - across)), data.draw(st.integers(0, height - down))
    box, windows, found = torch.tensor([[x, y, x + across, y + down]]).float(), tiles((width, height), TILE), []
    for window in map(torch.tensor, windows):  # Each tile reports the part that it sees.
        part = box.clamp(window[:2].repeat(2), window[2:].repeat(2)) - window[:2].repeat(2)
        part = part[(part[:, 2:] > part[:, :2]).all(1)]
        found.append((part, torch.full((len(part),), 0.9), torch.zeros(len(part), dtype=torch.long)))
    assert merged(windows, found)[0].tolist() == box.tolist()


def test_a_detector_sees_tiles_and_answers_in_the_sources_pixels(monkeypatch):
    model = detector("faster_rcnn", faster_rcnn={"size": [400, 300], "keep_aspect": True, "tile_size": [160, 160]})

    def find_white(images, seeds):
        assert images.shape[2:] == (160, 160)
        for places in (torch.nonzero(image[0] > 0.5).flip(1) for image in images):
            boxes = torch.cat([places.amin(0), places.amax(0) + 1])[None].float() if len(places) else torch.zeros(0, 4)
            yield boxes, torch.ones(len(boxes)), torch.zeros(len(boxes), dtype=torch.long)

    monkeypatch.setattr(model, "predict", find_white)
    record, pixels = Record("a", 600, 800), np.zeros((400, 300, 3), np.uint8)
    pixels[230:260, 140:170] = 255
    assert model.input_size(record) == (300, 400)
    assert model.detect([record], [pixels])[0].xyxy.tolist() == [[280, 460, 340, 520]]


def test_boxes_past_the_cap_on_detections_are_counted():
    crowded = Record("a", 64, 48, (Box(0, (0, 0, 4, 4)),) * 25)
    assert detector("faster_rcnn", faster_rcnn__detections=10).boxes_past_cap(crowded) == 15
    assert detector("faster_rcnn").boxes_past_cap(crowded) == 0
