"""For `kind: command`: it finds patches of colour, and names each by the nearest colour that it trained on."""

import json
import random
import sys
from pathlib import Path

import cv2
import numpy as np


def train(data, model, seed, steps):
    images, seen = sorted(Path(data, "images/train").iterdir()), []
    for path in random.Random(seed).choices(images, k=int(steps)):
        pixels = cv2.imread(str(path))
        for line in Path(data, "labels/train", f"{path.stem}.txt").read_text().splitlines():
            label, x, y, _, _ = map(float, line.split())
            seen.append([*pixels[int(y * pixels.shape[0]), int(x * pixels.shape[1])].tolist(), int(label)])
    given = sorted(str(path.relative_to(data)) for path in Path(data).rglob("*.png"))
    Path(model, "model.json").write_text(json.dumps({"seen": seen, "given": given, "seed": seed, "steps": steps}))


def predict(model, images, out):
    seen, rows = np.array(json.loads(Path(model, "model.json").read_text())["seen"]), []
    for path in Path(images).iterdir():
        pixels = cv2.imread(str(path))
        for x, y, w, h, _ in cv2.connectedComponentsWithStats(np.uint8(np.ptp(pixels, axis=2) > 60))[2][1:].tolist():
            distances = np.abs(seen[:, :3] - pixels[y + h // 2, x + w // 2]).sum(1)
            found = {"category_id": int(seen[distances.argmin(), 3]), "score": 1 / (1 + float(distances.min()))}
            rows.append({"file_name": path.name, "bbox": [x, y, w, h], **found})
    Path(out).write_text(json.dumps(rows))


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](*sys.argv[2:])
