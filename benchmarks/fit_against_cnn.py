"""Set the winner of a `fit` beside a plain CNN of the same latency on TFLite Micro.

    python benchmarks/fit_against_cnn.py DIR --dataset mnist

DIR holds `fit.json`, and gets `cnn.json`. Each of three CNN layouts is made as wide as the
winner's latency allows by `budget`, and trained like the search's second round. The best on
validation images is then trained with the winner's own recipe, and its int8 file is scored once.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from omniflex_edge import datasets
from omniflex_edge.cortexm.budget import BudgetOptions
from omniflex_edge.cortexm.tflm import estimate
from omniflex_edge.models.framework import keras, tf
from omniflex_edge.search.results import FitReport
from omniflex_edge.support import native
from omniflex_edge.support.files import write_text
from omniflex_edge.tflite import read
from omniflex_edge.training.loop import run_epochs

# Each 3x3 convolution's share of the width, its stride, and whether 2x2 max pooling follows.
LAYOUTS = {
    "strided": [(1, 2, False), (2, 2, False), (2, 1, False)],
    "pooled": [(0.5, 1, True), (1, 1, True), (2, 1, False)],
    "deep": [(1, 2, False), (1.5, 2, False), (1.5, 1, False), (3, 2, False)],
}


def channels(layout, width):
    return [4 * max(round(share * width / 4), 1) for share, _, _ in layout]


def build(layout, width, data):
    x = image = keras.Input(data.input_shape)
    for count, (_, stride, pooled) in zip(channels(layout, width), layout, strict=True):
        x = keras.layers.Conv2D(count, 3, stride, padding="same", activation="relu")(x)
        x = keras.layers.MaxPooling2D(padding="same")(x) if pooled else x
    return keras.Model(image, keras.layers.Dense(len(data.class_names))(keras.layers.Flatten()(x)))


class Trainer:
    """What `run_epochs` needs, so that the CNN gets the same images, schedule and best epoch."""

    def __init__(self, model, recipe):
        self.model, self.weights, self.assign = model, model.get_weights, model.set_weights
        self.optimizer = keras.optimizers.Adam(weight_decay=recipe.weight_decay or None)
        self.optimizer.exclude_from_weight_decay(var_names=["bias"])
        self.optimizer.build(model.trainable_variables)

    @tf.function(reduce_retracing=True)
    def _step(self, images, labels, rate):
        with tf.GradientTape() as tape:
            logits = self.model(images)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
            loss = tf.reduce_mean(losses)
        self.optimizer.learning_rate.assign(rate)
        self.optimizer.apply(tape.gradient(loss, self.model.trainable_variables))
        return tf.reduce_sum(losses), tf.math.count_nonzero(tf.argmax(logits, -1) == labels)

    def step(self, images, labels, rate, _):
        loss, right = self._step(images, labels, tf.constant(rate, tf.float32))
        return float(loss), int(right)

    def classify(self, split):
        pieces = (split[start : start + 256].floats() for start in range(0, len(split), 256))
        return np.concatenate([np.argmax(self.model(x), -1) for x in pieces])


def convert(model, calibration):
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


def cost(content, report):
    """The row that `budget` gives for this file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cnn.tflite")
        path.write_bytes(content)
        clock = BudgetOptions(mhz=report.limits.mhz)
        return estimate.budget(read.load(path), path.name, [report.target], clock).rows[0]


def widest(layout, data, report):
    """By bisection, among the widths that differ in some layer."""
    widths = list({tuple(channels(layout, w)): w for w in range(4, 65)}.values())
    low, high = 0, len(widths)
    while high - low > 1:
        middle = (low + high) // 2
        row = cost(convert(build(layout, widths[middle], data), data.train[:4]), report)
        within = row.fits and row.latency_ms[1] <= report.winner.budget.latency_ms[1]
        low, high = (middle, high) if within else (low, middle)
    return widths[low]


def train(layout, width, data, recipe):
    keras.utils.set_random_seed(recipe.seed)
    model = build(layout, width, data)
    run_epochs(Trainer(model, recipe), recipe, data.train)
    return convert(model, data.train.shuffled(512))


def accuracy(content, split):
    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    (given,), (answer,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero = given["quantization"]
    right = 0
    for image, label in zip(split.floats(), split.labels, strict=True):
        steps = np.clip(np.round(image[None] / scale) + zero, -128, 127)
        interpreter.set_tensor(given["index"], steps.astype(np.int8))
        interpreter.invoke()
        right += int(interpreter.get_tensor(answer["index"]).argmax() == label)
    return 100 * right / len(split)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--data-dir", type=Path)
    arguments = parser.parse_args()
    report = FitReport.load(arguments.folder / "fit.json")
    data = datasets.with_validation(datasets.load(arguments.dataset, arguments.data_dir))
    if report.winner is None or report.winner.trial.cut_short:
        parser.error("that search has no winner that was trained in full")
    if data.digest != report.dataset.digest:
        parser.error("that search ran on other data")

    brief = max((t for t in report.trials if t.round < 3), key=lambda t: t.round).recipe
    tried = []
    for name, layout in LAYOUTS.items():
        width = widest(layout, data, report)
        score = accuracy(train(layout, width, data, brief), data.validation)
        tried.append(
            {
                "layout": name,
                "width": width,
                "channels": channels(layout, width),
                "validation_accuracy": score,
            }
        )
        print(tried[-1], flush=True)
    best = max(tried, key=lambda each: each["validation_accuracy"])
    content = train(LAYOUTS[best["layout"]], best["width"], data, report.winner.trial.recipe)
    row = cost(content, report)
    result = {
        "format_version": 1,
        "tried": tried,
        "layout": best["layout"],
        "validation_accuracy": accuracy(content, data.validation),
        "test_accuracy": accuracy(content, data.test),
        "budget": row.model_dump(mode="json"),
    }
    write_text(arguments.folder / "cnn.json", json.dumps(result, indent=2) + "\n")
    for name, score, found in (
        ("fit, C", report.winner.test.accuracy, report.winner.budget),
        ("CNN, TFLM", result["test_accuracy"], row),
    ):
        print(
            f"{name:10} {score:.2f}%  {found.latency_ms[0]:.1f} to {found.latency_ms[1]:.1f} ms  "
            f"RAM {found.ram_bytes:,} B  flash {found.flash_bytes:,} B"
        )


if __name__ == "__main__":
    main()
