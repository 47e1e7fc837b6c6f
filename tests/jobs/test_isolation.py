import contextlib
import io
import logging
import operator
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from omniflex_edge import InputError, UnavailableError
from omniflex_edge.jobs import isolation, tools
from omniflex_edge.jobs.executor import Executor, Job
from omniflex_edge.support.units import parse_size
from tests.jobs import jobs
from tests.jobs.support import has_ended, python, wait_for


def test_results_and_errors_come_back():
    assert isolation.call("Asking", os.getpid) != os.getpid()
    with pytest.raises(InputError, match="is not a size"):
        isolation.call("Parsing", parse_size, "much")


def test_an_abort_becomes_an_error():
    with pytest.raises(UnavailableError, match=r"The converter crashed its process \(Abort"):
        isolation.call("The converter", os.abort)


def test_a_job_may_outlast_the_time_limit_but_one_call_of_native_code_may_not(monkeypatch):
    monkeypatch.setenv("OMNIFLEX_EDGE_TIMEOUT", "3s")
    with Executor(workers=2) as executor:
        both = Job("stuck", time.sleep, (600,)), Job("slow", jobs.toil, (4,))
        stuck, slow = sorted(executor.run(both), key=lambda outcome: outcome.job.name != "stuck")
    assert "did not answer for 3 s" in stuck.error and slow.value == "finished"


def test_a_tool_past_its_limit_is_ended_with_what_it_started(tmp_path):
    with pytest.raises(TimeoutError):
        tools.run(["sh", "-c", "sleep 600 & echo $! > pid; wait"], 1, cwd=tmp_path)
    with contextlib.suppress(psutil.NoSuchProcess):
        sleeper = psutil.Process(int((tmp_path / "pid").read_text()))
        assert wait_for(lambda: has_ended(sleeper), 60)


@pytest.mark.parametrize("limit", ["60", "0s"])
def test_an_unusable_time_limit_is_named(monkeypatch, limit):
    monkeypatch.setenv("OMNIFLEX_EDGE_TIMEOUT", limit)
    with pytest.raises(InputError, match="OMNIFLEX_EDGE_TIMEOUT"):
        isolation.call("Asking", os.getpid)


def test_a_librarys_chatter_stays_off_both_streams(capfd):
    assert isolation.call("Talking", os.write, 1, b"chatter") == 7
    assert isolation.call("Talking", os.write, 2, b"chatter") == 7
    assert capfd.readouterr() == ("", "")


def test_an_unexpected_error_keeps_its_traceback():
    with pytest.raises(RuntimeError, match="ZeroDivisionError") as caught:
        isolation.call("Dividing", operator.truediv, 1, 0)
    assert "Traceback" in caught.value.__notes__[0]


def test_notices_and_bars_reach_the_callers_logger_and_terminal(caplog, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    with caplog.at_level(logging.INFO, "omniflex_edge"):
        isolation.call("Reporting", jobs.report)
    assert caplog.messages == ["100% begun"]
    assert "counting" in sys.stderr.getvalue()


def test_a_library_never_finds_a_pipe_on_stdin():
    """On Windows, NumPy's import hangs on a pipe that is being read."""
    assert isolation.call("Looking", jobs.stdin_is_empty)


def test_a_script_without_a_guard_in_a_daemonic_process_and_a_talkative_python(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('welcome', end='')")
    (tmp_path / "work").mkdir()
    (tmp_path / "work/queue.py").write_text("raise SystemExit('not the standard module')")
    (tmp_path / "script.py").write_text(
        "import multiprocessing\n"
        "from omniflex_edge.jobs import isolation\n"
        "multiprocessing.current_process().daemon = True\n"
        "print(isolation.call('Adding', sum, [1, 2]))\n"
    )
    with python(tmp_path / "script.py", cwd=tmp_path / "work", stdout=subprocess.PIPE) as script:
        assert script.stdout.read() == b"3\n"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_child_and_its_tools_end_with_the_caller(tmp_path, how):
    script = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from omniflex_edge.jobs.isolation import call;"
        "from tests.jobs.jobs import linger_in_a_tool;"
        "call('Lingering', linger_in_a_tool, sys.argv[1])"
    )
    with python("-c", script, tmp_path / "pid", stderr=subprocess.DEVNULL) as caller:
        wait_for((tmp_path / "pid").exists)
        family = psutil.Process(caller.pid).children(recursive=True)
        caller.send_signal(how)
        assert len(family) == 2
        assert wait_for(lambda: all(map(has_ended, family)), 60)
