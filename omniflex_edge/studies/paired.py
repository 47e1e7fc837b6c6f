"""Each variant's accuracy against its baseline's, paired by seed.

The test is Student's t. With six seeds, no outcome of Wilcoxon's could survive a correction for
even two comparisons.
"""

import math
import statistics
from collections.abc import Sequence

from omniflex_edge.studies.findings import Difference, Entry
from omniflex_edge.studies.wilcoxon import ALPHA

FEWEST_SEEDS = 3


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

    count, mean = len(gains), statistics.fmean(gains)
    found = Difference(pairs=count, ahead=sum(round(gain, 9) > 0 for gain in gains), mean=mean)
    if count < FEWEST_SEEDS:
        return found
    error = round(statistics.stdev(gains), 9) / math.sqrt(count)
    # Accuracy moves in steps of one image, so equal gains are luck. Only their signs then count.
    if not error:
        return found.model_copy(update={"p": 2.0 ** (1 - count) if round(mean, 9) else 1.0})
    margin = error * float(stats.t.isf(ALPHA / 2, count - 1))
    p = 2 * float(stats.t.sf(abs(mean) / error, count - 1))
    return found.model_copy(update={"interval": (mean - margin, mean + margin), "p": p})
