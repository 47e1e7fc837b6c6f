"""The `keras` format: `model.keras`, in layers that Keras loads without this package."""

from typing import Any

import numpy as np

from omniflex_edge.backends.tensorflow import stock
from omniflex_edge.backends.tensorflow.framework import keras
from omniflex_edge.exporters.job import ExportJob, Written
from omniflex_edge.graph import Floats, Network
from omniflex_edge.runtimes.base import RuntimeInfo, Session
from omniflex_edge.store.manifest import TensorInfo


def write(job: ExportJob) -> Written:
    spec, path = job.model.origin, job.folder / "model.keras"
    plain_model(job.model.served, spec.model).save(path)
    model = keras.saving.load_model(path, compile=False, safe_mode=True)
    return Written(
        paths=(path.name,),
        precision="float32",
        input=TensorInfo(name="image", shape=(None, *spec.input_shape), dtype="float32"),
        output=TensorInfo(name="probabilities", shape=(None, spec.classes), dtype="float32"),
        session=_LoadedKeras(model),
        packages=("tensorflow", "keras"),
    )


def plain_model(served: Network, name: str) -> keras.Model:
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

    built = stock.from_network(served, name)
    return keras.models.clone_model(built, clone_function=lambda layer: layer, call_function=call)


class _LoadedKeras(Session):
    def __init__(self, model: keras.Model) -> None:
        self._model, self.input_shape = model, model.input_shape[1:]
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
