"""Finding, from labelled pictures, the pixel range and class order that a model was trained on."""

import shlex
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import Dataset, scoring
from omniflex_edge.datasets.base import Labels
from omniflex_edge.graph import Floats, Network
from omniflex_edge.importers.pixels import PixelRange
from omniflex_edge.quantize.calibration import sample_count
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log
from omniflex_edge.tasks.classify.scores import clearly_better

Order = NDArray[np.intp]
"""The model's output for each of the dataset's classes."""

_SATURATED = 50
"""A usual lead of the best logit over the next that no training gives."""


def usual_orders(names: Sequence[str], listed_first: bool) -> list[Order]:
    """As Keras and torchvision sort names, as the dataset lists them, and regardless of case."""
    sortings = [sorted(names), list(names), sorted(names, key=str.casefold)]
    sortings.insert(0, sortings.pop(listed_first))
    return [np.array([sorting.index(name) for name in names]) for sorting in sortings]


def best_order(logits: Floats, labels: Labels, usual: list[Order]) -> tuple[Order, bool]:
    """The order that fits, and whether it is a usual one. Any other must be clearly better."""
    from scipy.optimize import linear_sum_assignment

    answers = logits.argmax(1)
    best = max(usual, key=lambda order: int((order[labels] == answers).sum()))
    counts = np.zeros((len(best), logits.shape[1]))
    np.add.at(counts, (labels, answers), 1)
    counts[np.arange(len(best)), best] += 0.5  # A class with no pictures keeps its place.
    matched = linear_sum_assignment(counts, maximize=True)[1]
    right = matched[labels] == answers
    if right.mean() >= 0.5 and clearly_better(right, best[labels] == answers):
        return matched, False
    return best, True


def ordered(found: Sequence[str], order: Order, given: Sequence[str]) -> tuple[str, ...]:
    """A name for each output. Those of the `given` that the dataset lacks fill the gaps."""
    placed = dict(zip(order.tolist(), found, strict=True))
    taken = scoring.numbers(found, given).values()
    others = (name for number, name in enumerate(given) if number not in taken)
    return tuple(placed.get(n) or next(others) for n in range(max(len(given), len(found))))


def other_order(found: Sequence[str], order: Order, given: Sequence[str]) -> InputError:
    return InputError(
        f"the model's classes are not in {'the order given' if given else 'a usual order'}. "
        f"The pictures fit --class-names {shlex.quote(','.join(ordered(found, order, given)))}"
    )


def in_fitting_order(data: Dataset, network: Network) -> Dataset:
    """A dataset of as many classes as a model without names, numbered as that model answers."""
    sample = (data.train or data.test).shuffled(sample_count(network.graph))
    usual = usual_orders(data.class_names, listed_first=data.kind != "folder")
    order, is_usual = best_order(network.predict(sample.floats()), sample.labels, usual)
    if not is_usual:
        raise other_order(data.class_names, order, ())
    names = ordered(data.class_names, order, ())
    log.info(f"The model's classes are taken to be, in order: {', '.join(names)}.")
    return scoring.relabelled(data, names)


def fitting_ranges(
    logits: Mapping[PixelRange, Floats], labels: Labels, usual: list[Order]
) -> tuple[list[PixelRange], dict[PixelRange, float]]:
    """The ranges that no other clearly beats, and the accuracy with each range."""
    right = {
        tried: best_order(found, labels, usual)[0][labels] == found.argmax(1)
        for tried, found in logits.items()
    }
    fitting = [a for a in right if not any(clearly_better(right[b], right[a]) for b in right)]
    leads = {tried: np.diff(np.sort(logits[tried])[:, -2:]) for tried in fitting}
    plausible = [tried for tried in fitting if np.median(leads[tried]) < _SATURATED]
    return plausible or fitting, {tried: float(each.mean()) for tried, each in right.items()}
