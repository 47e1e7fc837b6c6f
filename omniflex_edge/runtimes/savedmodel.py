"""A SavedModel's serving signature. A SavedModel is a program, so only our own are loaded."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from omniflex_edge.backends.tensorflow.framework import tf
from omniflex_edge.graph import Floats
from omniflex_edge.runtimes.base import RuntimeInfo, Session
from omniflex_edge.support import native


class SavedModelSession(Session):
    def __init__(self, path: Path) -> None:
        with native.utf8_name(path) as name:
            self._loaded = tf.saved_model.load(name)
        self._serve = self._loaded.signatures["serving_default"]
        self.input_shape = tuple(self._serve.inputs[0].shape[1:])
        self.info = RuntimeInfo(
            name="tensorflow", version=tf.__version__, device="cpu", provider="CPU", threads=None
        )

    def prepare(self, images: Floats) -> Callable[[], Any]:
        return functools.partial(self._serve, image=tf.constant(images))

    def run(self, images: Floats) -> Floats:
        with tf.device("CPU"):
            return self.prepare(images)()["probabilities"].numpy()
