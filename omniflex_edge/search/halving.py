"""Successive halving: train every candidate briefly, and the better ones for longer."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from omniflex_edge.ccode.generate import write_library
from omniflex_edge.datasets import Dataset
from omniflex_edge.jobs.executor import Executor, Job
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.search import rounds, trial
from omniflex_edge.search.board import Board, footprint
from omniflex_edge.search.clock import Clock
from omniflex_edge.search.journal import Journal
from omniflex_edge.search.results import Miss, Trial, label
from omniflex_edge.search.rounds import FINALISTS, ROUNDS, Round
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.support.documents import Record
from omniflex_edge.support.errors import UnavailableError
from omniflex_edge.support.progress import log
from omniflex_edge.training.options import run_key

_LEAST_SECONDS = 2.0
_LEAST_GAIN = 1.5  # a training that is not this much longer than the last would add nothing


class Settings(Record):
    seed: int
    effort: float
    mirror: bool | None
    """None leaves it to the validation images."""
    name: str
    """The prefix of the C names."""


@dataclass
class Search:
    data: Dataset
    board: Board
    settings: Settings
    journal: Journal
    clock: Clock

    def train(self, candidates: Sequence[ModelSpec], executor: Executor) -> None:
        """Run the rounds that the journal lacks."""
        for round in ROUNDS[self.journal.progress.rounds_done :]:
            earlier = [t for t in self.journal.progress.trials if t.round < round.number]
            order = rounds.promotion_order(earlier)[: round.size(len(candidates))]
            if round is ROUNDS[0]:
                self._round(round, dict.fromkeys(candidates, 0.0), False, executor)
            elif round is ROUNDS[-1]:
                # Most of the work is still to come, so it goes only to models that surely fit.
                order = list(islice(self.confirmed(rounds.promotion_order(earlier)), FINALISTS))
                mirror = bool(order) and order[0].mirror_safe
                self._round(round, {t.spec: t.train_seconds for t in order}, mirror, executor)
            elif len(order) > FINALISTS:
                self._round(round, {t.spec: t.train_seconds for t in order}, False, executor)
            if not self.journal.progress.trials:
                failures = self.journal.progress.failures
                self.journal.update(failures=())
                raise UnavailableError(f"no candidate could be trained. The first, {failures[0]}")
            self.journal.update(rounds_done=round.number)

    def confirmed(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        """Those whose C library is within the limits under emulation. The journal has the rest."""
        for each in trials:
            rejected = self.journal.progress.rejected
            if any(miss.spec == each.spec for miss in rejected):
                continue
            if miss := self._emulate(each):
                log.warning(
                    f"Under emulation {label(each.spec)} misses: {'; '.join(miss.reasons)}."
                )
                self.journal.update(rejected=(*rejected, miss))
            else:
                yield each

    def _emulate(self, each: Trial) -> Miss | None:
        # The image on which `budget` will time the bundle. Its label is not looked at.
        image = self.data.test.shuffled(1).pixels()
        with tempfile.TemporaryDirectory(prefix="omniflex-edge-") as folder:
            write_library(
                trial.int8_model(self.journal.weights(each), self.data),
                Path(folder),
                name=self.settings.name,
                class_names=self.data.class_names,
                preprocessing=self.data.preprocessing,
                golden=image,
            )
            return self.board.miss(each.spec, footprint(self.board.emulate(Path(folder), image)))

    def _round(
        self, round: Round, entrants: dict[ModelSpec, float], mirror: bool, executor: Executor
    ) -> None:
        """`entrants` has the seconds for which each model was last trained."""
        if not entrants:
            return
        settings, journal = self.settings, self.journal
        mirror = mirror if settings.mirror is None else settings.mirror
        recipe = rounds.recipe_for(
            round, list(entrants), self.data, settings.seed, settings.effort, mirror
        )
        log.info(
            f"Round {round.number} of {len(ROUNDS)}: {len(entrants)} models, "
            f"{rounds.planned_steps(recipe):,} steps each{', with mirroring' * mirror}."
        )
        done = {t.spec for t in journal.progress.trials if t.round == round.number}
        waiting = {}
        for spec in (spec for spec in entrants if spec not in done):
            if old := journal.earlier(self._key(round, spec, recipe)):
                fresh = old.model_copy(update={"cost": self.board.estimate(spec)})
                journal.add(fresh, journal.weights(old))
            else:
                waiting[spec] = entrants[spec]
        for outcome in executor.run(self._jobs(round, waiting, recipe, executor)):
            if outcome.value is None:
                failure = f"{outcome.job.name} failed in round {round.number}: {outcome.error}"
                log.warning(f"Warning: {failure}")
                journal.update(failures=(*journal.progress.failures, failure))
            else:
                self._record(round, recipe, outcome.value)

    def _jobs(
        self, round: Round, waiting: dict[ModelSpec, float], recipe: Recipe, executor: Executor
    ) -> Iterator[Job[trial.Result]]:
        """Each job gets its share of the time that is left when a worker is free for it."""
        deadline = self.clock.deadline(round.time_share)
        scored = min(round.validation_images, len(self.data.validation or ()))
        for index, (spec, last_seconds) in enumerate(waiting.items()):
            least = max(_LEAST_SECONDS, _LEAST_GAIN * last_seconds)
            share, whole = (
                self.clock.allowance(deadline, jobs, executor.capacity, scored)
                for jobs in (len(waiting) - index, 1)
            )
            # However short the time, there must be a model at the end.
            needed = not self.journal.progress.trials and (
                index < executor.capacity + len(self.journal.progress.failures)
            )
            if whole < least and not needed:
                self.journal.update(left_out=True)
                continue
            path = self.journal.checkpoint_path(self._key(round, spec, recipe))
            yield Job(
                label(spec),
                trial.run,
                (self.data, spec, recipe, round.validation_images, max(share, least)),
                resume=Checkpoint.load(path),
                on_epoch=lambda state, path=path: _keep(state, path, recipe),  # type: ignore[misc]
            )

    def _record(self, round: Round, recipe: Recipe, result: trial.Result) -> None:
        spec = result.weights.spec
        found = Trial(
            key=self._key(round, spec, recipe),
            round=round.number,
            spec=spec,
            recipe=recipe,
            cost=self.board.estimate(spec),
            steps=result.steps,
            cut_short=result.steps < rounds.planned_steps(recipe),
            train_seconds=result.train_seconds,
            validation_images=result.images,
            validation_accuracy=result.accuracy,
            validation_loss=result.loss,
            mirror_safe=result.mirror_safe,
            weights_digest=result.weights.digest,
        )
        self.journal.add(found, result.weights)
        self.clock.learn(result)
        short = f", cut short at step {found.steps:,}" * found.cut_short
        log.info(f"  {found.validation_accuracy:6.2f}%  {label(spec)}{short}")

    def _key(self, round: Round, spec: ModelSpec, recipe: Recipe) -> str:
        return f"{round.number}{run_key(spec, recipe, self.data)}"


def _keep(state: Checkpoint, path: Path, recipe: Recipe) -> None:
    state.save(path)
    if state.history[-1].seconds > 5 and recipe.epochs > 1:
        log.info(
            f"    epoch {len(state.history)}/{recipe.epochs}: loss {state.history[-1].loss:.3f}"
        )
