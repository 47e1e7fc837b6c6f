"""DINOv2's forward pass (arXiv 2304.07193), in TensorFlow so that a GPU is used if there is one."""

import itertools
from collections.abc import Callable

import numpy as np

from omniflex_edge.backends.tensorflow.framework import tf
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.graph import Floats
from omniflex_edge.importers.pixels import IMAGENET_MEAN, IMAGENET_STD
from omniflex_edge.support.errors import InputError
from omniflex_edge.teaching.teacher import TeacherWeights

_BATCH = 16
_compiled: dict[str, Callable[[Pixels], tf.Tensor]] = {}
"""The last teacher's, since a worker gets the pictures a few at a time."""


def features(teacher: TeacherWeights, images: Pixels) -> Floats:
    """For each square RGB picture, its class token and then the mean of its other tokens."""
    if (key := f"{teacher.cache_key} {images.shape[1]}") not in _compiled:
        _compiled.clear()
        _compiled[key] = _compile(teacher, images.shape[1])
    parts = (images[start : start + _BATCH] for start in range(0, len(images), _BATCH))
    return np.concatenate([_compiled[key](part) for part in parts])


def _compile(teacher: TeacherWeights, side: int) -> Callable[[Pixels], tf.Tensor]:
    tf.config.experimental.enable_tensor_float_32_execution(False)
    signature = [tf.TensorSpec((None, side, side, 3), tf.uint8)]
    try:
        network = _Network(teacher, side)
        return tf.function(network.forward, signature, autograph=False).get_concrete_function()
    except KeyError as error:
        raise InputError(f"the teacher's weights lack {error}") from None


class _Network:
    def __init__(self, teacher: TeacherWeights, side: int) -> None:
        self.heads, self.epsilon = teacher.heads, teacher.epsilon
        arrays = {name: array.astype(np.float32) for name, array in teacher.arrays.items()}
        self.width, _, self.patch, _ = arrays["embeddings.patch_embeddings.projection.weight"].shape
        (positions,), count = arrays["embeddings.position_embeddings"], side // self.patch
        known = round(np.sqrt(len(positions) - 1))
        grid, weights = positions[1:].reshape(known, known, -1), _bicubic(known, count)
        resized = np.einsum("ay,bx,yxc->abc", weights, weights, grid, optimize=True)
        self.positions = np.float32(resized.reshape(count**2, -1))
        self.first = arrays["embeddings.cls_token"] + positions[0]
        # Captured tensors, unlike constants, are not copied into the graph.
        self.w = {name: tf.convert_to_tensor(array.T) for name, array in arrays.items()}

    def forward(self, images: tf.Tensor) -> tf.Tensor:
        x = (tf.cast(images, tf.float32) / 255 - IMAGENET_MEAN) / IMAGENET_STD
        name = "embeddings.patch_embeddings.projection"
        kernel = tf.transpose(self.w[f"{name}.weight"], (1, 0, 2, 3))
        x = tf.nn.conv2d(x, kernel, self.patch, "VALID") + self.w[f"{name}.bias"]
        x = tf.reshape(x, (-1, *self.positions.shape)) + self.positions
        x = tf.concat([tf.zeros_like(x[:, :1]) + self.first, x], 1)
        for number in itertools.count():
            if f"{(name := f'encoder.layer.{number}')}.norm1.weight" not in self.w:
                break
            attended = self._attend(f"{name}.attention", self._normalized(f"{name}.norm1", x))
            x += attended * self.w[f"{name}.layer_scale1.lambda1"]
            inner = tf.nn.gelu(self._dense(f"{name}.mlp.fc1", self._normalized(f"{name}.norm2", x)))
            x += self._dense(f"{name}.mlp.fc2", inner) * self.w[f"{name}.layer_scale2.lambda1"]
        x = self._normalized("layernorm", x)
        return tf.concat([x[:, 0], tf.reduce_mean(x[:, 1:], 1)], 1)

    def _attend(self, name: str, x: tf.Tensor) -> tf.Tensor:
        tokens, size = x.shape[1], self.width // self.heads

        def by_head(part: str) -> tf.Tensor:
            projected = self._dense(f"{name}.attention.{part}", x)
            return tf.transpose(tf.reshape(projected, (-1, tokens, self.heads, size)), (0, 2, 1, 3))

        scores = tf.matmul(by_head("query"), by_head("key"), transpose_b=True) * size**-0.5
        context = tf.transpose(tf.nn.softmax(scores) @ by_head("value"), (0, 2, 1, 3))
        return self._dense(f"{name}.output.dense", tf.reshape(context, (-1, tokens, self.width)))

    def _dense(self, name: str, x: tf.Tensor) -> tf.Tensor:
        kernel = self.w[f"{name}.weight"]
        rows = tf.nn.bias_add(tf.reshape(x, (-1, x.shape[2])) @ kernel, self.w[f"{name}.bias"])
        return tf.reshape(rows, (-1, x.shape[1], kernel.shape[1]))

    def _normalized(self, name: str, x: tf.Tensor) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, [2], keepdims=True)
        scaled = (x - mean) * tf.math.rsqrt(variance + self.epsilon)
        return scaled * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]


def _bicubic(length: int, size: int) -> Floats:
    """The matrix that resamples as PyTorch does: Keys's kernel with a = -0.75, edges repeated."""
    at = (np.arange(size) + 0.5) * length / size - 0.5
    taps = np.floor(at).astype(int)[:, None] + np.arange(-1, 3)
    d, a = np.abs(at[:, None] - taps), -0.75
    shares = np.where(d <= 1, ((a + 2) * d - a - 3) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    weights = np.zeros((size, length))
    np.add.at(weights, (np.arange(size)[:, None], taps.clip(0, length - 1)), shares)
    return weights
