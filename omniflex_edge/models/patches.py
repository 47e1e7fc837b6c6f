"""One set of weights at several patch sizes, after FlexiViT (arXiv 2212.08013).

The weights are those of the largest size. A smaller size's are a linear function of them.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from omniflex_edge.graph import Floats
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights

_KERNEL, _POSITION = "stem0_kernel", "position_bias"


def spec_at(spec: ModelSpec, size: int) -> ModelSpec:
    """Raises `InputError` if that size gives too many tokens."""
    stem = spec.stem[0].as_patch(size), *spec.stem[1:]
    return ModelSpec.create(**dict(spec.model_copy(update={"stem": stem, "patch": (size,)})))


def weights_at(weights: Weights, size: int) -> Weights:
    fixed = spec_at(weights.spec, size)
    return Weights(fixed, resized(weights.arrays, weights.spec, fixed))


def resized(
    w: Mapping[str, Any], spec: ModelSpec, fixed: ModelSpec, library: ModuleType = np
) -> dict[str, Any]:
    """With TensorFlow as `library`, one can train through this."""
    # By the pseudo-inverse, a resized patch gives as nearly as it can what the whole patch gave.
    sides = np.linalg.pinv(_shrinking(spec.patch[-1], fixed.patch[-1]).T)
    found = {**w, _KERNEL: library.einsum("ia,jb,abcd->ijcd", sides, sides, w[_KERNEL])}
    if spec.position:
        down, along = map(_enlarging, spec.feature_shape[:2], fixed.feature_shape[:2])
        found[_POSITION] = library.einsum(
            "ia,jb,abc->ijc", down, along, w[_POSITION], optimize="greedy"
        )
    return found


def _shrinking(old: int, new: int) -> Floats:
    """The (new, old) matrix that averages what each new pixel covers."""
    return np.eye(old, dtype=np.float32).repeat(new, 0).reshape(new, old, old).mean(1)


def _enlarging(old: int, new: int) -> Floats:
    """The (new, old) matrix of bilinear resizing."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    shares = (1 - np.abs(np.arange(old) - centres)).clip(0)
    return (shares / shares.sum(1, keepdims=True)).astype(np.float32)
