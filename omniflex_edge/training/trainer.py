"""One model's variables and optimizer, and the compiled steps that use them."""

import numpy as np

from omniflex_edge.datasets import Split
from omniflex_edge.datasets.base import Labels
from omniflex_edge.models import folded, stock
from omniflex_edge.models.framework import keras, tf
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Floats, Weights

# A batch is cut into pieces with at most this many attention scores, and their gradients are
# summed. On a CPU the pieces then stay in cache; on a GPU they bound the memory.
_SCORES_AT_ONCE = {"cpu": 2**21, "gpu": 2**27}


def device_name() -> str:
    """Where TensorFlow will run: `cpu`, or `gpu (<its name>)`."""
    for gpu in tf.config.get_visible_devices("GPU"):
        return f"gpu ({tf.config.experimental.get_device_details(gpu).get('device_name', '?')})"
    return "cpu"


class Trainer:
    def __init__(self, spec: ModelSpec, seed: int, weight_decay: float = 0.0) -> None:
        keras.utils.set_random_seed(seed)
        tf.config.experimental.enable_tensor_float_32_execution(False)
        self.spec = spec
        self.variables = stock.variables(stock.build(spec), spec)
        self.optimizer = keras.optimizers.Adam(weight_decay=weight_decay or None)
        self.optimizer.exclude_from_weight_decay(
            [variable for name, variable in self.variables.items() if not name.endswith("kernel")]
        )
        self.optimizer.build(list(self.variables.values()))
        scores = spec.heads * spec.tokens**2 if spec.has_attention else spec.tokens
        self._piece = max(1, _SCORES_AT_ONCE[device_name()[:3]] // scores)
        images = tf.TensorSpec((None, *spec.input_shape))
        batch = [images, tf.TensorSpec((None,), tf.int64), tf.TensorSpec((None, spec.width))]
        self.gradients = tf.function(self._gradients, batch)
        self._compiled_step = tf.function(self._step, [*batch, tf.TensorSpec(())])
        self._compiled_logits = tf.function(lambda x: self._logits(x, 1.0), [images])

    def compile(self) -> None:
        """Trace the steps now, rather than on their first use."""
        self._compiled_step.get_concrete_function()
        self._compiled_logits.get_concrete_function()

    def step(
        self, images: Floats, labels: Labels, learning_rate: float, rng: np.random.Generator
    ) -> tuple[float, int]:
        """One update. Returns the batch's summed loss and how many it got right."""
        keep = 1 - self.spec.dropout
        mask = (rng.random((len(labels), self.spec.width)) < keep) / keep
        loss, right = self._compiled_step(images, labels, np.float32(mask), learning_rate)
        return float(loss), int(right)

    def classify(self, split: Split) -> Labels:
        step = min(self._piece, 256)
        pieces = (split[start : start + step].floats() for start in range(0, len(split), step))
        return np.concatenate([np.argmax(self._compiled_logits(x), -1) for x in pieces])

    def weights(self) -> Weights:
        return stock.snapshot(self.spec, self.variables)

    def assign(self, weights: Weights) -> None:
        for name, variable in self.variables.items():
            variable.assign(weights.arrays[name])

    @property
    def state(self) -> list[keras.Variable]:
        """All that training changes."""
        return [*self.variables.values(), *self.optimizer.variables]

    def _logits(self, images: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        w = {name: variable.value for name, variable in self.variables.items()}
        return (folded.features(self.spec, w, images) * mask) @ w["head_kernel"] + w["head_bias"]

    def _gradients(
        self, images: tf.Tensor, labels: tf.Tensor, mask: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        """The gradients of the mean loss, the summed loss, and the number of right answers."""
        values = [variable.value for variable in self.variables.values()]
        count = tf.shape(labels)[0]

        def add_piece(start: tf.Tensor, totals: list[tf.Tensor]) -> tuple[tf.Tensor, list]:
            piece = slice(start, start + self._piece)
            with tf.GradientTape() as tape:
                logits = self._logits(images[piece], mask[piece])
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels[piece], logits)
                loss = tf.reduce_sum(losses)
            right = tf.reduce_sum(tf.cast(tf.argmax(logits, -1) == labels[piece], tf.float32))
            parts = [*tape.gradient(loss, values, unconnected_gradients="zero"), loss, right]
            return piece.stop, [total + part for total, part in zip(totals, parts, strict=True)]

        zeros = [tf.zeros(value.shape) for value in values] + [tf.zeros(())] * 2
        _, (*sums, loss, right) = tf.while_loop(
            lambda start, _: start < count, add_piece, (0, zeros), parallel_iterations=2
        )
        return [total / tf.cast(count, tf.float32) for total in sums], loss, right

    def _step(
        self, images: tf.Tensor, labels: tf.Tensor, mask: tf.Tensor, learning_rate: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        gradients, loss, right = self._gradients(images, labels, mask)
        self.optimizer.learning_rate.assign(learning_rate)
        self.optimizer.apply(gradients)
        return loss, right


def learning_rate(recipe: Recipe, done: float) -> float:
    """The rate when the fraction `done` of all steps has been taken."""
    if recipe.name == "paper":
        return recipe.learning_rate
    warm_up = min(1.0, 0.1 + done / 0.03)
    return recipe.learning_rate * warm_up * float(1 + np.cos(np.pi * done)) / 2
