"""A detector's loss, and the compiled steps that use it."""

import numpy as np

from omniflex_edge.backends.tensorflow import forward
from omniflex_edge.backends.tensorflow.framework import tf
from omniflex_edge.datasets import Split
from omniflex_edge.graph import IMAGE
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.tasks.detect import cells
from omniflex_edge.training.augment import augment_with_boxes
from omniflex_edge.training.learner import Learner

_FIRST_LOGIT = -4.0  # Nearly every cell is empty, and the first steps should not have to learn it.
_BOX_WEIGHT, _CLASS_WEIGHT = 1.0, 1.0


class DetectorTrainer(Learner):
    def __init__(self, spec: ModelSpec, recipe: Recipe) -> None:
        super().__init__(spec, recipe.seed, recipe)
        self.variables["head_bias"].assign(np.full(spec.classes, _FIRST_LOGIT))
        for name in ("head_kernel", "head_boxes_kernel"):
            self.variables[name].assign(self.variables[name] / 10)
        self._grid = grid = spec.feature_shape[:2]
        images = tf.TensorSpec((None, *spec.input_shape))
        wanted = [tf.TensorSpec((None, *grid, *last)) for last in ((spec.classes,), (4,), ())]
        self._compiled_step = tf.function(self._step, [images, *wanted, tf.TensorSpec(())])
        self._compiled_logits = tf.function(self._outputs, [images])

    def learn(
        self, batch: Split, recipe: Recipe, learning_rate: float, rng: np.random.Generator
    ) -> tuple[float, float]:
        """Its accuracy is the share of objects whose own cell names the right class."""
        assert batch.boxes is not None
        images, boxes = augment_with_boxes(batch.floats(), list(batch.boxes), recipe, rng)
        in_cells = np.array([1, *self.spec.input_shape[1::-1] * 2], np.float32)
        in_cells[1:] /= self.spec.stride
        wanted = (cells.targets(own * in_cells, self._grid, self.spec.classes) for own in boxes)
        stacked = map(np.stack, zip(*wanted, strict=True))
        loss, right = self._compiled_step(images, *stacked, learning_rate)
        return float(loss) * len(batch), float(right) * len(batch)

    def _outputs(self, images: tf.Tensor) -> tf.Tensor:
        maps = forward.outputs(self.spec.graph, self._values(), images)
        return tf.concat([tf.reshape(each, (len(images), -1)) for each in maps], 1)

    def _step(
        self,
        images: tf.Tensor,
        heat: tf.Tensor,
        boxes: tf.Tensor,
        weights: tf.Tensor,
        rate: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        graph, w, training = self.spec.graph, self._values(), forward.TrainingPass()
        given = forward.trace(graph, graph.nodes[: self._frozen], w, {IMAGE: images})
        is_centre = tf.cast(heat == 1, tf.float32)
        objects = tf.maximum(tf.reduce_sum(is_centre), 1)
        with tf.GradientTape() as tape:
            values = forward.trace(graph, graph.nodes[self._frozen :], w, given, training)
            logits = tf.reshape(values[graph.outputs[0]], tf.shape(heat))
            found = tf.reshape(values[graph.outputs[1]], tf.shape(boxes))
            # CenterNet's focal loss, which forgives the cells that are near an object's.
            chance = tf.sigmoid(logits)
            missed = is_centre * tf.square(1 - chance) * tf.nn.softplus(-logits)
            false = tf.square(tf.square(1 - heat) * chance) * tf.nn.softplus(logits)
            # A centre's error counts as a share of the object's size, as it does for the overlap.
            off = (found[..., :2] - boxes[..., :2]) * 2 / tf.maximum(tf.exp(boxes[..., 2:]), 1)
            errors = tf.abs(off) + tf.abs(found[..., 2:] - boxes[..., 2:])
            # Every cell near an object learns to tell its class from the others.
            confused = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.argmax(heat, -1), logits)
            near = _BOX_WEIGHT * tf.reduce_sum(errors, -1) + _CLASS_WEIGHT * confused
            loss = (tf.reduce_sum(missed + false) + tf.reduce_sum(weights * near)) / objects
        gradients = tape.gradient(loss, [w[name] for name in self._learned])
        self._follow(training.statistics)
        self.optimizer.learning_rate.assign(rate)
        self.optimizer.apply(gradients)
        right = tf.gather(is_centre, tf.argmax(logits, -1), batch_dims=3)
        return loss, tf.reduce_sum(right) / objects
