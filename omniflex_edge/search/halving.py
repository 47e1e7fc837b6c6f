"""Successive halving: train every candidate briefly, and the better ones for longer."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

from omniflex_edge.backends.c.layout import Optimize
from omniflex_edge.cortexm.budget import BudgetRow
from omniflex_edge.datasets import Dataset
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.firmware.generate import write_library
from omniflex_edge.firmware.library import Library, LibraryInfo
from omniflex_edge.graph import Shape
from omniflex_edge.jobs.executor import Executor, Job
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.quantize.pictures import exercising
from omniflex_edge.search import ranking, rounds, trial
from omniflex_edge.search.board import Board, footprint
from omniflex_edge.search.clock import Clock
from omniflex_edge.search.journal import Journal
from omniflex_edge.search.pretrained import BackboneCache
from omniflex_edge.search.results import Footprint, Miss, Trial, Validation, label
from omniflex_edge.search.rounds import Round
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.store.fingerprints import Fingerprints
from omniflex_edge.support.documents import Record
from omniflex_edge.support.errors import UnavailableError
from omniflex_edge.support.progress import log
from omniflex_edge.tasks.model import Model, task_of
from omniflex_edge.training import traits
from omniflex_edge.training.examples import Examples
from omniflex_edge.training.options import TrainOptions, choose_recipe, fine_tuning, run_key
from omniflex_edge.training.start import cooled

_LEAST_SECONDS = 2.0
_LEAST_GAIN = 1.5  # a training that is not this much longer than the last would add nothing


class Settings(Record):
    seed: int
    effort: float
    mirror: bool | None
    """None leaves it to the validation images."""
    name: str
    """The prefix of the C names."""
    optimize: Optimize | None = None
    """None takes speed where that is faster and within the limits."""


@dataclass(frozen=True)
class _Entry:
    """A candidate's place in a round."""

    key: str
    spec: ModelSpec
    recipe: Recipe
    last: Trial | None


@dataclass
class Search:
    data: Dataset
    board: Board
    settings: Settings
    journal: Journal
    clock: Clock
    cache: BackboneCache
    _recipes: dict[Shape, Recipe] = field(default_factory=dict, init=False)

    def train(
        self, candidates: Sequence[ModelSpec], executor: Executor, solo: Executor | None = None
    ) -> None:
        """Run the rounds that the journal lacks. `solo` is for a final with only one training."""
        first, _, final = schedule = rounds.rounds_for(self.data)
        for round in schedule[self.journal.progress.rounds_done :]:
            earlier = [t for t in self.journal.progress.trials if t.round < round.number]
            order, size = self.promoted(earlier), round.size(len(candidates))
            if round is first:
                self._round(round, dict.fromkeys(candidates), self._mirror(None), executor)
            elif round is final:
                # Most of the work is still to come, so it goes only to models that surely fit.
                if order := list(islice(self.confirmed(order), size)):
                    chosen = solo if solo and size == 1 else executor
                    self._round(round, {t.spec: t for t in order}, self._mirror(order[0]), chosen)
            # The second round has a purpose if it drops a model, or is the last that scores any.
            elif len(order[:size]) > final.size(len(candidates)) or not final.validation_images:
                self._round(round, {t.spec: t for t in order[:size]}, self._mirror(None), executor)
            if not self.journal.progress.trials:
                failures = self.journal.progress.failures
                self.journal.update(failures=())
                raise UnavailableError(f"no candidate could be trained. The first, {failures[0]}")
            self.journal.update(rounds_done=round.number)

    def data_for(self, spec: ModelSpec) -> Dataset:
        return self.data

    def promoted(self, trials: Sequence[Trial]) -> list[Trial]:
        return ranking.promotion_order(trials)

    def model(self, each: Trial) -> Model:
        data = self.data_for(each.spec)
        task = task_of(each.spec, data.class_names, data.preprocessing, each.doubt)
        return Model.trained(self.journal.weights(each), task)

    def learnt(self, winner: Trial) -> Fingerprints:
        data = self.data_for(winner.spec)
        # After cross-validation, the validation split is no different from the training split.
        if rounds.cross_validates(data):
            data = replace(data, train=rounds.pool(data), validation=None)
        return Fingerprints.of(data)

    def optimization(self, winner: Trial) -> Optimize:
        if self.settings.optimize:
            return self.settings.optimize
        balanced, speed = self._costs(winner, "balanced", "speed")
        is_faster = speed.latency_ms[1] < balanced.latency_ms[1]
        return "speed" if is_faster and not self.board.miss(winner.spec, speed) else "balanced"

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
        return self.board.miss(each.spec, *self._costs(each, self.settings.optimize or "balanced"))

    def _costs(self, each: Trial, *choices: Optimize) -> Iterator[Footprint]:
        model = self.model(each)
        program = trial.int8_model(model.weights, self.data_for(each.spec))
        # The first of a bundle's eight made-up samples, on which `budget` will time it.
        image = exercising(model.folded, 8)[:1]
        for optimize in choices:
            with tempfile.TemporaryDirectory(prefix="omniflex-edge-") as folder:
                info = LibraryInfo.of(model, self.settings.name, optimize)
                write_library(Library(program, info), Path(folder), image)
                yield footprint(self.emulate(each.spec, optimize, Path(folder), image))

    def emulate(
        self, spec: ModelSpec, optimize: Optimize, library: Path, image: Pixels
    ) -> BudgetRow:
        """With the very converter that the library has."""
        board = self.board.converting(self.data_for(spec).preprocessing, optimize)
        return board.emulate(library, image)

    def _mirror(self, leader: Trial | None) -> bool:
        """Only where the user asks for it, or it is known or shown to be safe."""
        if self.settings.mirror is not None:
            return self.settings.mirror
        shown = leader and leader.mirror_safe and not traits.has_orientation(self.data.train)
        return self.data.mirror_safe or bool(shown)

    def _tuned(self, data: Dataset) -> Recipe:
        if (shape := data.input_shape) not in self._recipes:
            options = TrainOptions(seed=self.settings.seed, recipe="tuned")
            self._recipes[shape] = choose_recipe(data, options)
        return self._recipes[shape]

    def _folds(self, round: Round) -> list[rounds.Fold]:
        return rounds.folds_for(self.data, round)

    def _examples(self, round: Round) -> Examples | None:
        """What the round learns from, if not its folds' own images."""
        return None

    def _recipe(
        self,
        spec: ModelSpec,
        round: Round,
        peers: Sequence[ModelSpec],
        parts: list[rounds.Fold],
        mirror: bool,
    ) -> Recipe:
        recipe = self._tuned(self.data_for(spec)).model_copy(update={"mirror": mirror})
        if start := self.cache.digest(spec):
            recipe = fine_tuning(recipe, spec, start)
        count, effort = len(parts[0].train), self.settings.effort
        return rounds.lengthened(recipe, round, peers, count, len(parts), effort)

    def _round(
        self,
        round: Round,
        entrants: dict[ModelSpec, Trial | None],
        mirror: bool,
        executor: Executor,
    ) -> None:
        """`entrants` has each model's last trial."""
        journal, parts = self.journal, self._folds(round)
        log.info(f"Round {round.number} of 3: {_describe(len(entrants), parts, mirror)}.")
        done = {t.spec for t in journal.progress.trials if t.round == round.number}
        waiting = []
        for spec in (spec for spec in entrants if spec not in done):
            peers = [each for each in entrants if bool(each.backbone) == bool(spec.backbone)]
            recipe = self._recipe(spec, round, peers, parts, mirror)
            key = f"{round.number}{run_key(spec, recipe, self.data_for(spec))}"
            if old := journal.earlier(key):
                fresh = old.model_copy(update={"cost": self.board.estimate(spec)})
                journal.add(fresh, journal.weights(old))
            else:
                waiting.append(_Entry(key, spec, recipe, entrants[spec]))
        for outcome in executor.run(self._jobs(round, waiting, parts, executor)):
            if outcome.value is None:
                failure = f"{outcome.job.name} failed in round {round.number}: {outcome.error}"
                log.warning(f"Warning: {failure}")
                journal.update(failures=(*journal.progress.failures, failure))
            else:
                self._record(round, outcome.job.tag, len(parts), outcome.value)

    def _jobs(
        self, round: Round, waiting: list[_Entry], parts: list[rounds.Fold], executor: Executor
    ) -> Iterator[Job[trial.Result]]:
        """Each job gets its share of the time that is left when a worker is free for it."""
        deadline = self.clock.deadline(round.time_share)
        scored = sum(len(fold.scored) for fold in parts)
        for index, entry in enumerate(waiting):
            last_seconds = entry.last.train_seconds / entry.last.folds if entry.last else 0
            least = max(_LEAST_SECONDS, _LEAST_GAIN * last_seconds * len(parts))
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
            spec, path = entry.spec, self.journal.checkpoint_path(entry.key)
            task = trial.Task(
                spec, entry.recipe, parts, round.int8, self.cache.start(spec), self._examples(round)
            )
            # A checkpoint holds one fold's state, and trainings on several folds are short.
            resumable = len(parts) == 1
            yield Job(
                label(spec),
                trial.run,
                (self.data_for(spec), task, max(share, least)),
                resume=Checkpoint.load(path) if resumable else None,
                on_epoch=partial(_keep, path, entry.recipe) if resumable else None,
                tag=entry,
            )

    def _record(self, round: Round, entry: _Entry, parts: int, result: trial.Result) -> None:
        judged = result.validation or entry.last
        assert judged
        weights = cooled(result.weights, judged.doubt.temperature)
        found = Trial(
            **{name: getattr(judged, name) for name in Validation.model_fields},
            key=entry.key,
            round=round.number,
            spec=entry.spec,
            recipe=entry.recipe,
            cost=self.board.estimate(entry.spec),
            steps=result.steps,
            cut_short=result.steps < rounds.planned_steps(entry.recipe),
            train_seconds=result.train_seconds,
            weights_digest=weights.digest,
            folds=parts,
            int8=judged.int8 if isinstance(judged, Trial) else round.int8,
            refit=result.validation is None,
        )
        self.journal.add(found, weights)
        self.clock.learn(result)
        score = "trained" if found.refit else f"{found.score:6.2f}% ± {found.validation_error:.2f}"
        short = ", cut short" * found.cut_short
        log.info(f"  {score}  {label(entry.spec)}, {found.steps:,} steps{short}")


def _describe(models: int, parts: list[rounds.Fold], mirror: bool) -> str:
    scored = sum(len(fold.scored) for fold in parts)
    if not scored:
        text = f"the winner learns from all {len(parts[0].train):,} images"
    else:
        text = f"{models} model{'s' * (models > 1)}, scored on {scored:,} images"
    return text + f" in {len(parts)} folds" * (len(parts) > 1) + ", with mirroring" * mirror


def _keep(path: Path, recipe: Recipe, state: Checkpoint) -> None:
    state.save(path)
    if state.history[-1].seconds > 5 and recipe.epochs > 1:
        log.info(
            f"    epoch {len(state.history)}/{recipe.epochs}: loss {state.history[-1].loss:.3f}"
        )
