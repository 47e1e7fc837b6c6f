"""A classifier's loss, and the compiled steps that use it."""

from functools import partial

import numpy as np

from omniflex_edge.backends.tensorflow import forward
from omniflex_edge.backends.tensorflow.framework import tf
from omniflex_edge.datasets import Split
from omniflex_edge.datasets.base import Labels
from omniflex_edge.graph import IMAGE, passes
from omniflex_edge.models import patches
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Floats
from omniflex_edge.tasks.classify import empty
from omniflex_edge.training.augment import augment, cutmix, mixup
from omniflex_edge.training.learner import Learner

# A batch is cut into pieces with at most this many attention scores, and their gradients are
# summed. On a CPU the pieces then stay in cache; on a GPU they bound the memory.
_SCORES_AT_ONCE = {"cpu": 2**21, "gpu": 2**27}


def device_name() -> str:
    """Where TensorFlow will run: `cpu`, or `gpu (<its name>)`."""
    for gpu in tf.config.get_visible_devices("GPU"):
        return f"gpu ({tf.config.experimental.get_device_details(gpu).get('device_name', '?')})"
    return "cpu"


class Trainer(Learner):
    """Without a recipe it trains as the paper does. `shares` is each class's share of a batch."""

    def __init__(
        self, spec: ModelSpec, seed: int, recipe: Recipe | None = None, shares: Floats | None = None
    ) -> None:
        super().__init__(spec, seed, recipe)
        self._graph = passes.hoist_means(spec.graph)
        self._smoothing = recipe.smoothing if recipe and recipe.name == "tuned" else None
        self._shares = np.float32(
            np.ones(spec.classes) / spec.classes if shares is None else shares
        )
        # Batch statistics need the whole batch, so then only what follows the trunk runs in pieces.
        names = [node.name for node in self._graph.nodes]
        is_whole = self._graph.statistics or spec.backbone
        self._whole = names.index(spec.trunk.output) + 1 if is_whole else 0
        smaller = [patches.spec_at(spec, size) for size in spec.patch[:-1]]
        tokens = (*smaller, spec)[0].attended_tokens
        scores = spec.depth * spec.heads * tokens**2 if spec.has_attention else tokens
        self._piece = max(1, _SCORES_AT_ONCE[device_name()[:3]] // scores)
        images = tf.TensorSpec((None, *spec.input_shape))
        rows = tf.TensorSpec((None, spec.classes))
        labels = tf.TensorSpec((None,), tf.int64) if self._smoothing is None else rows
        batch = [images, labels, tf.TensorSpec((None, spec.width))]
        self.gradients = tf.function(self._gradients, batch)
        self._compiled_step, *self._smaller_steps = (
            tf.function(partial(self._step, fixed=fixed), [*batch, tf.TensorSpec(())])
            for fixed in (None, *smaller)
        )
        self._compiled_logits = tf.function(self._logits, [images])

    def learn(
        self, batch: Split, recipe: Recipe, learning_rate: float, rng: np.random.Generator
    ) -> tuple[float, float]:
        if recipe.name == "paper":
            return self.step(batch.floats(), batch.labels, learning_rate, rng)
        images = augment(batch.floats(), recipe, rng)
        targets: Floats = (batch.labels[:, None] == np.arange(self.spec.classes)).astype(np.float32)
        if batch.targets is not None:
            targets = batch.targets
        if (draw := rng.random()) < recipe.cutmix:
            images, targets = cutmix(images, targets, rng)
        elif draw < recipe.cutmix + recipe.mixup:
            images, targets = mixup(images, targets, rng)
        frames = empty.for_training(recipe.empty_frames, images.shape[1:], rng)
        images, targets = (
            np.concatenate([images, frames]),
            np.pad(targets, ((0, len(frames)), (0, 0))),
        )
        return self.step(images, targets, learning_rate, rng)

    def step(
        self,
        images: Floats,
        labels: Labels | Floats,
        learning_rate: float,
        rng: np.random.Generator,
    ) -> tuple[float, float]:
        """One update. Returns the batch's summed loss and how many it got right.

        The tuned recipe takes a row of class weights for each label. What a row lacks of 1 is
        spread over all the classes.
        """
        keep = 1 - self.spec.dropout
        mask = (rng.random((len(labels), self.spec.width)) < keep) / keep
        steps = self._compiled_step, *self._smaller_steps
        step = steps[rng.integers(len(steps))] if self._smaller_steps else steps[0]
        loss, right = step(images, labels, np.float32(mask), learning_rate)
        return float(loss), float(right)

    def _logits(self, images: tf.Tensor) -> tf.Tensor:
        return forward.outputs(self._graph, self._values(), images)[0]

    def _judge(self, labels: tf.Tensor, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each image's loss, and how right its answer is."""
        answers = tf.argmax(logits, -1)
        if self._smoothing is None:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
            return losses, tf.cast(answers == labels, tf.float32)
        own = labels * (1 - self._smoothing)
        targets = own + (1 - tf.reduce_sum(own, 1, keepdims=True)) * self._shares
        # Logit adjustment (arXiv 2007.07314): given how common each class is, the model need not
        # learn it, and so answers as if all were equally common.
        losses = tf.nn.softmax_cross_entropy_with_logits(targets, logits + np.log(self._shares))
        return losses, tf.gather(labels, answers, batch_dims=1)

    def _gradients(
        self, images: tf.Tensor, labels: tf.Tensor, mask: tf.Tensor, fixed: ModelSpec | None = None
    ) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        """The gradients of the mean loss, the summed loss, and the number of right answers.

        It also moves the running statistics towards this batch's. `fixed` is the model at a
        smaller patch size.
        """
        graph = passes.hoist_means(fixed.graph) if fixed else self._graph
        w, count = self._values(), tf.shape(labels)[0]
        frozen, rest = graph.nodes[: self._frozen], graph.nodes[self._whole :]
        trunk = graph.nodes[self._frozen : self._whole]
        values = [w[name] for name in self._learned]
        source, features, training = IMAGE, images, forward.TrainingPass()
        if frozen:
            source = frozen[-1].name
            features = forward.trace(graph, frozen, w, {IMAGE: images})[source]
        if trunk:
            with tf.GradientTape() as outer:
                traced = forward.trace(graph, trunk, w, {source: features}, training)
            source = trunk[-1].name
            features = traced[source]

        def add_piece(start: tf.Tensor, totals: list, upstream: tf.TensorArray) -> tuple:
            piece = slice(start, start + self._piece)
            x = features[piece]
            with tf.GradientTape() as tape:
                if trunk:
                    tape.watch(x)
                own = patches.resized(w, self.spec, fixed, tf) if fixed else w
                logits = forward.trace(
                    graph, rest, own, {source: x}, forward.TrainingPass(mask[piece])
                )[graph.output]
                loss, right = map(tf.reduce_sum, self._judge(labels[piece], logits))
            *parts, at_x = tape.gradient(loss, [*values, x], unconnected_gradients="zero")
            if trunk:
                upstream = upstream.write(start // self._piece, at_x)
            totals = [a + b for a, b in zip(totals, [*parts, loss, right], strict=True)]
            return piece.stop, totals, upstream

        zeros = [tf.zeros(value.shape) for value in values] + [tf.zeros(())] * 2
        pieces = tf.TensorArray(tf.float32, (count - 1) // self._piece + 1, infer_shape=False)
        _, (*sums, loss, right), pieces = tf.while_loop(
            lambda start, *_: start < count, add_piece, (0, zeros, pieces), parallel_iterations=2
        )
        if trunk:
            upstream = tf.ensure_shape(pieces.concat(), features.shape)
            parts = outer.gradient(features, values, upstream, unconnected_gradients="zero")
            sums = [total + part for total, part in zip(sums, parts, strict=True)]
        self._follow(training.statistics)
        return [total / tf.cast(count, tf.float32) for total in sums], loss, right

    def _step(
        self,
        images: tf.Tensor,
        labels: tf.Tensor,
        mask: tf.Tensor,
        learning_rate: tf.Tensor,
        fixed: ModelSpec | None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        gradients, loss, right = self._gradients(images, labels, mask, fixed)
        self.optimizer.learning_rate.assign(learning_rate)
        self.optimizer.apply(gradients)
        return loss, right


def learning_rate(recipe: Recipe, done: float) -> float:
    """The rate when the fraction `done` of all steps has been taken."""
    if recipe.name == "paper":
        return recipe.learning_rate
    warm_up = min(1.0, 0.1 + done / 0.03)
    return recipe.learning_rate * warm_up * float(1 + np.cos(np.pi * done)) / 2
