"""The Make and CMake projects in export/examples, built and run under QEMU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from omniflex_edge.models.weights import Weights
from omniflex_edge.store.runs import RECORD_FILE, WEIGHTS_FILE

EXAMPLES = Path(__file__).parents[2] / "export/examples"
TOOLS = ("make", "cmake", "arm-none-eabi-gcc", "qemu-system-arm")

pytestmark = pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason=f"needs {TOOLS}")


def call(folder, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # The flags of a `make test` around us are not meant for this build.
    environment = os.environ | {"PATH": path, "MAKEFLAGS": ""}
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, cwd=folder, env=environment, text=True, timeout=900, **options)


def make(folder, **variables):
    settings = (f"{name}={value}" for name, value in variables.items())
    return call(folder, "make", "-f", EXAMPLES / "make/Makefile", "run", *settings)


def cmake(folder, **variables):
    """Configures only when the variables change, so that the build must notice all else."""
    settings = [f"-D{name}={value}" for name, value in variables.items()]
    last = folder / "settings.txt"
    if not last.exists() or last.read_text() != str(settings):
        done = call(folder, "cmake", "-S", EXAMPLES / "cmake", "-B", "build", *settings)
        assert done.returncode == 0, done.stdout
        last.write_text(str(settings))
    return call(folder, "cmake", "--build", "build", "--target", "run")


def dates(folder):
    made = ("bundle/manifest.json", "budget/budget.json", "picture.inc", "firmware.elf")
    return {name: (folder / "build" / name).stat().st_mtime_ns for name in made}


def shift_classes(run, folder):
    """Store a model that answers one class higher."""
    arrays = {
        name: np.roll(array, 1, axis=-1) if array.shape[-1] == run.record.spec.classes else array
        for name, array in run.weights.arrays.items()
    }
    weights = Weights(run.weights.spec, arrays)
    weights.save(folder / WEIGHTS_FILE)
    run.record.model_copy(update={"weights_digest": weights.digest}).save(folder / RECORD_FILE)


@pytest.mark.parametrize("build", [make, cmake])
def test_the_firmware_follows_its_weights_and_its_budget(build, digits, digits_run, tmp_path):
    weights = shutil.copytree(digits_run.path, tmp_path / "Ann's run")
    assert digits.test.labels[0] == 6
    Image.fromarray(digits.test[:1].pixels()[0, ..., 0]).resize((64, 64), 0).save(
        tmp_path / "a 6.png"
    )
    few, data = digits.train[:200], tmp_path / "few digits.npz"
    images, labels = few.pixels(), few.labels
    np.savez(data, x_train=images, y_train=labels, x_test=images[:20], y_test=labels[:20])
    variables = {"WEIGHTS": weights.name, "DATASET": data, "PICTURE": "a 6.png", "MAX_RAM": "16KiB"}

    done = build(tmp_path, **variables)
    assert done.returncode == 0, done.stdout
    assert "self-test: passed" in done.stdout and "class: 6\nlabel: 6\n" in done.stdout
    assert ".c:" not in done.stdout, "the compiler warned"
    first = dates(tmp_path)

    (weights / WEIGHTS_FILE).touch()
    assert build(tmp_path, **variables).returncode == 0
    assert dates(tmp_path) == first

    shift_classes(digits_run, weights)
    labels = (labels + 1) % 10  # or the export would refuse a model that is always wrong
    np.savez(data, x_train=images, y_train=labels, x_test=images[:20], y_test=labels[:20])
    done = build(tmp_path, **variables)
    assert "class: 7\n" in done.stdout, done.stdout
    second = dates(tmp_path)
    assert all(second[name] > first[name] for name in first)

    for _ in range(2):  # the failed step must not count as done
        done = build(tmp_path, **variables | {"MAX_RAM": "1KiB"})
        assert done.returncode != 0
        assert "over the limit of 1.0 KiB" in done.stdout and "class:" not in done.stdout
    assert dates(tmp_path)["bundle/manifest.json"] == second["bundle/manifest.json"]
