"""The stock Keras model: the float reference, and `predict()` as the paper times it."""

import functools
from collections.abc import Callable

import numpy as np

from omniflex_edge.backends.tensorflow import stock
from omniflex_edge.backends.tensorflow.framework import keras, tf
from omniflex_edge.graph import Floats, Network
from omniflex_edge.graph.signature import Signature
from omniflex_edge.runtimes.base import RuntimeInfo, Session


class KerasSession(Session):
    whole_passes = True

    def __init__(self, served: Network, device: str = "cpu", ends: Signature | None = None) -> None:
        tf.config.experimental.enable_tensor_float_32_execution(False)
        on_gpu = device == "cuda" and bool(tf.config.get_visible_devices("GPU"))
        self._device = "GPU" if on_gpu else "CPU"
        with tf.device(self._device):
            self._model = stock.from_network(served, "served", ends)
        self._call = tf.function(self._model, reduce_retracing=True)
        self.input_shape = served.graph.input_shape
        self.info = RuntimeInfo(
            name="keras",
            version=keras.__version__,
            device="cuda" if on_gpu else "cpu",
            provider=f"predict() on TensorFlow {tf.__version__}",
            threads=None,
        )

    def prepare(self, images: Floats) -> Callable[[], object]:
        return functools.partial(self._predict, images)

    def run(self, images: Floats) -> Floats:
        with tf.device(self._device):
            return np.asarray(self._call(images))

    def run_all(self, *inputs: Floats) -> list[Floats]:
        with tf.device(self._device):
            return list(
                map(
                    np.asarray,
                    keras.tree.flatten(self._call(list(inputs) if inputs[1:] else inputs[0])),
                )
            )

    def _predict(self, images: Floats) -> Floats:
        with tf.device(self._device):
            return self._model.predict(images, batch_size=32, verbose=0)
