"""Models for tests, and their answers."""

import pkgutil

from omniflex_edge.api.importing import ModelFile
from omniflex_edge.datasets import Preprocessing
from omniflex_edge.graph import softmax
from omniflex_edge.tasks import Classify
from omniflex_edge.tasks.model import Model


def classifying(shape, classes, names=None):
    names = names or tuple(map(str, range(classes)))
    return Classify(class_names=names, preprocessing=Preprocessing.for_shape(shape))


def model_of(weights, data=None):
    spec = weights.spec
    task = Classify.of(data) if data else classifying(spec.input_shape, spec.classes)
    return Model.trained(weights, task)


def probabilities(network, images):
    return softmax(network.predict(images))


def read(path):
    """In this process, unlike the product."""
    format = {".tflite": "tflite", ".onnx": "onnx"}.get(path.suffix, "keras")
    return pkgutil.resolve_name(f"omniflex_edge.importers.{format}.importer:read")(path)


def imported(path, pixel_range=None):
    """As a classifier."""
    return ModelFile(path, read(path), pixel_range, None).source.model
