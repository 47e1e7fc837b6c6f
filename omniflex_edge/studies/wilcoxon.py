"""The exact Wilcoxon signed-rank test, as section 5.14 of the paper applies it."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from omniflex_edge.models.spec import ModelName
from omniflex_edge.studies.findings import Comparison

ALPHA = 0.05
FEWEST_PAIRS = 6  # With five, even a clean sweep has p = 2 / 32.

Metric = Literal["f1", "accuracy"]
Scores = Mapping[tuple[str, str, int], float]
"""By dataset, model and seed."""


class SignedRanks(NamedTuple):
    pairs: int
    """Those with a difference. The others are dropped."""
    w_plus: float
    w_minus: float
    p: float


def signed_ranks(differences: Sequence[float]) -> SignedRanks:
    from scipy import stats  # It takes a second to load, and most callers compare nothing.

    values = np.round(differences, 9)  # So that subtraction's last bits break no tie.
    values = values[values != 0]
    if not values.size:
        return SignedRanks(0, 0, 0, 1)
    ranks = stats.rankdata(np.abs(values))
    # The paper uses the exact distribution despite ties, which SciPy by default does not.
    p = float(stats.wilcoxon(values, method="exact").pvalue)
    return SignedRanks(
        len(values), float(ranks[values > 0].sum()), float(ranks[values < 0].sum()), p
    )


def compare(scores: Scores, metric: Metric, runs: bool = True) -> list[Comparison]:
    """The hybrid against each baseline, on the seeds that both have."""
    found = []
    baseline: ModelName
    for baseline in ("omnivig", "flexivit"):
        gains: dict[str, list[float]] = {}
        for (dataset, model, seed), score in scores.items():
            if model == "hybrid" and (dataset, baseline, seed) in scores:
                gains.setdefault(dataset, []).append(score - scores[dataset, baseline, seed])
        if not gains:
            continue
        means = {dataset: fmean(values) for dataset, values in gains.items()}
        found.append(_test(baseline, metric, "datasets", list(means.values())))
        if means.pop("svhn", None) is not None and len(means) >= FEWEST_PAIRS:
            found.append(_test(baseline, metric, "datasets without svhn", list(means.values())))
        if runs:
            found.append(_test(baseline, metric, "runs", [g for v in gains.values() for g in v]))
    return found


def _test(
    baseline: ModelName,
    metric: Metric,
    over: Literal["datasets", "datasets without svhn", "runs"],
    differences: list[float],
) -> Comparison:
    ranked = signed_ranks(differences)
    enough = ranked.pairs >= FEWEST_PAIRS
    if not enough:
        unequal = " with a difference" if ranked.pairs < len(differences) else ""
        statement = (
            f"too few {over.split()[0]}{unequal} to test: {ranked.pairs}, "
            f"and it takes {FEWEST_PAIRS}"
        )
    elif ranked.p < ALPHA:
        statement = f"significant: {'hybrid' if ranked.w_plus > ranked.w_minus else baseline} ahead"
    else:
        statement = "not significant"
    return Comparison(
        baseline=baseline,
        metric=metric,
        over=over,
        pairs=len(differences),
        ahead=sum(round(difference, 9) > 0 for difference in differences),
        w_plus=ranked.w_plus,
        w_minus=ranked.w_minus,
        p=ranked.p if enough else None,
        statement=statement,
    )
