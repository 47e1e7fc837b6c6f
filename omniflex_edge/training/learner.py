"""One model's variables and optimizer. Each task adds its loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from omniflex_edge.backends.tensorflow.framework import keras, tf
from omniflex_edge.datasets import Split
from omniflex_edge.models import stock
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Floats, Weights
from omniflex_edge.training.start import Start

_PIXELS_AT_ONCE = 2**19
_MOMENTUM = 0.9  # of batch normalization's running statistics


class Learner(ABC):
    _compiled_step: tf.types.experimental.PolymorphicFunction
    _compiled_logits: tf.types.experimental.PolymorphicFunction
    _piece = 64
    """The most images that go through the network together when it is not learning."""

    def __init__(self, spec: ModelSpec, seed: int, recipe: Recipe | None) -> None:
        keras.utils.set_random_seed(seed)
        tf.config.experimental.enable_tensor_float_32_execution(False)
        self.spec, graph = spec, spec.graph
        self.variables = stock.variables(spec)
        self._frozen = recipe.frozen if recipe else 0
        frozen = graph.nodes[: self._frozen]
        fixed = graph.statistics | {node.key(part) for node in frozen for part in graph.parts(node)}
        self._learned = {name: v for name, v in self.variables.items() if name not in fixed}
        self.optimizer = keras.optimizers.Adam(
            weight_decay=(recipe and recipe.weight_decay) or None
        )
        self.optimizer.exclude_from_weight_decay(
            [variable for name, variable in self._learned.items() if not name.endswith("kernel")]
        )
        self.optimizer.build(list(self._learned.values()))

    @abstractmethod
    def learn(
        self, batch: Split, recipe: Recipe, learning_rate: float, rng: np.random.Generator
    ) -> tuple[float, float]:
        """One update on the batch as the recipe shows it. Returns its loss and accuracy, summed."""

    def compile(self) -> None:
        """Trace the steps now, rather than on their first use."""
        self._compiled_step.get_concrete_function()
        self._compiled_logits.get_concrete_function()

    def logits(self, split: Split) -> Floats:
        """A row for each image, with the network's outputs end to end."""
        step = min(self._piece, max(_PIXELS_AT_ONCE // split.raw[0].size, 1))
        pieces = (split[start : start + step].floats() for start in range(0, len(split), step))
        return np.concatenate([self._compiled_logits(x) for x in pieces])

    def weights(self) -> Weights:
        return stock.snapshot(self.spec, self.variables)

    def assign(self, weights: Weights | Start) -> None:
        for name, array in weights.arrays.items():
            self.variables[name].assign(array)

    @property
    def state(self) -> list[keras.Variable]:
        """All that training changes."""
        return [*self.variables.values(), *self.optimizer.variables]

    def snapshot(self) -> list[Floats]:
        return [variable.numpy() for variable in self.state]

    def restore(self, snapshot: Sequence[Floats]) -> None:
        for variable, value in zip(self.state, snapshot, strict=True):
            variable.assign(value)

    def _values(self) -> dict[str, tf.Tensor]:
        return {name: variable.value for name, variable in self.variables.items()}

    def _follow(self, statistics: dict[str, tf.Tensor]) -> None:
        """Move the running statistics towards a batch's."""
        # A plain mean at first, so that a short training is not left with the starting values.
        rate = tf.maximum(1 - _MOMENTUM, 1 / (tf.cast(self.optimizer.iterations, tf.float32) + 1))
        w = self._values()
        for name, measured in statistics.items():
            w[name].assign_add(rate * (measured - w[name]))
