import numpy as np
import pytest
import torch
from torch_fidelity import feature_extractor_inceptionv3 as standard

from detection.data.images import decode
from detection.data.shards import Shards
from geodiffusion import quality
from tasks.training.image_quality import copying

CPU = torch.device("cpu")


def test_the_distance_has_its_closed_form():
    features = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
    features -= features.mean(0)
    assert quality.frechet_distance(features, 2 * features + 3) == pytest.approx(
        4 * 9 + features.var(0).sum().item(), 1e-4
    )
    assert quality.frechet_distance(features, features[:1]) is None


def test_dinov2_tells_like_images_from_noise(squares):
    shards, features = Shards(squares, "train"), quality.dinov2("facebook/dinov2-small", 56)
    images = np.stack([decode(shards.image(index), (256, 256)) for index in range(16)])
    noise = np.random.default_rng(0).integers(256, size=images[:8].shape, dtype=np.uint8)
    some, others, static = (features.of([batch], CPU) for batch in (images[:8], images[8:], noise))
    assert quality.frechet_distance(some, static) > 2 * quality.frechet_distance(some, others)


def test_only_the_standard_weights_are_called_fid(tmp_path, monkeypatch):
    """Random weights stand in torch's cache where the standard ones would be, so nothing is downloaded."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(standard, "load_state_dict_from_url", lambda *_, **__: {})
        patch.setattr(standard.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        state = standard.FeatureExtractorInceptionV3("any", ["2048"]).state_dict()
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(state, tmp_path / "hub/checkpoints" / standard.URL_INCEPTION_V3.rpartition("/")[2])
    for weights in ("standard", "timm/inception_v3.tv_in1k"):
        features = quality.inception(weights)
        assert features.metric == "Inception distance"
        assert features.of([np.zeros((1, 256, 256, 3), np.uint8)], CPU).shape == (1, 2048)
    assert quality.STANDARD_SHA256 in standard.URL_INCEPTION_V3


def test_copies_show(squares):
    train, val = Shards(squares, "train"), Shards(squares, "val")
    found = copying(train, {"copied": train.where(lambda record: record.id < "train2"), "new": val})
    assert (found["copied"]["copies"], found["new"]["copies"]) == (1, 0)
