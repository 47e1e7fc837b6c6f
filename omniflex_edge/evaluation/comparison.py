"""Two models on the same images. Only those on which they differ tell them apart."""

import math
from collections import Counter
from pathlib import PurePath

import numpy as np

from omniflex_edge.datasets import tree
from omniflex_edge.datasets.scoring import numbers
from omniflex_edge.evaluation.results import Evaluation, ModelComparison, ScoredImage
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import shown_path
from omniflex_edge.support.progress import log
from omniflex_edge.tasks.classify.scores import Scores


def compare(new: Evaluation, old: Evaluation) -> ModelComparison:
    # An earlier report may hold absolute paths.
    bundle, source = (
        shown_path(p) if PurePath(p).is_absolute() else p for p in (old.bundle, old.source)
    )
    ours, theirs = _by_image(new), _by_image(old)
    common = [(ours[key], theirs[key]) for key in ours if key in theirs]
    elsewhere = InputError(
        f"the baseline was scored on {source}, and not on the images of {new.source}: "
        "give its bundle as the baseline"
    )
    if new.dataset != old.dataset:
        raise elsewhere
    _check_classes(new, old)
    if not common:
        raise elsewhere
    if len(common) < len(ours):
        log.warning(f"Warning: the baseline lacks {len(ours) - len(common):,} of the images.")
    pairs = [pair for pair in common if all(row.unseen for row in pair)]
    if not pairs:
        raise InputError(
            f"every image of {new.source} was learnt by one of the two models or is a near-copy "
            "of one that was, so they cannot be compared on it"
        )
    shared = numbers(old.class_names, new.class_names)
    names = (*new.class_names, *(name for name in old.class_names if name not in shared))
    index = numbers({*names, *(row.predicted for row in old.rows)}, names)
    labels, ours_said, theirs_said = np.array(
        [[index[a.label], index[a.predicted], index[b.predicted]] for a, b in pairs]
    ).T
    gained = int(np.sum((ours_said == labels) & (theirs_said != labels)))
    lost = int(np.sum((ours_said != labels) & (theirs_said == labels)))
    return ModelComparison(
        bundle=bundle,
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


def _check_classes(new: Evaluation, old: Evaluation) -> None:
    used = {
        "the images have": {row.label for row in new.rows},
        "the baseline's rows have": {
            name for row in old.rows for name in (row.label, row.predicted)
        },
    }
    for subject, names in used.items():
        if unknown := sorted(names - numbers(names, old.class_names).keys()):
            some = ", ".join(map(repr, old.class_names[:10])) + ", ..." * (
                len(old.class_names) > 10
            )
            raise InputError(
                f"{subject} the class {unknown[0]!r}, which is not among the baseline's "
                f"classes: {some}"
            )


def _by_image(evaluation: Evaluation) -> dict[tuple[str, str], ScoredImage]:
    """Labels, and the folders that give them, match in any case unless that confuses two."""
    exact = {(row.label, evaluation.short_name(row.file)): row for row in evaluation.rows}
    folded = {key: (tree.plain(key[0]).casefold(), tree.plain(key[1]).casefold()) for key in exact}
    counts = Counter(folded.values())
    return {key if counts[folded[key]] > 1 else folded[key]: row for key, row in exact.items()}
