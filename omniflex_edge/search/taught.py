"""A search whose last round learns from a teacher, if that beats the models of the earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from omniflex_edge.jobs.executor import Executor
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.search import ranking, rounds
from omniflex_edge.search.halving import Search
from omniflex_edge.search.mirroring import survives_mirroring
from omniflex_edge.search.results import Trial
from omniflex_edge.search.rounds import Fold, Round
from omniflex_edge.store.fingerprints import Fingerprints
from omniflex_edge.teaching.review import Contest, Review, scored_labels
from omniflex_edge.teaching.tutor import Tutor
from omniflex_edge.training import traits
from omniflex_edge.training.examples import Examples
from omniflex_edge.training.options import TrainOptions, choose_recipe, taught

CANDIDATES = 4
_LAST_ROUND = 3
_FAR_AHEAD = 10  # points
_MOST_SENT_BYTES = 256 * 2**20


@dataclass
class TaughtSearch(Search):
    tutor: Tutor
    favourite: ModelSpec
    """The likeliest winner once there are many pictures."""
    is_remote: bool
    notes: list[str] = field(default_factory=list)

    @cached_property
    def _best_plain(self) -> Trial:
        plain = [trial for trial in self.journal.progress.trials if trial.round < _LAST_ROUND]
        return max(plain, key=lambda trial: (trial.round, trial.score))

    @cached_property
    def _contest_folds(self) -> list[Fold]:
        return rounds.folds_for(self.data, rounds.rounds_for(self.data)[self._best_plain.round - 1])

    @cached_property
    def contest(self) -> Contest:
        plain = self._best_plain
        return Contest.of(
            self.tutor, self._contest_folds, plain.score, plain.recipe.balance
        ).announced()

    def promoted(self, trials: Sequence[Trial]) -> list[Trial]:
        """A few labels favour small models, so the favourite leads unless it is clearly behind."""
        order = ranking.promotion_order(trials)
        for place, each in enumerate(order):
            is_near = each.score >= order[0].score - 2 * (order[0].validation_error or 0)
            if each.spec == self.favourite and each.round == order[0].round and is_near:
                return [order.pop(place), *order]
        return order

    def _round(
        self,
        round: Round,
        entrants: dict[ModelSpec, Trial | None],
        mirror: bool,
        executor: Executor,
    ) -> None:
        """If the teacher is far ahead, one model is enough to see whether that lasts."""
        if round.number == 2 and (leader := next(iter(entrants.values()))):
            folds = rounds.folds_for(self.data, rounds.rounds_for(self.data)[0])
            teacher = Contest.of(self.tutor, folds, leader.score, leader.recipe.balance).teacher
            if teacher > leader.score + _FAR_AHEAD:
                entrants = {leader.spec: leader}
        super()._round(round, entrants, mirror, executor)

    def learnt(self, winner: Trial) -> Fingerprints:
        if not winner.recipe.teacher:
            return super().learnt(winner)
        return Fingerprints.of(self.data) | self.tutor.fingerprints()

    def review(self, winner: Trial, unseen: Sequence[bool]) -> Review:
        """`unseen` says which test images score the winner."""
        is_used, counted = bool(winner.recipe.teacher), np.array(unseen) | (not any(unseen))
        late = "The teacher is the better, but its student was not trained: give a longer --time."
        notes = [*self.notes, *[late] * (self.contest.is_won and not is_used)]
        review = Review.of(self.tutor, self.contest, counted)
        report = review.report.model_copy(update={"used": is_used, "notes": tuple(notes)})
        return replace(review, report=report)

    def _is_taught(self, round: Round) -> bool:
        return round.number == _LAST_ROUND and self.contest.is_won

    def _folds(self, round: Round) -> list[Fold]:
        """The student's validation images stay out, since no other model can calibrate it."""
        if not self._is_taught(round):
            return super()._folds(round)
        places = np.arange(len(self.data.train) + len(self.data.validation or ()))
        return [Fold(*np.split(places, [len(self.data.train)]))]

    def _examples(self, round: Round) -> Examples | None:
        return self._lesson if self._is_taught(round) else None

    @cached_property
    def _lesson(self) -> Examples:
        if not self.is_remote:
            return self.tutor.examples
        sent = self.tutor.examples.in_memory(_MOST_SENT_BYTES)
        if len(sent.rows) < len(self.tutor.rows):
            self.notes.append(
                f"Only {len(sent.rows):,} of them were sent to the cluster, to bound its memory."
            )
        return sent

    def _recipe(
        self,
        spec: ModelSpec,
        round: Round,
        peers: Sequence[ModelSpec],
        parts: list[Fold],
        mirror: bool,
    ) -> Recipe:
        if not self._is_taught(round):
            return super()._recipe(spec, round, peers, parts, mirror)
        options = TrainOptions(seed=self.settings.seed, recipe="tuned", mirror=mirror)
        recipe = choose_recipe(self.tutor.sampled(), options)
        recipe = taught(recipe, spec, self._lesson, self.tutor.digest, self.cache.digest(spec))
        return rounds.lengthened(
            recipe, rounds.TAUGHT, peers, len(self._lesson), 1, self.settings.effort
        )

    def _mirror(self, leader: Trial | None) -> bool:
        """By the teacher's answers, where the plain models' are too poor to show anything."""
        if leader is None or self.settings.mirror is not None or not self.contest.is_won:
            return super()._mirror(leader)
        if self.data.mirror_safe or traits.has_orientation(self.tutor.sampled().train):
            return self.data.mirror_safe
        folds = self._contest_folds
        plain, mirrored = (self.tutor.held_out(folds, each).argmax(1) for each in (False, True))
        return survives_mirroring(scored_labels(self.tutor, folds), plain, mirrored)
