"""One pass of a float network over samples, which tells every back end what it needs to round."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from omniflex_edge.graph import IMAGE, PIXELS, Floats, Graph, Network, Quantization
from omniflex_edge.graph.ops.base import KernelInputs
from omniflex_edge.quantize import pictures
from omniflex_edge.quantize.rounding import Moments
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import bar

_HEADROOM = 2
_MIN_SAMPLES, _MAX_SAMPLES, _KEPT_SAMPLES = 32, 512, 64
_WORK = 8e9  # in MACs; large models have many positions to learn from, so need fewer samples
_MACS_PER_OUTPUT = 100  # what NumPy spends on an output, beside its product
_ROWS_FOR_MOMENTS = 2**14
_ROWS_PER_INPUT = 2  # with fewer, a covariance is shrunk, or rounding would only fit the sample
_SHRINKAGE = 0.05
_MAX_COMPENSATED_INPUTS = 2048


class Range(NamedTuple):
    """The extremes of each channel."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, values: Floats) -> "Range":
        rows = values.reshape(-1, values.shape[-1])
        return cls(rows.min(0), rows.max(0))

    def __or__(self, other: "Range") -> "Range":
        return Range(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


@dataclass(frozen=True)
class Calibration:
    """An operator's inner values, and its kernels if it has several, are named `node/part`."""

    network: Network
    inputs: Mapping[str, Quantization]
    """How the integer formats take each input."""
    samples: int
    typical: dict[str, Range]
    """Of each value on the samples as they were given."""
    seen: dict[str, Range]
    """The same with the unusual samples too."""
    moments: dict[str, Moments]
    kept: dict[str, Floats]
    """A few samples of the values that an operator wants to try its integers on."""

    def range(self, name: str) -> Range:
        """What a value's integers should cover: zero, and more than each channel has reached.

        One channel's extremes are poorly sampled. The whole value's are known better, and so
        limit the headroom.
        """
        (low, high), typical = self.seen[name], self.typical[name]
        return Range(
            np.minimum(np.maximum(_HEADROOM * low, typical.low.min()), low).clip(max=0),
            np.maximum(np.minimum(_HEADROOM * high, typical.high.max()), high).clip(min=0),
        )


def sample_count(graph: Graph) -> int:
    """How many samples are worth calibrating on."""
    outputs = sum(map(math.prod, graph.shapes.values()))
    work = sum(graph.macs.values()) + _MACS_PER_OUTPUT * outputs
    return int(np.clip(_WORK / work, _MIN_SAMPLES, _MAX_SAMPLES))


def calibrate_on_pictures(network: Network, images: Floats) -> Calibration:
    """`images` run from 0 to 1. Altered copies and made-up pictures join them."""
    if not len(images):
        raise InputError("quantizing needs at least one training image")
    images = images[: sample_count(network.graph)]
    flat = np.reshape([0, 0.5, 1], (3, 1, 1, 1)) * np.ones(images.shape[1:])
    return calibrate(
        network, {IMAGE: PIXELS}, [np.concatenate([images, flat])], [unusual_pictures(images)]
    )


def unusual_pictures(images: Floats) -> Floats:
    copied = np.resize(np.round(images * 255), (max(len(images) // 2, 8), *images.shape[1:]))
    made_up = pictures.made_up(images.shape[1:], max(len(images) // 8, 12))
    return np.concatenate([pictures.altered(copied.astype(np.uint8)), made_up]) / 255


def calibrate(
    network: Network,
    inputs: Mapping[str, Quantization],
    samples: Sequence[Floats],
    unusual: Sequence[Floats] = (),
) -> Calibration:
    """Samples come as an array for each input.

    `unusual` ones widen the ranges of quiet channels, but not those of whole values.
    """
    observer = _Observer(network, sum(len(each[0]) for each in (samples, unusual) if each))
    with bar("calibrating", observer.count, "sample") as progress:
        for done in observer.run(samples):
            progress.update(done)
        typical = dict(observer.ranges)
        for done in observer.run(unusual) if unusual else ():
            progress.update(done)
    moments = {name: sums.moments() for name, sums in observer.sums.items()}
    kept = {name: np.concatenate(parts)[:_KEPT_SAMPLES] for name, parts in observer.kept.items()}
    return Calibration(network, inputs, len(samples[0]), typical, observer.ranges, moments, kept)


class _Sums:
    """Of a kernel's inputs, and of their products."""

    def __init__(self, groups: int, depth: int) -> None:
        self._count, self._sum = 0, np.zeros((groups, depth))
        is_small = depth <= _MAX_COMPENSATED_INPUTS
        self._products = np.zeros((groups, depth, depth)) if is_small else None

    def add(self, rows: Floats) -> None:
        self._count += len(rows)
        self._sum += rows.sum(0)
        if self._products is not None:
            self._products += rows.transpose(1, 2, 0) @ rows.transpose(1, 0, 2)

    def moments(self) -> Moments:
        mean, depth = self._sum / self._count, self._sum.shape[1]
        if self._products is None:
            return Moments(mean, None)
        squares = self._products / self._count
        # Where the inputs are constant, rounding alone could make a variance negative.
        floor = 1e-10 * squares * np.eye(depth)
        covariance = squares - mean[:, None] * mean[..., None] + floor
        if self._count < _ROWS_PER_INPUT * depth:
            covariance *= 1 + np.eye(depth) * _SHRINKAGE * depth / self._count
        return Moments(mean, covariance)


class _Observer:
    def __init__(self, network: Network, count: int) -> None:
        self.network, self.count = network, count
        self.ranges: dict[str, Range] = {}
        self.sums: dict[str, _Sums] = {}
        self.kept: dict[str, list[Floats]] = {}
        self._rng = np.random.default_rng(0)

    def run(self, samples: Sequence[Floats]) -> Iterator[int]:
        """Yields how many more samples are done."""
        graph = self.network.graph
        for batch in self.network.batches(*samples):
            # In float64, the result does not depend on the order in which this machine adds.
            values: dict[str, Floats] = {}
            for (name, shape), x in zip(graph.inputs.items(), batch, strict=True):
                values[name] = x.reshape(-1, *shape).astype(np.float64)
                self._widen(name, values[name])
            for node in graph.nodes:
                inputs = [values[name] for name in node.inputs]
                output, inner, kernels = node.op.observe(self.network.weights_of(node), *inputs)
                values[node.name] = output
                self._widen(node.name, output)
                for part, value in inner.items():
                    self._widen(f"{node.name}/{part}", value)
                for part, seen in kernels.items():
                    self._gather(f"{node.name}/{part}" if part else node.name, seen)
                for place, value in enumerate(inputs if node.op.TRIES_SAMPLES else ()):
                    parts = self.kept.setdefault(f"{node.name}/input{place}", [])
                    parts += [value] * (sum(map(len, parts)) < _KEPT_SAMPLES)
            for name in graph.outputs:
                self._widen(f"{name}/peak", values[name].max(-1, keepdims=True))
            yield len(batch[0])

    def _widen(self, name: str, values: Floats) -> None:
        found = Range.of(values)
        self.ranges[name] = self.ranges.get(name, found) | found

    def _gather(self, name: str, seen: KernelInputs) -> None:
        places = seen.values.shape[:3]
        count, depth = math.prod(places), math.prod(seen.values.shape[3:]) // seen.groups
        total = count // places[0] * self.count
        wanted = math.ceil(count * min(max(_ROWS_FOR_MOMENTS, 8 * depth) / total, 1))
        chosen = np.unravel_index(self._rng.choice(count, wanted, replace=False), places)
        if name not in self.sums:
            self.sums[name] = _Sums(seen.groups, depth)
        self.sums[name].add(seen.values[chosen].reshape(wanted, seen.groups, depth))
