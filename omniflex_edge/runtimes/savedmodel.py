"""A SavedModel's serving signature. A SavedModel is a program, so only our own are loaded."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from omniflex_edge.backends.tensorflow.framework import tf
from omniflex_edge.graph import Floats
from omniflex_edge.graph.signature import Signature
from omniflex_edge.runtimes.base import RuntimeInfo, Session
from omniflex_edge.support import native


class SavedModelSession(Session):
    def __init__(self, path: Path, ends: Signature) -> None:
        with native.utf8_name(path) as name:
            self._loaded = tf.saved_model.load(name)
        self._serve = self._loaded.signatures["serving_default"]
        self._names, self.input_shape = ends.identifiers, ends.inputs[0].sample
        self.info = RuntimeInfo(
            name="tensorflow", version=tf.__version__, device="cpu", provider="CPU", threads=None
        )

    def prepare(self, images: Floats) -> Callable[[], Any]:
        return functools.partial(self.run_all, images)

    def run(self, images: Floats) -> Floats:
        return self.run_all(images)[0]

    def run_all(self, *inputs: Floats) -> list[Floats]:
        with tf.device("CPU"):
            found = self._serve(**dict(zip(self._names[0], map(tf.constant, inputs), strict=True)))
        return [found[name].numpy() for name in self._names[1]]
