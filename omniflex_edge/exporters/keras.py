"""The `keras` format: `model.keras`, in layers that Keras loads without this package."""

from typing import Any

import numpy as np

from omniflex_edge.backends.tensorflow import stock
from omniflex_edge.backends.tensorflow.framework import keras
from omniflex_edge.exporters.job import ExportJob, Written
from omniflex_edge.graph import Floats, Network
from omniflex_edge.graph.signature import Signature
from omniflex_edge.runtimes.base import RuntimeInfo, Session


def write(job: ExportJob) -> Written:
    model, path = job.model, job.folder / "model.keras"
    plain_model(model.served, model.origin.model, model.ends).save(path)
    loaded = keras.saving.load_model(path, compile=False, safe_mode=True)
    return Written.in_float(job, path, _LoadedKeras(loaded), "tensorflow", "keras")


def plain_model(served: Network, name: str, ends: Signature | None = None) -> keras.Model:
    """The stock model, with a `Normalization` layer of unit variance for each position bias."""

    def call(layer: keras.Layer, *arguments: Any, **named: Any) -> Any:
        if not isinstance(layer, stock.PositionBias):
            return layer(*arguments, **named)
        bias = layer.bias.numpy()
        shift = keras.layers.Normalization(axis=(1, 2, 3), name=layer.name)
        output = shift(*arguments)
        shift.set_weights([-bias, np.ones_like(bias), np.array(0)])
        shift.finalize_state()
        return output

    built = stock.from_network(served, name, ends)
    return keras.models.clone_model(built, clone_function=lambda layer: layer, call_function=call)


class _LoadedKeras(Session):
    def __init__(self, model: keras.Model) -> None:
        self._model, self.input_shape = model, model.inputs[0].shape[1:]
        self.info = RuntimeInfo(
            name="keras",
            version=keras.__version__,
            device="cpu",
            provider="safe mode",
            threads=None,
        )

    def prepare(self, images: Floats) -> Any:
        return lambda: self._model.predict_on_batch(images)

    def run(self, images: Floats) -> Floats:
        return self.prepare(images)()

    def run_all(self, *inputs: Floats) -> list[Floats]:
        return keras.tree.flatten(
            self._model.predict_on_batch(list(inputs) if inputs[1:] else inputs[0])
        )
