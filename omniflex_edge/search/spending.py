"""Why a winner leaves much of its limits unspent."""

from collections.abc import Iterator, Sequence

from omniflex_edge.search.board import Board
from omniflex_edge.search.results import Footprint, Trial
from omniflex_edge.support.units import format_time

_SPENT = 0.75
_LARGER = 1.1


def explain(winner: Trial, cost: Footprint, trials: Sequence[Trial], board: Board) -> Iterator[str]:
    """Sentences for the report; none if the winner comes near the limits."""
    shares = board.shares(cost)
    tightest = max(shares, key=shares.__getitem__)
    if shares[tightest] >= _SPENT:
        if shares.get("latency", 1) < _SPENT:
            yield f"It leaves time unspent, as it takes {shares[tightest]:.0%} of the {tightest}."
        return
    reasons = []
    slowest = max(trial.cost.latency_ms[1] for trial in trials)
    if slowest > _LARGER * winner.cost.latency_ms[1]:
        reasons.append(
            f"Larger models were tried, up to {format_time(slowest)}, and did no better."
        )
    if max(board.load(trial.cost) for trial in trials) < _SPENT or not reasons:
        reasons.append(
            "The next larger input is over a limit, would not help with these objects, or could "
            "not be trained well in this much work. --size fixes the input."
            if winner.spec.cells
            else "This backbone has little more to give. A larger --size, or a wider --backbone "
            "such as mobilenet-v2-0.35, would use the rest."
            if winner.spec.backbone
            else "A larger stem could not be trained well in this much work: raise --effort and "
            "--time to try some."
        )
    taken = ", ".join(f"{share:.0%} of the {name}" for name, share in shares.items())
    yield f"It takes only {taken}. {' '.join(reasons)}"
