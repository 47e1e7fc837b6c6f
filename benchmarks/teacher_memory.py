"""The peak memory of `train --unlabelled`, at 2,000 and 20,000 pictures of 96x96.

    python benchmarks/teacher_memory.py DATASET PICTURES

The unlabelled pictures are random crops of those in PICTURES. To save time, the teacher is DINOv2's
first and last layers only, which give features of the true size, and the student is tiny.
"""

import random
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image
from safetensors.numpy import save_file

from omniflex_edge.datasets import pictures
from omniflex_edge.teaching.teacher import Teacher


def peak_mib(words: list[str]) -> float:
    """Of the command and its children together."""
    process, peak = psutil.Popen([sys.executable, "-m", "omniflex_edge", *words]), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.2)
    return peak / 2**20


def main(dataset: str, source: str) -> None:
    rng, files, folder = random.Random(0), pictures.find(source), Path(tempfile.mkdtemp())
    weights = Teacher.named(None).weights().arrays
    save_file(
        {n: x for n, x in weights.items() if "encoder" not in n}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text('{"model_type": "dinov2", "num_attention_heads": 6}')
    (dump := folder / "dump").mkdir()
    for first, count in ((0, 2000), (2000, 20_000)):
        for number in range(first, count):
            box = [rng.randint(0, 20) for _ in "xy"] + [rng.randint(70, 96) for _ in "xy"]
            Image.open(rng.choice(files)).resize((96, 96), box=box).save(dump / f"{number}.jpg")
        words = ["train", "--dataset", dataset, "--unlabelled", dump, "--teacher", folder]
        words += ["--model", "omnivig", "--stem", "4x4s8", "--epochs", 1, "--allow-poor", "-q"]
        peak = peak_mib([*map(str, words), "--runs-dir", str(folder / "runs")])
        print(f"{count:,} pictures: {peak:,.0f} MiB", flush=True)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
