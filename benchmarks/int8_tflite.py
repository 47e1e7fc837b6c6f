"""Our integer TFLite files beside the stock converter's, for six trained models.

OMNIFLEX_EDGE_SHARED names the folder with the models. Arguments choose some of them by name.
Exits 1 on a missed bar.
"""

import importlib.util
import os
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from omniflex_edge import datasets
from omniflex_edge.api.importing import ModelFile
from omniflex_edge.api.reading import read_model
from omniflex_edge.backends.tensorflow.framework import keras, tf
from omniflex_edge.backends.tflite.calibration import TfliteCalibration
from omniflex_edge.cortexm.tflm import arena
from omniflex_edge.datasets import Dataset
from omniflex_edge.exporters.job import ExportJob, ExportOptions
from omniflex_edge.exporters.tflite import planning
from omniflex_edge.models.weights import Floats
from omniflex_edge.reports.tables import Table, to_terminal
from omniflex_edge.runtimes.tflite import TfliteSession
from omniflex_edge.runtimes.tflm import TflmSession
from omniflex_edge.support import native
from omniflex_edge.support.units import format_size, format_time
from omniflex_edge.tflite.read import read

MIN_AGREEMENT, MAX_ACCURACY_CHANGE = 96, 1.5
IMAGES, STOCK_IMAGES, MICRO_IMAGES = 1000, 300, 20
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def sources(shared: Path) -> dict[str, tuple[str | Path, Path | None]]:
    return {
        "omnivig-digits": ("digits", None),
        "flexivit-digits": ("digits", None),
        "hybrid-digits": ("digits", None),
        "hybrid-usps": ("usps", shared / "data"),
        "hybrid-fashion-mnist-c32": ("fashion-mnist", FASHION_MNIST.parent),
        "hybrid-cifar10": (shared / "data/samples/cifar10.npz", None),
    }


def stock_int8(path: Path, images: Floats) -> bytes:
    """Full-integer conversion of the stock layers at batch 1, as TensorFlow's guide has it."""
    model = keras.saving.load_model(path, compile=False)
    image = keras.Input(batch_shape=(1, *model.input_shape[1:]))
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(image, model(image)))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([one[None]] for one in images)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    with native.hushed(), redirect_stdout(sys.stderr):
        return converter.convert()


def answers(content: bytes, images: Floats) -> tuple[np.ndarray, float]:
    """The classes on LiteRT, and the median milliseconds of processor time for an image."""
    session, classes, times = TfliteSession(content), [], []
    for image in images:
        call, started = session.prepare(image[None]), time.thread_time()
        classes.append(call().argmax())
        times.append(1000 * (time.thread_time() - started))
    return np.array(classes), statistics.median(times)


def compare(path: Path, dataset: Dataset) -> tuple[list[tuple[str, ...]], list[str]]:
    """A row for the stock file and one for ours, and the bars that ours misses."""
    job = ExportJob.create(
        ModelFile(path, read_model(path), None, None).source.model_for(dataset),
        dataset,
        ExportOptions(verify_images=IMAGES),
        Path(),
    )
    images, labels = job.test.floats(), job.test.labels
    expected = job.expected.argmax(1)
    ours, _ = planning.choose(job, TfliteCalibration.of(job.calibrated))
    theirs = stock_int8(path, job.calibration.floats())
    rows = []
    for name, content, count in (
        ("stock int8", theirs, STOCK_IMAGES if len(images) == IMAGES else len(images)),
        (f"ours int{ours.bits}", ours.content, len(images)),
    ):
        found, milliseconds = answers(content, images[:count])
        agreement = 100 * np.mean(found == expected[:count])
        right = [100 * np.mean(classes[:count] == labels[:count]) for classes in (found, expected)]
        sizes = len(content), arena.arena_bytes(read(content), "cortex-m4")
        scores = (f"{score:.1f}%" for score in (agreement, *right))
        rows.append(
            (
                path.stem,
                name,
                *map(format_size, sizes),
                str(count),
                *scores,
                format_time(milliseconds),
            )
        )
    bars = {
        "agreement": agreement >= MIN_AGREEMENT,
        "accuracy": abs(right[0] - right[1]) <= MAX_ACCURACY_CHANGE,
        "size": len(ours.content) <= len(theirs),
    }
    if importlib.util.find_spec("tflite_micro"):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.tflite").write_bytes(ours.content)
            micro = TflmSession(Path(folder, "model.tflite")).predict(images[:MICRO_IMAGES])
        same = np.mean(micro.argmax(1) == found[:MICRO_IMAGES])
        bars["the same answers on TFLite Micro"] = same >= 0.95
    else:
        print(f"Skipped {path.stem} on TFLite Micro: the tflite-micro wheel is not installed.")
    return rows, [f"MISSED by {path.stem}: {name}" for name, met in bars.items() if not met]


def main() -> int:
    if not os.environ.get("OMNIFLEX_EDGE_SHARED"):
        print("Skipped the int8 benchmark: OMNIFLEX_EDGE_SHARED does not name the trained models.")
        return 0
    shared, rows, missed = Path(os.environ["OMNIFLEX_EDGE_SHARED"]), [], []
    for name, source in sources(shared).items():
        if "fashion-mnist" in name and not FASHION_MNIST.exists():
            print(f"Skipped {name}: it needs {FASHION_MNIST}.")
        elif name in (sys.argv[1:] or [name]):
            print(f"Converting {name}.", file=sys.stderr)
            pair, misses = compare(shared / f"models/{name}.keras", datasets.load(*source))
            rows, missed = rows + pair, missed + misses
    figures = ("size", "M4 arena", "images", "agreement", "accuracy", "float accuracy", "LiteRT")
    columns = ("model", "file", *(f">{name}" for name in figures))
    print(to_terminal([Table("Integer TFLite, untiled", columns, rows, missed)]))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
