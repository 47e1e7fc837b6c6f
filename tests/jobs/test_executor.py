import operator
import os

import psutil
import pytest

from omniflex_edge import InputError
from omniflex_edge.jobs.executor import Executor, Job
from tests.jobs import jobs
from tests.jobs.support import has_ended, python, wait_for


@pytest.fixture(scope="module")
def executor():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TF_NUM_INTRAOP_THREADS")  # The workers must not just inherit the tests' own.
        with Executor(workers=2) as executor:
            yield executor


def by_name(outcomes):
    return {outcome.job.name: outcome for outcome in outcomes}


def test_a_failure_or_a_crash_does_not_stop_the_others(executor):
    found = by_name(
        executor.run(
            [
                Job("raises", operator.truediv, (1, 0)),
                Job("crashes", jobs.crash),
                *(Job(f"adds {n}", operator.add, (n, 1)) for n in range(4)),
            ]
        )
    )
    assert found["raises"].error == "ZeroDivisionError: division by zero"
    assert "exit status 3; its last words: out of registers" in found["crashes"].error
    assert [found[f"adds {n}"].value for n in range(4)] == [1, 2, 3, 4]


def test_a_job_that_makes_progress_outlives_any_number_of_deaths(executor):
    seen = []
    job = Job("counts", jobs.count, (9, (3, 4, 5, 7)), resume=2, on_epoch=seen.append)
    (outcome,) = executor.run([job])
    assert (outcome.error, outcome.value, seen) == (None, 7, [3, 4, 5, 6, 7, 8, 9])


def test_workers_run_side_by_side_on_one_thread_each(executor, tmp_path):
    pair = [Job(a, jobs.meet, (tmp_path, a, b)) for a, b in ("ab", "ba")]
    assert [(o.error, o.alone) for o in executor.run(pair)] == [(None, False)] * 2
    (limit,) = executor.run([Job("threads", os.getenv, ("TF_NUM_INTRAOP_THREADS",))])
    assert limit.value == "1"


def test_jobs_that_must_be_alone_do_not_overlap(executor):
    first, second = executor.run([Job(name, jobs.interval) for name in "ab"], alone=True)
    assert first.value[1] <= second.value[0]
    assert first.alone and second.alone


def test_a_worker_lives_on_and_keeps_its_dataset(executor, digits):
    outcomes = executor.run([Job(name, jobs.mark, (digits,)) for name in "abc"], alone=True)
    assert [outcome.value for outcome in outcomes] == [1, 2, 3]


def test_leaving_the_loop_stops_what_still_runs(executor, tmp_path):
    both = [
        Job("slow", jobs.linger, (tmp_path / "pid",)),
        Job("quick", jobs.meet, (tmp_path, "quick", "pid")),
    ]
    outcomes = executor.run(both)
    assert next(outcomes).job.name == "quick"
    slow = psutil.Process(int((tmp_path / "pid").read_text()))
    outcomes.close()
    assert has_ended(slow)
    assert [o.value for o in executor.run([Job(n, abs, (-1,)) for n in "ab"])] == [1, 1]


def test_a_worker_dies_with_its_parent(tmp_path):
    script = (
        "import sys; from omniflex_edge.jobs.executor import Executor, Job;"
        "from tests.jobs.jobs import linger;"
        "list(Executor().run([Job('slow', linger, (sys.argv[1],))]))"
    )
    with python("-c", script, tmp_path / "pid") as parent:
        wait_for((tmp_path / "pid").exists)
        worker = psutil.Process(int((tmp_path / "pid").read_text()))
        parent.kill()
    assert wait_for(lambda: has_ended(worker), 60)


def test_no_workers_is_refused():
    with pytest.raises(InputError, match="1 to 256, but is 0"):
        Executor(workers=0)
