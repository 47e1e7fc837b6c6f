"""The executor's slots on a Dask cluster.

Each job is a task pinned to a free worker, which runs it in a child process. Dask's own retries
are not used, as they would repeat a lost training from its start and not from its last epoch.
"""

import contextlib
import os
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

from omniflex_edge import __version__
from omniflex_edge.jobs import tools
from omniflex_edge.jobs.process import Process, limits
from omniflex_edge.jobs.worker import Call, Message
from omniflex_edge.support.errors import InputError, UnavailableError
from omniflex_edge.support.progress import log

try:
    import distributed
except ImportError:
    raise UnavailableError('--scheduler needs Dask: pip install "dask[distributed]"') from None

_CONNECT_SECONDS = 10


class _Place(NamedTuple):
    version: str
    host: str
    gpu: str | None
    """The UUID of the worker's first visible GPU."""


class Cluster:
    def __init__(self, address: str, threads: int | None) -> None:
        self.address, self.threads = address, threads
        if not address.strip():
            raise InputError("the scheduler's address is empty: give one like tcp://HOST:8786")
        try:
            self.client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False, direct_to_workers=False
            )
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{address!r} is not a scheduler's address like tcp://HOST:8786: {error}"
            ) from None
        except (OSError, RuntimeError) as error:
            raise UnavailableError(f"no Dask scheduler answers at {address}: {error}") from None
        self.workers: set[str] = set()
        self._places: dict[str, _Place] = {}
        self._slots: dict[str, _Slot] = {}
        self._waiting = False

    def slots(self) -> list["_Slot"]:
        with self.connected():
            self.workers = set(self.client.nthreads())
            for worker in sorted(self.workers - self._places.keys()):
                self._enrol(worker)
        if not self.workers and not self._waiting:
            log.warning(f"The scheduler at {self.address} has no workers; waiting for one.")
        self._waiting = not self.workers
        # Of several workers that share a GPU, the one that was seen first has it.
        chosen: dict[str, _Slot] = {}
        for worker, place in self._places.items():
            if worker in self.workers:
                chosen.setdefault(place.gpu or worker, self._slots[worker])
        return list(chosen.values())

    def close(self) -> None:
        if self.client.status == "running":
            with contextlib.suppress(UnavailableError), self.connected():
                self.client.run(_release, on_error="ignore")
        self.client.close()

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        lost = UnavailableError(f"lost the Dask scheduler at {self.address}")
        if self.client.status != "running":
            raise lost
        try:
            yield
        except (OSError, CancelledError):
            raise lost from None

    def _enrol(self, worker: str) -> None:
        place = self.client.run(_describe, workers=[worker], on_error="return")[worker]
        if isinstance(place, OSError):
            return  # It has just left.
        if isinstance(place, Exception) or place.version != __version__:
            found = place if isinstance(place, Exception) else f"it has {place.version}"
            raise UnavailableError(
                f"the Dask worker {worker} needs omniflex-edge {__version__}: {found}"
            )
        self._places[worker], self._slots[worker] = place, _Slot(self, worker, place)


class _Slot:
    def __init__(self, cluster: Cluster, worker: str, place: _Place) -> None:
        self.host = place.host
        self._cluster, self._worker, self._gpu = cluster, worker, place.gpu
        self._datasets: dict[str, Any] = {}
        self._task: Any = None
        self._news: Any = None

    def start(self, call: Call) -> None:
        client, pinned = self._cluster.client, [self._worker]
        name = f"omniflex-edge-{uuid.uuid4().hex}"
        try:
            self._datasets = {
                key: self._datasets.get(key)
                or client.scatter([data], workers=pinned, hash=False, timeout=_CONNECT_SECONDS)[0]
                for key, data in call.datasets.items()
            }
            self._news = distributed.Queue(name, client)
        except (OSError, KeyError):
            return  # The worker has just left, which `receive` reports.
        arguments = name, call.body, self._datasets, self._cluster.threads, self._gpu
        self._task = client.submit(_work, *arguments, key=name, workers=pinned)

    def receive(self) -> list[Message]:
        lost = f"the Dask worker {self._worker} was lost"
        if self._task is None:
            return [Message.of("lost", lost)]
        # Read first: all that a task sends is in the queue by the time it is done.
        ended = self._task.done() or self._worker not in self._cluster.workers
        with self._cluster.connected():
            messages = [Message(*item) for item in self._news.get(batch=True)]
        if messages and messages[-1].last:
            self.stop()
        elif ended:
            if self._task.status == "error":
                lost += f": {self._task.exception()}"
            messages.append(Message.of("lost", lost))
            self._datasets = {}
            self.stop()
        return messages

    def stop(self) -> None:
        if self._task is not None and self._cluster.client.status == "running":
            self._task.release()
            self._news.close()
        self._task = self._news = None


# What follows runs on the Dask workers.

_turn = threading.Lock()
_process: Process | None = None


def _describe() -> _Place:
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    gpu = first if first.startswith(("GPU-", "MIG-")) else None
    if first.isdigit() and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", f"--id={first}", "--query-gpu=uuid", "--format=csv,noheader"]
        with contextlib.suppress(TimeoutError):
            answer = tools.run(query, 60)
            gpu = answer.stdout.strip() if answer.returncode == 0 else None
    return _Place(__version__, socket.gethostname(), gpu)


def _work(
    name: str, body: bytes, datasets: dict[str, Any], threads: int | None, gpu: str | None
) -> None:
    """Run one call, and stop it if the caller goes away."""
    global _process
    tasks = distributed.get_worker().state.tasks
    news = distributed.Queue(name, distributed.get_client())
    try:
        with _turn:
            environment = limits(threads, gpu)
            if _process and _process.environment != environment:
                _process.stop()
                _process = None
            _process = _process or Process(environment)
            _process.start(Call(body, datasets))
            ended = False
            try:
                while not ended and tasks[name].state == "executing":
                    time.sleep(0.02)
                    for message in _process.receive():
                        news.put(list(message))
                        ended = message.last
            finally:
                if not ended:
                    _process.stop()
    finally:
        news.close()


def _release() -> None:
    """Free the GPU, unless another caller's job is using it."""

    def stop() -> None:
        if _turn.acquire(timeout=_CONNECT_SECONDS):
            if _process:
                _process.stop()
            _turn.release()

    # Not in the worker's event loop, which a job that is just ending still needs.
    threading.Thread(target=stop, daemon=True).start()
