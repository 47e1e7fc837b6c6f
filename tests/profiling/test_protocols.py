from dataclasses import dataclass
from pathlib import Path

import pytest

from omniflex_edge.jobs import isolation
from omniflex_edge.profiling import protocols
from omniflex_edge.runtimes.base import RuntimeInfo, Session


@dataclass
class Scripted(Session):
    """Stands for a runtime and its clock: each image takes `seconds()` of the shared `time`."""

    path: Path
    time: list
    seconds: object
    input_shape = (2, 2, 1)
    runtime = "scripted"
    shapes = ()
    info = RuntimeInfo(name="scripted", version="1", device="cpu", provider="none", threads=1)

    def open(self):
        return self

    def prepare(self, images):
        return lambda: self.time.append((self.path, len(images), len(images) * self.seconds()))

    def run(self, images):
        raise NotImplementedError


@pytest.fixture
def calls(monkeypatch):
    made = []
    monkeypatch.setattr(isolation, "call", lambda what, function, *args: function(*args))
    monkeypatch.setattr(protocols.time, "perf_counter", lambda: sum(call[2] for call in made))
    return made


def test_models_take_turns_and_a_drifting_one_is_flagged(calls):
    steady = Scripted(Path("steady"), calls, lambda: 0.02)
    drifting = Scripted(Path("drifting"), calls, lambda: 0.02 + len(calls) * 2e-4)
    subjects = [protocols.Subject(s, 40, may_shorten=False) for s in (steady, drifting)]
    calm, noisy = protocols.measure(subjects)
    assert (calm.warm.mean_ms, calm.batch1.p99_ms, calm.unwarmed_ms) == pytest.approx([20] * 3)
    assert (calm.noisy, noisy.noisy) == (False, True)
    names = [name for name, _, _ in calls]
    assert sum(map(lambda a, b: a != b, names, names[1:])) >= protocols.PASSES


def test_a_slow_model_gets_shorter_passes(calls):
    (timing,) = protocols.measure(
        [protocols.Subject(Scripted(Path("slow"), calls, lambda: 1), 9999)]
    )
    assert timing.warm.images == 2 * protocols.BATCH_SIZE


def test_a_model_that_fails_late_does_not_take_the_others_with_it(calls):
    def seconds():
        if sum(call[0].name == "late" for call in calls) > 20:
            raise RuntimeError("worn out")
        return 0.02

    pair = Scripted(Path("late"), calls, seconds), Scripted(Path("sound"), calls, lambda: 0.02)
    failure, timing = protocols.measure([protocols.Subject(s, 40) for s in pair])
    assert (failure, timing.warm.mean_ms) == ("worn out", pytest.approx(20))
