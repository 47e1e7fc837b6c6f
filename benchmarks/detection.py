"""A detector's F1 through its compiled C, and what the paper's layers add to it.

    python benchmarks/detection.py score BUNDLE DATASET
    python benchmarks/detection.py layers DATASET --size 96x128 --epochs 20

`score` builds the bundle's own `model.c` with the host's `cc`, and calls `model_detect` on each
test picture. Its matching shares no code with `evaluate`. `layers` trains each head three times.
"""

import argparse
import ctypes
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import omniflex_edge
from omniflex_edge import Bundle, datasets

OBJECT = np.dtype([("box", "<i2", 4), ("label", "u1"), ("percent", "u1")])
ROOM, SEEDS = 256, 3


def overlap(a: list[float], b: list[float]) -> float:
    width, height = (max(min(a[k + 2], b[k + 2]) - max(a[k], b[k]), 0) for k in (0, 1))
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return width * height / (areas - width * height)


def score(bundle: Bundle, dataset: str) -> None:
    names, (height, width, _) = bundle.manifest.class_names, bundle.manifest.spec.input_shape
    pictures = datasets.find_boxes(dataset, names)
    test = pictures.resized(pictures.for_scoring(names), bundle.manifest.spec.input_shape).test
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "model.so")
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", bundle.path / "c/model.c", "-o", built], check=True
        )
        detect = ctypes.CDLL(str(built)).model_detect
    workspace, found, hits, given = np.zeros(2**24, np.uint8), np.zeros(ROOM, OBJECT), 0, 0
    for image, boxes in zip(test.raw, test.boxes, strict=True):
        real = (boxes * [1, width, height, width, height]).tolist()
        for (x, y, w, h), label, _ in found[
            : detect(image.ctypes, workspace.ctypes, found.ctypes, ROOM)
        ]:
            box = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
            best = max(((overlap(box, r[1:]), r) for r in real if r[0] == label), default=(0, None))
            given += 1
            if best[0] >= 0.5:
                real.remove(best[1])
                hits += 1
    total = len(test.objects)
    print(
        f"F1 {200 * hits / (given + total):.1f}% on {len(test)} pictures: {hits} hits, "
        f"{given - hits} false alarms, {total - hits} misses"
    )


def layers(dataset: str, size: str, epochs: int) -> None:
    shape = {"backbone": "mobilenet-v1-0.25:7", "size": size, "stride": 8, "width": 32}
    for model in ("plain", "omnivig", "flexivit"):
        records = [
            omniflex_edge.train(model, dataset, seed=seed, epochs=epochs, **shape).record
            for seed in range(SEEDS)
        ]
        scores = [record.test.f1 for record in records]
        print(
            f"{model}: F1 {statistics.fmean(scores):.1f} ± {statistics.stdev(scores):.1f} "
            f"({', '.join(f'{each:.1f}' for each in scores)}), "
            f"{records[0].spec.folded_macs.total / 1e6:.1f} M MACs",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["score", "layers"])
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--size", default="96x128")
    parser.add_argument("--epochs", type=int, default=20)
    given = parser.parse_args()
    if given.what == "score":
        score(Bundle.open(given.paths[0]), given.paths[1])
    else:
        layers(given.paths[0], given.size, given.epochs)
