"""What every runtime offers, so that verifying, predicting and timing are written once."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from omniflex_edge.graph import Floats
from omniflex_edge.runtimes.shapes import Shape
from omniflex_edge.support.documents import Record


class RuntimeInfo(Record):
    """What really runs the model, as the runtime itself reports it."""

    name: str
    version: str
    device: str
    provider: str
    """The execution provider, delegate or compiler."""
    threads: int | None
    """None where the runtime chooses."""


class Session(ABC):
    """A loaded model."""

    info: RuntimeInfo
    input_shape: tuple[int, ...]
    """Without the batch."""
    fixed_batch: int | None = None
    """The only batch size it takes, or None if it takes any."""
    whole_passes = False
    """True if one call takes any number of images and forms batches itself."""
    shape_names: frozenset[str] = frozenset()
    """The inputs and dimensions that `--shape` can name."""
    dynamic_inputs: tuple[str, ...] = ()
    """Inputs whose sizes, besides the batch, the file proposes but does not fix."""

    def inputs(self, batch: int) -> dict[str, Shape]:
        """The shape of every input for a batch of this size. The images are the first."""
        return {"image": (batch, *self.input_shape)}

    @abstractmethod
    def prepare(self, images: Floats) -> Callable[[], object]:
        """Convert one batch of NHWC images in [0, 1], and return the call that is to be timed."""

    @abstractmethod
    def run(self, images: Floats) -> Floats:
        """The first output for one batch of the first input. A classifier gives probabilities."""

    def run_all(self, *inputs: Floats) -> list[Floats]:
        """Every output for one batch of every input, as real values."""
        raise NotImplementedError

    def predict(self, images: Floats) -> Floats:
        """The same for any number of samples."""
        step = self.fixed_batch or 8
        return np.concatenate([self.run(images[i : i + step]) for i in range(0, len(images), step)])
