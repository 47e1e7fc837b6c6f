"""A `.tflite` file run as an image classifier, whatever the types and the meaning of its ends."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from omniflex_edge.graph import Floats
from omniflex_edge.runtimes.signature import ClassifierSignature
from omniflex_edge.runtimes.tflite import TfliteSession


class TfliteClassifier(TfliteSession):
    def __init__(self, model: Path | bytes, reference: bool = False) -> None:
        super().__init__(model, reference=reference)
        self.ends = ClassifierSignature.of(self._interpreter)

    def prepare(self, images: Floats) -> Callable[[], Any]:
        feed, interpreter = self.ends.feed(images), self._interpreter

        def invoke() -> Any:
            interpreter.set_tensor(self.ends.input.index, feed)
            interpreter.invoke()
            return interpreter.get_tensor(self.ends.output.index)

        return invoke

    def run(self, images: Floats) -> Floats:
        return self.ends.probabilities(self.prepare(images)())
