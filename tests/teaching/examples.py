"""A teacher with random weights, and pictures that even it can tell apart."""

import json

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from omniflex_edge.jobs.executor import Outcome

COLOURS = {"=red": (190, 70, 70), "green": (70, 190, 70), "blue": (70, 70, 190)}


class Inline:
    """An executor that works in this process."""

    capacity = 1

    def __init__(self):
        self.sizes = []

    def run(self, jobs):
        for job in jobs:
            self.sizes.append(len(job.arguments[1]))
            yield Outcome(job, job.function(*job.arguments), None, True)


def tiny_teacher(folder, seed=0, width=16):
    rng, layer = np.random.default_rng(seed), "encoder.layer.0"
    dense = [f"attention.attention.{part}" for part in ("query", "key", "value")]
    dense = [f"{layer}.{name}" for name in (*dense, "attention.output.dense", "mlp.fc1", "mlp.fc2")]
    norms = f"{layer}.norm1", f"{layer}.norm2", "layernorm"
    patches = "embeddings.patch_embeddings.projection"
    arrays = {f"{name}.weight": rng.normal(0, 0.3, (width, width)) for name in dense}
    arrays |= {f"{name}.bias": np.zeros(width) for name in (*dense, *norms, patches)}
    arrays |= {f"{name}.weight": np.ones(width) for name in norms}
    arrays |= {f"{layer}.layer_scale{n}.lambda1": np.ones(width) for n in (1, 2)}
    arrays[f"{patches}.weight"] = rng.normal(0, 0.1, (width, 3, 14, 14))
    arrays["embeddings.cls_token"] = np.zeros((1, 1, width))
    arrays["embeddings.position_embeddings"] = rng.normal(0, 0.01, (1, 10, width))
    folder.mkdir(exist_ok=True)
    save_file({name: np.float32(x) for name, x in arrays.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps({"model_type": "dinov2", "num_attention_heads": 2})
    )
    return folder


def save(path, colour, rng):
    """Blotches around a colour."""
    coarse = np.clip(colour + rng.normal(0, 25, (5, 5, 1)) + rng.normal(0, 10, 3), 0, 255)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(coarse)).resize((32, 32), Image.Resampling.BICUBIC).save(path)


def write(folder):
    """`labelled`, and a `dump` whose folders mean nothing and whose file names give the truth."""
    rng = np.random.default_rng(0)
    for number, (name, colour) in enumerate(COLOURS.items()):
        for part, count in (("train", 8), ("val", 2), ("test", 6)):
            for at in range(count):
                save(folder / f"labelled/{part}/{name}/{at}.png", colour, rng)
        for at in range(10 + 10 * number):
            save(folder / f"dump/day{at % 2}/hour{at % 3}/{name}-{at}.png", colour, rng)
    return folder / "labelled", folder / "dump"
