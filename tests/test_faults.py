"""The real command in its own process, while things really go wrong around it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import omniflex_edge
from omniflex_edge import Bundle
from tests.runtimes.onnx_files import flattening

COMMAND = [sys.executable, "-m", "omniflex_edge"]


def start(*words, prefix=()):
    return subprocess.Popen(
        [*map(str, prefix), *COMMAND, *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell that runs the tests in the background makes its children ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )


def wait_for(process, condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def ended(process):
    _, errors = process.communicate(timeout=300)
    assert "Traceback" not in errors
    return process.returncode, errors


def converter_of(process):
    """The child that does an export's work, once it has started on it."""
    children = psutil.Process(process.pid).children()
    return next((child for child in children if child.num_threads() > 1), None)


def wait_until_gone(child):
    deadline = time.monotonic() + 60
    with suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture
def bundle(digits_bundle, tmp_path):
    return shutil.copytree(digits_bundle.path, tmp_path / "bundle")


def test_a_killed_and_an_interrupted_training_resume_to_the_same_model(tmp_path):
    options = {"epochs": 16, "stem": "4x3s2"}
    words = ["train", "--model", "omnivig", "--runs-dir", tmp_path]
    words += [word for name, value in options.items() for word in (f"--{name}", value)]

    def checkpoint():
        return [path.stat().st_mtime_ns for path in tmp_path.glob("*/checkpoint.npz")]

    for how, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130)):
        before, process = checkpoint(), start(*words)
        wait_for(process, lambda before=before: checkpoint() != before)
        process.send_signal(how)
        found, errors = ended(process)
        assert found == status
        assert not list(tmp_path.glob("*/run.json"))
    assert "Resuming after epoch" in errors
    resumed = omniflex_edge.train("omnivig", runs_dir=tmp_path, **options)
    unbroken = omniflex_edge.train("omnivig", runs_dir=tmp_path / "other", **options)
    assert resumed.weights.digest == unbroken.weights.digest


def test_a_killed_interrupted_or_aborted_export_leaves_the_bundle(bundle, digits_run):
    before = Bundle.open(bundle).manifest
    words = ["export", "--weights", digits_run.path, "--format", "onnx", "--out", bundle]
    for how, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGABRT, 2)):
        process = start(*words)
        converter = wait_for(process, lambda process=process: converter_of(process))
        (converter if how == signal.SIGABRT else process).send_signal(how)
        found, errors = ended(process)
        assert found == status
        assert Bundle.open(bundle).manifest == before
        wait_until_gone(converter)
    assert "A converter or runtime crashed its process (Aborted" in errors
    assert not list(bundle.glob(".staging-*"))


def test_two_exports_into_one_bundle_both_land(digits_run, tmp_path):
    common = ["export", "--weights", digits_run.path, "--out", tmp_path, "--verify-images", 50]
    processes = [start(*common, "--format", format) for format in ("tflite", "c")]
    assert [ended(process)[0] for process in processes] == [0, 0]
    assert set(Bundle.open(tmp_path).manifest.artifacts) == {"tflite", "c"}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ('head -c 8M /dev/zero >"$1/filler" 2>/dev/null', "No space left on device"),
        ('mount -o remount,ro,bind "$1"', "Read-only file system"),
    ],
)
def test_a_full_or_read_only_disk(bundle, digits_run, tmp_path, fault, cause):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk needs unshare and user namespaces")
    disk, after = tmp_path / "disk", tmp_path / "after"
    disk.mkdir()
    # The disk exists only inside this shell, so the bundle is copied off it at the end.
    script = f"""
        mount -t tmpfs -o size=4M tmpfs "$1" && cp -r "$2" "$1/bundle" || exit 99
        {fault}
        disk=$1 after=$3; shift 3
        "$@"; status=$?
        cp -r "$disk/bundle" "$after"; exit $status
    """
    shell = ["unshare", "-rm", "sh", "-c", script, "sh", disk, bundle, after]
    words = ["--weights", digits_run.path, "--format", "c", "--name", "other"]
    status, errors = ended(start("export", *words, "--out", disk / "bundle", prefix=shell))
    assert (status, cause in errors) == (2, True), errors
    assert Bundle.open(after).manifest == Bundle.open(bundle).manifest


def test_a_refusal_needs_little_memory(tmp_path):
    limit = ["prlimit", f"--as={2**30}", "env", "OPENBLAS_NUM_THREADS=1"]
    words = ["--model", "hybrid", "--size", "224x224", "--runs-dir", tmp_path]
    status, errors = ended(start("train", *words, prefix=limit))
    assert (status, "Use strides" in errors) == (2, True), errors


def test_json_is_alone_on_stdout_and_tensorflow_is_quiet(tmp_path):
    words = ["--model", "omnivig", "--epochs", 1, "--runs-dir", tmp_path, "--json", "--quiet"]
    output, errors = start("train", *words, "--allow-poor").communicate(timeout=300)
    assert json.loads(output)["spec"]["model"] == "omnivig"
    # One epoch learns nothing, and --quiet keeps the warnings of that.
    assert {line.split(":")[0].lower() for line in errors.splitlines()} == {"warning"}


def test_lack_of_memory_is_not_taken_for_a_missing_tensorflow(tmp_path):
    limit = ["prlimit", f"--as={2**30}", "env", "OPENBLAS_NUM_THREADS=1"]
    status, errors = ended(
        start("train", "--model", "hybrid", "--runs-dir", tmp_path, prefix=limit)
    )
    assert (status, errors.splitlines()[-1]) == (2, "Error: out of memory while loading TensorFlow")


@pytest.mark.parametrize("module", ["click", "numpy"])
def test_ctrl_c_while_a_library_loads(tmp_path, module):
    """The library is one that takes the interrupt for a fault of its own."""
    (tmp_path / f"{module}.py").write_text(
        "import signal\n"
        "try:\n    signal.raise_signal(signal.SIGINT)\n"
        "except KeyboardInterrupt:\n    raise ImportError('broken') from None\n"
    )
    path = f"PYTHONPATH={tmp_path}:{Path(omniflex_edge.__file__).parents[1]}"
    assert ended(start("profile", prefix=["env", path])) == (130, "Error: interrupted\n")


def test_the_compiler_needs_no_home(digits_bundle, tmp_path):
    words = ["budget", digits_bundle.path, "--engine", "c", "--target", "rp2040", "--out", tmp_path]
    homeless = ["env", "-u", "XDG_CACHE_HOME", "HOME=/proc/nowhere"]
    status, errors = ended(start(*words, prefix=[*homeless, "OMNIFLEX_EDGE_CACHE="]))
    assert (status, "set OMNIFLEX_EDGE_CACHE" in errors) == (2, True), errors
    status, errors = ended(start(*words, prefix=[*homeless, f"OMNIFLEX_EDGE_CACHE={tmp_path}"]))
    assert status == 0, errors


def test_names_that_the_terminal_or_utf_8_cannot_hold(digits_bundle, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    tflite = shutil.copy(digits_bundle.artifact_path("tflite"), folder / "模型.tflite")
    onnx = flattening(tmp_path / "model.onnx").rename(folder / os.fsdecode(b"\xff.onnx"))
    words = ["profile", tflite, onnx, "--device", "cpu", "--images", 2, "--out", folder]
    process = start(*words, prefix=["env", "PYTHONIOENCODING=cp1252"])
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    assert r"\u6a21\u578b.tflite" in output
    rows = json.loads((folder / "profile.json").read_bytes())["rows"]
    assert [row["artifact"] for row in rows] == [f"{folder.name}/{f.name}" for f in (tflite, onnx)]


def test_ctrl_c_in_a_finalizer_is_not_lost(tmp_path):
    (tmp_path / "click.py").write_text(
        "import signal, time, weakref\n"
        "weakref.finalize(set(), signal.raise_signal, signal.SIGINT)\n"
        "for _ in range(6000): time.sleep(0.01)\n"
    )
    path = f"PYTHONPATH={tmp_path}:{Path(omniflex_edge.__file__).parents[1]}"
    assert ended(start("profile", prefix=["env", path])) == (130, "Error: interrupted\n")
