"""Set the winner of a `fit` beside the same network through the stock converter on TFLite Micro.

    python benchmarks/fit_against_stock.py DIR --dataset photos

DIR holds `fit.json` and `best/`, and gets `stock.json`. The winner's weights go into stock Keras
layers, and through TensorFlow's full int8 conversion on our own calibration images. That file is
scored by TFLite Micro's reference kernels, and `budget` estimates its cost with CMSIS-NN.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from omniflex_edge import Bundle, datasets
from omniflex_edge.backends.tensorflow import stock
from omniflex_edge.backends.tensorflow.framework import keras, tf
from omniflex_edge.cortexm.budget import BudgetOptions
from omniflex_edge.cortexm.tflm import estimate
from omniflex_edge.datasets import Split
from omniflex_edge.exporters.images import calibration_images
from omniflex_edge.runtimes.c import CSession
from omniflex_edge.runtimes.tflm import TflmSession
from omniflex_edge.search.results import FitReport
from omniflex_edge.support import native
from omniflex_edge.support.files import write_text
from omniflex_edge.tflite import read


def convert(model: keras.Model, calibration: Split) -> bytes:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    call = tf.function(model).get_concrete_function(tf.TensorSpec((1, *model.input_shape[1:])))
    frozen = convert_variables_to_constants_v2(call)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in calibration.floats())
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    converter._experimental_disable_per_channel_quantization_for_dense_layers = True
    with native.hushed():
        return converter.convert()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--data-dir", type=Path)
    arguments = parser.parse_args()
    report = FitReport.load(arguments.folder / "fit.json")
    data = datasets.with_validation(datasets.load(arguments.dataset, arguments.data_dir))
    if report.winner is None or data.digest != report.dataset.digest:
        parser.error("that search has no winner, or ran on other data")

    bundle, images = Bundle.open(arguments.folder / "best"), data.test.floats()
    ours = bundle.model()
    model = stock.from_network(ours.served, "stock")
    floats = model.predict(images, verbose=0).argmax(1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stock.tflite")
        path.write_bytes(convert(model, calibration_images(ours.folded.graph, data.train)[0]))
        clock = BudgetOptions(mhz=report.limits.mhz)
        (row,) = estimate.budget(read.load(path), path.name, [report.target], clock).rows
        session = TflmSession(path)
        theirs = np.array([session.run(image[None]).argmax() for image in images])
    ours = CSession(bundle.artifact_path("c")).outputs(data.test.pixels()).argmax(1)

    result = {"format_version": 1, "float_accuracy": 100 * np.mean(floats == data.test.labels)}
    print(f"float  {result['float_accuracy']:.2f}%")
    for name, answers, cost in (("c", ours, report.winner.budget), ("stock", theirs, row)):
        accuracy, agreement = (100 * np.mean(answers == x) for x in (data.test.labels, floats))
        budget = cost.model_dump(mode="json")
        result[name] = {"accuracy": accuracy, "agreement": agreement, "budget": budget}
        print(
            f"{name:6} {accuracy:.2f}%, agreement {agreement:.2f}%, "
            f"{cost.latency_ms[0]:.1f} to {cost.latency_ms[1]:.1f} ms, "
            f"RAM {cost.ram_bytes / 1024:.1f} KiB, flash {cost.flash_bytes / 1024:.1f} KiB"
        )
    write_text(arguments.folder / "stock.json", json.dumps(result, indent=2) + "\n")


if __name__ == "__main__":
    main()
