"""Any model in a runtime, with each sample's inputs end to end, and its outputs too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from omniflex_edge.graph import Floats
from omniflex_edge.graph.arrays import split
from omniflex_edge.graph.signature import Signature
from omniflex_edge.runtimes.base import Session


@dataclass(frozen=True)
class Flat:
    call: Callable[..., list[Floats]]
    """From an array for each input to one for each output."""
    ends: Signature

    def __call__(self, samples: Floats) -> Floats:
        found = self.call(
            *split(samples.astype(np.float32), [end.sample for end in self.ends.inputs])
        )
        return np.hstack([np.reshape(each, (len(samples), -1)) for each in found])


class FlatSession(Session):
    def __init__(self, session: Session, ends: Signature) -> None:
        self._flat, self.info, self.fixed_batch = (
            Flat(session.run_all, ends),
            session.info,
            session.fixed_batch,
        )
        self.input_shape = (sum(end.size for end in ends.inputs),)

    def prepare(self, images: Floats) -> Callable[[], Floats]:
        return partial(self._flat, images)

    def run(self, images: Floats) -> Floats:
        return self._flat(images)
