"""The search's decisions, with scripted trainings on a simulated clock."""

import dataclasses
import json
from collections import Counter

import numpy as np
import pytest

from omniflex_edge import InputError, UnavailableError, datasets
from omniflex_edge.cortexm import gates, targets
from omniflex_edge.cortexm.budget import BudgetOptions
from omniflex_edge.jobs.executor import Outcome
from omniflex_edge.models.weights import Weights
from omniflex_edge.search import ranking, rounds, space, spending
from omniflex_edge.search.board import Board
from omniflex_edge.search.clock import Clock
from omniflex_edge.search.halving import Search, Settings
from omniflex_edge.search.journal import Journal
from omniflex_edge.search.pretrained import BackboneCache
from omniflex_edge.search.results import Validation
from omniflex_edge.search.trial import Result
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.store.runs import Epoch

BOARD = Board(targets.load("nrf52840"), BudgetOptions(), gates.Gates(max_latency_ms=3))
SPECS = space.explore((8, 8, 1), 10, BOARD, 16, 1).candidates
PLAIN = [spec for spec in SPECS if not spec.has_attention]
ATTENDING = [spec for spec in SPECS if spec.has_attention]
SECONDS_PER_STEP = 0.02


class Killed(Exception):
    pass


class SimulatedClock(Clock):
    elapsed = 0.0


class Scripted:
    """An executor whose models are the better the earlier they are in `merit`."""

    capacity = 1

    def __init__(self, clock, merit=(*PLAIN[::-1], *ATTENDING), failing=(), killed_at=None):
        self.clock, self.merit, self.failing, self.killed_at = clock, merit, failing, killed_at
        self.jobs = []

    def run(self, jobs):
        for job in jobs:
            _, task, seconds = job.arguments
            spec, recipe, folds = task.spec, task.recipe, len(task.folds)
            if len(self.jobs) == self.killed_at:
                epoch = Epoch(loss=1, accuracy=1, validation_accuracy=1, seconds=1)
                job.on_epoch(Checkpoint((epoch,), [], {}))
                raise Killed
            self.jobs.append(job)
            steps = min(rounds.planned_steps(recipe), int(seconds / folds / SECONDS_PER_STEP))
            self.clock.elapsed += folds * steps * SECONDS_PER_STEP + 1.6
            validation = Validation(
                validation_images=1000,
                validation_accuracy=95 - 2 * self.merit.index(spec),
                validation_error=0.7,
                validation_loss=1,
                mirror_safe=True,
            )
            result = Result(
                weights=Weights.random(spec, seed=steps),
                steps=steps,
                validation=validation if len(task.folds[0].scored) else None,
                train_seconds=folds * steps * SECONDS_PER_STEP,
                setup_seconds=1.5,
                scoring_seconds=0.1,
            )
            failed = spec in self.failing
            yield Outcome(job, None if failed else result, "it diverged" if failed else None, True)


@pytest.fixture
def search(digits, tmp_path, monkeypatch):
    """Runs a search. Emulation finds every model within the limits, unless it is `real`."""
    plenty = dataclasses.replace(digits, validation=digits.train[:600])

    def run(
        limit=1e6, key="k", mirror=None, board=BOARD, specs=SPECS, real=False, data=plenty, **script
    ):
        clock = SimulatedClock(limit, 0, len(data.test))
        settings = Settings(seed=0, effort=1, mirror=mirror, name="model")
        made = Search(data, board, settings, Journal(tmp_path, key), clock, BackboneCache())
        if not real:
            monkeypatch.setattr(made, "_emulate", lambda _: None)
        executor = Scripted(clock, **script)
        made.train(specs, executor)
        return made.journal.progress, executor

    return run


def finalists(progress):
    return [trial.spec for trial in ranking.ranked(progress.trials) if trial.round == 3]


def test_the_better_models_train_for_longer_and_attention_gets_a_place_in_the_final(search):
    progress, _ = search()
    assert Counter(trial.round for trial in progress.trials) == {1: 16, 2: 4, 3: 2}
    steps = [{t.steps for t in progress.trials if t.round == n} for n in (1, 2, 3)]
    (first,), (second,), (last,) = steps
    assert 3 * first < second < last / 3
    assert finalists(progress) == [PLAIN[-1], ATTENDING[0]]
    assert not progress.left_out and not any(trial.cut_short for trial in progress.trials)
    verdict = ranking.compare_attention(progress.trials)
    assert (verdict.round, verdict.verdict) == (3, "does not pay")


def test_attention_wins_exactly_if_it_leads_by_more_than_the_noise(search):
    trials = search(merit=(ATTENDING[0], *PLAIN, *ATTENDING[1:]))[0].trials
    noisy = [trial.model_copy(update={"validation_error": 3}) for trial in trials]
    for each, verdict in ((trials, "pays"), (noisy, "does not pay")):
        assert ranking.compare_attention(each).verdict == verdict
        assert ranking.ranked(each)[0].spec.has_attention == (verdict == "pays")
    assert ranking.compare_attention([t for t in trials if t.spec.has_attention]) is None


def test_the_loss_ranks_models_whose_scores_are_within_the_noise(search):
    trials = [t for t in search(specs=PLAIN[:3], merit=PLAIN)[0].trials if t.round == 1]
    trials = [
        trial.model_copy(update={"validation_error": 3, "validation_loss": 1 - place / 10})
        for place, trial in enumerate(trials)
    ]
    assert [trial.spec for trial in ranking.ranked(trials)] == [PLAIN[1], PLAIN[0], PLAIN[2]]


def test_on_small_data_the_winner_of_the_folds_learns_from_every_image(search, digits):
    data = datasets.with_validation(dataclasses.replace(digits, train=digits.train[:500]))
    progress, executor = search(data=data, specs=SPECS[:8])
    counts = Counter((t.round, t.folds, t.refit) for t in progress.trials)
    assert counts == {(1, 3, False): 8, (2, 3, False): 4, (3, 1, True): 1}
    winner, before, *_ = ranking.ranked(progress.trials)
    assert (winner.spec, winner.score) == (before.spec, before.score)
    assert len(executor.jobs[-1].arguments[1].folds[0].train) == 500


@pytest.mark.parametrize(
    ("given", "oriented", "mirrored"),
    [(None, False, {3}), (None, True, set()), (True, True, {1, 2, 3}), (False, False, set())],
)
def test_mirroring_follows_the_user_or_else_the_images(search, digits, given, oriented, mirrored):
    noise = np.random.default_rng(0).integers(17, size=digits.train.raw.shape, dtype=np.uint8)
    train = digits.train if oriented else dataclasses.replace(digits.train, raw=noise)
    data = dataclasses.replace(digits, train=train, validation=train[:600])
    progress, _ = search(mirror=given, data=data, specs=SPECS[:9])
    assert {trial.round for trial in progress.trials if trial.recipe.mirror} == mirrored


def test_limits_that_are_left_unspent_get_a_reason(search):
    trials = search()[0].trials
    small, large = (f(trials, key=lambda t: t.cost.latency_ms) for f in (min, max))
    roomy = Board(BOARD.target, BudgetOptions(), gates.Gates(max_latency_ms=3000))

    def explained(trial, board):
        return " ".join(spending.explain(trial, trial.cost, trials, board))

    assert explained(large, BOARD) == ""
    assert "Larger models were tried" in explained(small, BOARD)
    assert "raise --effort" in explained(large, roomy)


def test_a_search_that_the_first_release_began_starts_afresh(search, tmp_path):
    trial = search(key="old", specs=SPECS[:1])[0].trials[0].model_dump(mode="json")
    added = ("balanced_accuracy", "validation_error", "doubt", "folds", "int8", "refit")
    trials = [{name: value for name, value in trial.items() if name not in added}]
    old = {"format_version": 1, "key": "old", "trials": trials, "rounds_done": 1}
    (tmp_path / "journal.json").write_text(json.dumps(old))
    assert len(search()[1].jobs) == 22


@pytest.mark.parametrize("limit", [30, 60, 120, 300])
def test_a_time_limit_is_kept_and_most_of_it_goes_to_the_final(search, limit):
    progress, executor = search(limit)
    assert 0.4 * limit < executor.clock.elapsed < limit - 10
    assert progress.left_out or any(trial.cut_short for trial in progress.trials)
    seconds = Counter()
    for trial in progress.trials:
        seconds[trial.round] += trial.train_seconds
    assert seconds[3] > seconds[1] + seconds[2]


def test_no_time_at_all_still_gives_a_model(search):
    progress, _ = search(1, failing=SPECS[:1])
    assert [trial.spec for trial in progress.trials] == [SPECS[1]]


@pytest.mark.parametrize("killed_at", [0, 17, 21])
def test_a_killed_search_repeats_no_training_and_ends_the_same(search, tmp_path, killed_at):
    with pytest.raises(Killed):
        search(killed_at=killed_at)
    progress, executor = search()
    assert len(executor.jobs) == 22 - killed_at
    assert [job.resume is not None for job in executor.jobs][:2] in ([True, False], [True])
    assert finalists(progress) == [PLAIN[-1], ATTENDING[0]]
    assert not list(tmp_path.glob("checkpoint*"))
    assert search()[1].jobs == []


def test_a_new_search_reuses_whole_trainings_but_not_shortened_ones(search):
    hurried, _ = search(500)
    whole = sum(not trial.cut_short for trial in hurried.trials)
    assert 0 < whole < 22
    progress, executor = search(key="longer")
    assert len(executor.jobs) == 22 - whole
    assert not any(trial.cut_short for trial in progress.trials)


def test_damaged_weights_are_trained_again_and_a_foreign_journal_is_left_alone(search, tmp_path):
    search()
    next(tmp_path.glob("weights*")).write_bytes(b"cut")
    assert len(search()[1].jobs) in (1, 2)
    (tmp_path / "journal.json").write_text("mine")
    with pytest.raises(InputError, match="choose another --out"):
        search()
    assert (tmp_path / "journal.json").read_text() == "mine"


def test_a_failed_training_stops_the_search_only_if_all_fail(search):
    with pytest.raises(UnavailableError, match=r"no candidate could be trained.*it diverged"):
        search(failing=SPECS)
    progress, _ = search(failing=PLAIN[-1:])
    assert len(progress.failures) == 1 and finalists(progress)[0] == PLAIN[-2]


def test_a_leader_that_misses_under_emulation_gives_way_to_the_next(search):
    small, large = (f(PLAIN, key=lambda s: BOARD.estimate(s).instructions) for f in (min, max))
    # Near the small one's, since the estimate of very narrow layers can be far too high.
    between = 1.1 * BOARD.estimate(small).latency_ms[1]
    tight = Board(BOARD.target, BudgetOptions(), gates.Gates(max_latency_ms=between))
    progress, _ = search(board=tight, specs=[large, small], merit=[large, small], real=True)
    (miss,) = progress.rejected
    assert (miss.spec, miss.cost.source) == (large, "emulated")
    assert miss.cost.latency_ms[1] > between
    assert finalists(progress) == [small]
