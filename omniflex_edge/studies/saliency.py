"""Saliency maps, as section 5.16 of the paper defines them."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from omniflex_edge.graph import Floats, softmax
from omniflex_edge.graph.quantization import real
from omniflex_edge.studies.findings import SaliencyMap
from omniflex_edge.tasks.model import Model


class SaliencySubject(NamedTuple):
    run: str
    model: Model
    name: str
    image: Floats
    """HWC, in [0, 1]."""


def maps(subjects: Sequence[SaliencySubject]) -> tuple[SaliencyMap, ...]:
    return tuple(map(measure, subjects))


def measure(subject: SaliencySubject) -> SaliencyMap:
    """Of a pixel's colours, the one with the largest gradient counts."""
    from omniflex_edge.backends.tensorflow import forward
    from omniflex_edge.backends.tensorflow.framework import tf

    tf.config.experimental.enable_tensor_float_32_execution(False)
    network = subject.model.network
    w = {name: tf.constant(real(array), tf.float32) for name, array in network.arrays.items()}
    image = tf.constant(subject.image[None], tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(image)
        logits = forward.outputs(network.graph, w, image)[0][0]
        best = int(np.argmax(logits))
        # The gradient of p is p (1 - p) times that of its log-odds. Scaling removes the factor,
        # and the log-odds keep their gradient when p rounds to 1.
        others = tf.concat([logits[:best], logits[best + 1 :]], 0)
        odds = logits[best] - tf.reduce_logsumexp(others)
    strength = np.abs(tape.gradient(odds, image)[0], dtype=np.float64).max(-1)
    return SaliencyMap(
        image=subject.name,
        run=subject.run,
        model=subject.model.origin.model,
        label=subject.model.classifier.class_names[best],
        probability=float(softmax(np.asarray(logits, np.float64))[best]),
        picture=_png(subject.image),
        values=(strength / (strength.max() or 1)).round(4).tolist(),
    )


def _png(image: Floats) -> str:
    shown = image if image.shape[2] == 3 else image.mean(2)
    stream = io.BytesIO()
    Image.fromarray(np.round(shown * 255).astype(np.uint8)).save(stream, "PNG")
    return base64.b64encode(stream.getvalue()).decode()
