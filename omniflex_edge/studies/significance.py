"""Whether one model is ahead of another by more than luck.

The hybrid meets each baseline in the exact Wilcoxon signed-rank test, as in section 5.14 of the
paper. A variant meets its baseline in Student's t-test, paired by seed: with six seeds, no outcome
of Wilcoxon's could survive a correction for even two comparisons.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Literal, NamedTuple

import numpy as np

from omniflex_edge.models.spec import ModelName
from omniflex_edge.studies.findings import Comparison, Difference, Entry

ALPHA = 0.05
FEWEST_PAIRS = 6  # With five, even a clean sweep has p = 2 / 32.
FEWEST_SEEDS = 3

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


def differences(rows: Sequence[Sequence[Entry]]) -> dict[str, Difference]:
    """By name, for the variants among one dataset's models. A row is one model's runs."""
    scores = {row[0].name: {run.seed: run.accuracy for run in row} for row in rows}
    gains = {}
    for first, *_ in rows:
        if first.variant and (theirs := scores.get(first.variant.baseline)):
            ours = scores[first.name]
            gains[first.name] = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
    found = {name: _t_test(each) for name, each in gains.items() if each}
    adjusted = holm({name: each.p for name, each in found.items() if each.p is not None})
    for name, p in adjusted.items():
        side = "better" if found[name].mean > 0 else "worse"
        verdict = side if p < ALPHA else "no clear difference"
        found[name] = found[name].model_copy(update={"p_holm": p, "verdict": verdict})
    return found


def holm(p_values: dict[str, float]) -> dict[str, float]:
    """Holm's correction: the chance that any of the tests is a false alarm stays within alpha."""
    adjusted, floor = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        adjusted[name] = floor = min(max(floor, (len(p_values) - rank) * p_values[name]), 1)
    return adjusted


def _t_test(gains: list[float]) -> Difference:
    from scipy import stats  # It takes a second to load, and most studies have no variants.

    count, mean = len(gains), fmean(gains)
    found = Difference(pairs=count, ahead=sum(round(gain, 9) > 0 for gain in gains), mean=mean)
    if count < FEWEST_SEEDS:
        return found
    # Accuracy moves in steps of one image, so equal gains are luck. Only their signs then count.
    if not round(stdev(gains), 9):
        return found.model_copy(update={"p": 2.0 ** (1 - count) if round(mean, 9) else 1.0})
    test = stats.ttest_1samp(gains, 0)
    interval = tuple(map(float, test.confidence_interval(1 - ALPHA)))
    return found.model_copy(update={"interval": interval, "p": float(test.pvalue)})
