"""One child process that the tests of a pytest worker share, so that it loads TensorFlow once.

It is a real child: it may crash, and it sees no monkeypatch. Timing, `doctor`, tests/jobs and every
command that a test starts as a program still get fresh ones.
"""

import faulthandler
import logging
import os
from contextlib import contextmanager
from unittest import mock

from omniflex_edge.jobs import isolation
from omniflex_edge.jobs.process import Process
from omniflex_edge.support.progress import log

_PACKAGES = ("api.reading", "datasets", "evaluation", "exporters", "importers", "models", "studies")
_fresh_call = isolation.call
_children = {}


class _Lasting(Process):
    """Stops only in the middle of a call."""

    busy = False

    def start(self, call):
        super().start(call)
        self.busy = True

    def receive(self, seconds=0):
        messages = super().receive(seconds)
        self.busy &= not any(message.kind in ("done", "failed") for message in messages)
        return messages

    def stop(self):
        if self.busy or self._child is None or self._child.poll() is not None:
            super().stop()


def _child(*_):
    """A test that changes the environment gets another, and the usual one stays."""
    key = frozenset(item for item in os.environ.items() if item[0] != "PYTEST_CURRENT_TEST")
    if key not in _children and len(_children) == 2:
        Process.stop(_children.pop(next(iter(_children))))
    _children[key] = _children.pop(key, None) or _Lasting({}, logging.INFO)
    return _children[key]


def _in_folder(folder, function, *arguments):
    os.chdir(folder)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()  # The check of an HDF5 file sets this.


def call(what, function, *arguments):
    """Stands in for `isolation.call`."""
    module = function.__module__.removeprefix("omniflex_edge.")
    if not module.startswith(_PACKAGES) or log.isEnabledFor(logging.DEBUG):
        return _fresh_call(what, function, *arguments)
    with mock.patch.object(isolation, "Process", _child):
        return _fresh_call(what, _in_folder, os.getcwd(), function, *arguments)  # noqa: PTH109


@contextmanager
def worker(module="executor"):
    """Let that child be the one worker of an `Executor`, or of a "cluster" in this process."""
    with mock.patch(f"omniflex_edge.jobs.{module}.Process", _child):
        yield
