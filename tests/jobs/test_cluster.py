"""Against a real Dask scheduler and worker processes, all on 127.0.0.1."""

import os
import socket
import subprocess
from contextlib import ExitStack

import psutil
import pytest

import omniflex_edge
from omniflex_edge.jobs.executor import Executor, Job
from omniflex_edge.store.checkpoints import Checkpoint
from tests.jobs import jobs
from tests.jobs.support import EPOCHS, has_ended, python, save_digits, wait_for

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def scheduler():
    local = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=local
    ) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def workers(scheduler, tmp_path_factory):
    """Two, each in a folder of its own."""
    with ExitStack() as stack:
        processes = [
            stack.enter_context(
                python(
                    *("-m", "distributed.cli.dask_worker", scheduler.scheduler_address),
                    *("--host", "127.0.0.1", "--no-dashboard", "--no-nanny", "--nthreads", 2),
                    *("--dashboard-address", "127.0.0.1:0", "--local-directory", "."),
                    cwd=tmp_path_factory.mktemp("worker"),
                    stderr=subprocess.DEVNULL,
                )
            )
            for _ in range(2)
        ]
        wait_for(lambda: len(scheduler.scheduler.workers) == 2)
        yield processes


def test_workers_that_share_a_gpu_count_once(scheduler, workers):
    def capacity(*gpus):
        for worker, gpu in zip(addresses, gpus, strict=True):
            client.run(lambda g: os.environ.update(CUDA_VISIBLE_DEVICES=g), gpu, workers=[worker])
        with Executor(scheduler.scheduler_address) as executor:
            return executor.capacity

    with distributed.Client(scheduler.scheduler_address, set_as_default=False) as client:
        addresses = list(client.nthreads())
        assert capacity("GPU-a,GPU-b", "GPU-a") == 1
        assert capacity("GPU-a,GPU-b", "GPU-b,GPU-a") == 2
        assert capacity("", "") == 2


def test_a_job_stops_when_its_caller_leaves(scheduler, workers, tmp_path):
    both = [
        Job("slow", jobs.linger, (tmp_path / "pid",)),
        Job("quick", jobs.meet, (tmp_path, "quick", "pid")),
    ]
    with Executor(scheduler.scheduler_address) as executor:
        outcomes = executor.run(both)
        assert next(outcomes).alone is False
        slow = psutil.Process(int((tmp_path / "pid").read_text()))
    assert wait_for(lambda: has_ended(slow), 60)
    assert wait_for(lambda: not any(psutil.Process(w.pid).children() for w in workers), 60)


def test_scores_equal_the_local_ones_though_a_worker_is_killed(
    scheduler, workers, digits, common_folder, tmp_path, caplog, monkeypatch
):
    """It comes last among the tests that need both workers."""
    data, save, epochs = save_digits(digits, tmp_path / "small.npz"), Checkpoint.save, []

    def save_and_kill(checkpoint, path):
        save(checkpoint, path)
        epochs.append(len(checkpoint.history))
        if epochs == [1]:
            (training,) = (w for w in workers if psutil.Process(w.pid).children())
            training.kill()

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_kill)
        (run,) = omniflex_edge.study(
            data,
            model="omnivig",
            seeds=0,
            epochs=EPOCHS,
            skip=["latency", "int8", "saliency"],
            scheduler=scheduler.scheduler_address,
            threads=0,
            out=tmp_path / "study",
        ).runs
    assert "was lost); starting it again" in caplog.text
    assert epochs == list(range(1, EPOCHS + 1))
    local = omniflex_edge.train("omnivig", data, epochs=EPOCHS, runs_dir=common_folder / "runs")
    assert run.weights_digest == local.record.weights_digest
    assert (run.accuracy, run.f1) == (local.record.test.accuracy, local.record.test.f1)


def test_an_address_that_nobody_answers_is_named(monkeypatch):
    monkeypatch.setattr("omniflex_edge.jobs.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(omniflex_edge.UnavailableError, match=f"answers at {address}"):
            Executor(address)


@pytest.mark.parametrize("address", ["", "tcp://127.0.0.1:port"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(omniflex_edge.InputError, match="like tcp://HOST:8786"):
        Executor(address)
