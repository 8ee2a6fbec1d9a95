"""GeoDiffusion's published figures (Chen et al., ICLR 2024): Faster R-CNN, one seed, the paper's rule."""

MODEL = "Faster R-CNN"
BUDGETS = (10, 25, 50, 75, 100)
TRAINABILITY: dict[str, dict[str, dict[int, float]]] = {
    "nuimages": {
        "real": dict(zip(BUDGETS, (24.6, 30.0, 33.6, 35.8, 36.9), strict=True)),
        "subset": dict(zip(BUDGETS, (27.8, 33.1, 35.7, 37.2, 38.3), strict=True)),
        "full": dict(zip(BUDGETS, (30.1, 33.3, 35.8, 37.3, 38.3), strict=True)),
    },
    "coco": {"real": {100: 37.3}, "subset": {100: 38.4}, "full": {100: 38.4}},
}
FIDELITY = {"nuimages": {"oracle_mAP": 48.2, "generated_mAP": 34.5, "FID": 10.99}}
