import gc
import os
import runpy
import socket
from pathlib import Path

import pytest
from click.testing import CliRunner
from filelock import FileLock
from threadpoolctl import threadpool_limits

import omniflex_edge
from omniflex_edge import datasets
from omniflex_edge.cli import main
from omniflex_edge.jobs import isolation, process
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.stem import parse_stem
from omniflex_edge.search.results import FitReport
from omniflex_edge.support import native
from omniflex_edge.support.progress import log
from tests import warm

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The workers already fill the cores, and a library's threads would spin for each other.
os.environ.update(process.limits(threads=1))
native.configure()
threadpool_limits(1, "blas")
# With TensorFlow's objects in memory, the default spends a tenth of the time on collections.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()  # What was imported stays, so no collection need look at it again.


def _forbid_skip(report):
    """CI installs all that the tests use, so there a skip hides a fault, unless it is a GPU's."""
    strict = os.environ.get("CI") == "true" and os.environ.get("OMNIFLEX_EDGE_SHARED")
    if strict and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not reason.removeprefix("Skipped: ").startswith("GPU:"):
            report.outcome, report.longrepr = "failed", f"{reason}. In CI, no test may skip."
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory):
    """A folder that all xdist workers of this test run share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def private_cache(common_folder):
    """Keep the tests out of the user's cache and data folders, and off the network."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as unanswered:
        patch.setenv("OMNIFLEX_EDGE_CACHE", str(common_folder / "cache"))
        patch.delenv("OMNIFLEX_EDGE_DATA", raising=False)
        # Our own port, on which nothing listens, so that no test can reach a dataset's publisher.
        unanswered.bind(("127.0.0.1", 0))
        patch.setenv("OMNIFLEX_EDGE_MIRROR", f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        yield


@pytest.fixture(scope="session", autouse=True)
def warm_child():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(isolation, "call", warm.call)
        yield


@pytest.fixture(scope="session")
def shared():
    """The reference material: trained models, real datasets and TFLite Micro measurements."""
    folder = os.environ.get("OMNIFLEX_EDGE_SHARED")
    if not folder:
        pytest.skip("OMNIFLEX_EDGE_SHARED does not name the reference material")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def digits():
    return datasets.load("digits")


@pytest.fixture(scope="session")
def digits_run(common_folder):
    """The hybrid, trained once for all workers."""
    return omniflex_edge.train("hybrid", recipe="tuned", epochs=8, runs_dir=common_folder / "runs")


@pytest.fixture(scope="session")
def digits_bundle(common_folder, digits_run):
    """That run in all four formats. Copy it before changing it."""
    path = common_folder / "bundle"
    with FileLock(common_folder / "bundle.lock"):
        if (path / "manifest.json").exists():
            return omniflex_edge.Bundle.open(path)
        return omniflex_edge.export(weights=digits_run, out=path)


@pytest.fixture(scope="session")
def belt(common_folder):
    """The example's drawn parts, with YOLO labels."""
    folder, script = (
        common_folder / "belt",
        Path(__file__).parents[1] / "export/examples/count/belt.py",
    )
    with FileLock(common_folder / "belt.lock"):
        if not folder.exists():
            runpy.run_path(str(script))["write"](folder, (40, 12, 12))
    return folder


@pytest.fixture(scope="session")
def belt_fit(common_folder, belt):
    """A search for a detector of those, whose winner is in every format."""
    out, kept = common_folder / "belt-fit", common_folder / "belt-fit.json"
    limits = {"target": "stm32f446", "max_latency": "15ms", "optimize": "balanced"}
    small = {"backbone": "none", "candidates": 1, "effort": 0.04, "jobs": 1, "time": "1h"}
    with FileLock(common_folder / "belt-fit.lock"), warm.worker():
        if not kept.exists():
            omniflex_edge.fit(belt, out=out, format=["all", "keras"], **limits, **small).save(kept)
    return FitReport.load(kept)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    # The command sets up logging for its own stderr, which ends with it.
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
    level = log.level
    yield lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    log.setLevel(level)


@pytest.fixture(scope="session")
def small_python():
    """The interpreter of the install `no-tensorflow` or `tflite-runtime`."""

    def find(name):
        python = Path(__file__).parents[1] / f".venv-{name}/bin/python"
        if not python.exists():
            pytest.skip(f"`make small-environments` creates .venv-{name}")
        return python

    return find


@pytest.fixture(scope="session")
def small():
    """A program of two convolutions, a position bias and both branches."""
    from tests.backends.c import cases

    return cases.quantized(cases.SMALL)


SHAPES = {
    "omnivig": ("omnivig", (9, 7, 3), "5x3s2,6x2s1", 4, True),
    "flexivit": ("flexivit", (10, 9, 1), "6x7s4", 3, False),
    "hybrid": ("hybrid", (7, 6, 2), "4x3s1,8x3s2", 2, True),
}


@pytest.fixture(params=SHAPES)
def spec(request):
    """Each model, in a shape with odd sizes and uneven padding."""
    model, shape, stem, heads, position = SHAPES[request.param]
    return ModelSpec.create(
        model=model,
        input_shape=shape,
        classes=5,
        stem=parse_stem(stem),
        heads=heads,
        position=position,
    )
