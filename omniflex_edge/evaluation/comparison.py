"""Two models on the same images. Only those on which they differ tell them apart."""

import math

import numpy as np

from omniflex_edge.evaluation.results import Evaluation, ModelComparison, ScoredImage
from omniflex_edge.store.scores import Scores
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log


def compare(new: Evaluation, old: Evaluation) -> ModelComparison:
    ours, theirs = _by_image(new), _by_image(old)
    common = [(ours[key], theirs[key]) for key in ours if key in theirs]
    if not common or new.dataset != old.dataset:
        raise InputError(
            f"the baseline was scored on {old.source}, and not on the images of {new.source}: "
            "give its bundle as the baseline"
        )
    if len(common) < len(ours):
        log.warning(f"Warning: the baseline lacks {len(ours) - len(common):,} of the images.")
    pairs = [pair for pair in common if not any(row.learnt for row in pair)]
    if not pairs:
        raise InputError(
            f"every image of {new.source} was learnt by one of the two models, so they cannot be "
            "compared on it"
        )
    names = tuple(dict.fromkeys(new.class_names + old.class_names))
    index = {name: number for number, name in enumerate(names)}
    labels, ours_said, theirs_said = np.array(
        [[index[a.label], index[a.predicted], index[b.predicted]] for a, b in pairs]
    ).T
    gained = int(np.sum((ours_said == labels) & (theirs_said != labels)))
    lost = int(np.sum((ours_said != labels) & (theirs_said == labels)))
    return ModelComparison(
        bundle=old.bundle,
        format=old.format,
        scores=Scores.of(labels, ours_said, names),
        baseline_scores=Scores.of(labels, theirs_said, names),
        gained=gained,
        lost=lost,
        p_value=mcnemar(gained, lost),
    )


def mcnemar(gained: int, lost: int) -> float:
    """The exact two-sided p-value. SciPy has it too, but the small installs have no SciPy."""
    count = gained + lost
    whole = math.lgamma(count + 1) - count * math.log(2)
    tail = sum(
        math.exp(whole - math.lgamma(k + 1) - math.lgamma(count - k + 1))
        for k in range(min(gained, lost) + 1)
    )
    return min(2 * tail, 1.0)


def _by_image(evaluation: Evaluation) -> dict[tuple[str, str], ScoredImage]:
    return {(row.label, evaluation.short_name(row.file)): row for row in evaluation.rows}
