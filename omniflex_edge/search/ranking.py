"""Which trainings are the better ones, given how little a few hundred images can tell."""

import math
from collections.abc import Sequence

from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.search.results import AttentionVerdict, Trial


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Best first. A later round beats an earlier one, whose leader may just have been lucky."""
    order = []
    for peers in _rounds(trials):
        # Attention must earn its place, so the verdict on it decides which kind leads.
        if verdict := _verdict(peers):
            first = _best(peers, attending=verdict.verdict == "pays")
            peers.sort(key=lambda trial: trial is not first)
        order += peers
    return order


def promotion_order(trials: Sequence[Trial]) -> list[Trial]:
    """Each candidate's last trial, best first, but with the best of the other kind second.

    Attention can be slow to start, and only equal training can tell whether it pays.
    """
    last: dict[ModelSpec, Trial] = {}
    for trial in ranked(trials):
        last.setdefault(trial.spec, trial)
    order = list(last.values())
    rivals = [t for t in order if t.spec.has_attention != order[0].spec.has_attention][:1]
    return order[:1] + rivals + [trial for trial in order[1:] if trial not in rivals]


def compare_attention(trials: Sequence[Trial]) -> AttentionVerdict | None:
    """From the last round that trained both kinds, unless a failure then overturned its choice."""
    verdict = next(filter(None, map(_verdict, _rounds(trials))), None)
    agrees = verdict and (verdict.verdict == "pays") == ranked(trials)[0].spec.has_attention
    return verdict if agrees else None


def _rounds(trials: Sequence[Trial]) -> list[list[Trial]]:
    """The last round first. Scores within a standard error of a round's best go by their loss."""
    found = []
    for number in sorted({trial.round for trial in trials}, reverse=True):
        peers = [trial for trial in trials if trial.round == number]
        top = max(peers, key=lambda trial: trial.score)
        tied = top.score - (top.validation_error or 0)
        found.append(sorted(peers, key=lambda t: (-min(t.score, tied), t.validation_loss, t.key)))
    return found


def _best(peers: Sequence[Trial], attending: bool) -> Trial | None:
    return next((trial for trial in peers if trial.spec.has_attention == attending), None)


def _verdict(peers: Sequence[Trial]) -> AttentionVerdict | None:
    attending, plain = _best(peers, True), _best(peers, False)
    if not (attending and plain):
        return None
    noise = math.hypot(attending.validation_error or 0, plain.validation_error or 0)
    return AttentionVerdict(
        round=plain.round,
        accuracy_with=attending.score,
        accuracy_without=plain.score,
        noise=noise,
        verdict="pays" if attending.score - plain.score > noise else "does not pay",
    )
