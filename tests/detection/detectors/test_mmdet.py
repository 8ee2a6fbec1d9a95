import json

import pytest
from samples import NAMES, smoke

from detection.base.errors import InputError
from detection.checkpoint import load_detector, new_detector
from detection.data.settings import Recipe
from detection.detectors.faster_rcnn import FasterRCNNSettings
from detection.detectors.faster_rcnn.mmdet.adapter import MMDetector
from detection.detectors.faster_rcnn.mmdet.configs import PAPERS, model_config

PUBLISHED = FasterRCNNSettings(train=Recipe(steps=1, batch=1, lr=1.0))


def test_at_the_default_sizes_it_is_mmdets_own_config():
    ours, theirs = model_config(PUBLISHED, "faster_rcnn"), model_config(PUBLISHED, PAPERS)
    theirs["backbone"].update(strides=(1, 2, 2, 2), dilations=(1, 1, 1, 1))  # These three are defaults there.
    theirs["roi_head"]["bbox_roi_extractor"]["finest_scale"] = 56
    assert ours == theirs


def test_another_config_trains_and_predicts_with_our_classes(tmp_path):
    model = new_detector(smoke(faster_rcnn__mmdet="retinanet/retinanet_r18_fpn_1x_coco.py").faster_rcnn, NAMES)
    model.try_out()
    assert model.model.bbox_head.num_classes == 2
    model.save(tmp_path)
    assert type(load_detector(tmp_path).model).__name__ == "RetinaNet"
    about = json.loads((tmp_path / "detector.json").read_text())
    about["mmdet"]["neck"]["type"] = "builtins.print"
    (tmp_path / "detector.json").write_text(json.dumps(about))
    with pytest.raises(InputError, match="builtins.print is not part of mmdet"):
        load_detector(tmp_path)


@pytest.mark.parametrize(
    "name, message",
    [
        ("dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco.py", "compiled operation deform_conv_forward"),
        ("faster_rcnn/faster-rcnn_r50_fpn_soft-nms_1x_coco.py", "compiled operation softnms"),
        ("mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", "predicts masks"),
        ("no_such.py", "neither a file nor one of mmdet's configs"),
    ],
)
def test_a_config_that_cannot_run_is_refused_by_name(name, message):
    with pytest.raises(InputError, match=message):
        MMDetector(PUBLISHED, NAMES, model_config(PUBLISHED, name)).try_out()
