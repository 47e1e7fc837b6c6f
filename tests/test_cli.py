import json
import subprocess
import sys

import numpy as np
import pytest

import omniflex_edge
from omniflex_edge.cli import main


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "omniflex_edge", "export", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pydantic", "tensorflow", "rich"}


def test_every_command_is_a_function_of_the_package():
    assert all(callable(getattr(omniflex_edge, name)) for name in main.commands)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train --model hybrid --epochs 0", "epochs must be at least 1"),
        ("train --model hybrid --seed -1", "the seed must be"),
        ("train --model hybrid --stem 32x3", "is not <channels>x<kernel>s<stride>"),
        ("train --model hybrid --width 0", "the width of"),
        ("train --model hybrid --dataset mnsit", "Did you mean mnist?"),
        ("train --model hybrid --size 224x224", "Use strides"),
        ("export --format onnx", "name a --model"),
        ("export --model hybrid --format onnx --precision int16", "has no int16 form"),
        ("export --model hybrid --name 2fast", "2fast"),
        ("export --model hybrid --max-arena lots", "is not a size"),
        ("export --model hybrid --min-agreement 101", "from 0 to 100"),
        ("export --model hybrid --target z80", "z80"),
        ("export --weights nowhere.keras", "nowhere.keras does not exist"),
        ("export --weights .", "is not a finished run"),
        ("profile nowhere.onnx --device cpu", "nowhere.onnx does not exist"),
        ("profile . --device cpu", "is not a bundle"),
        ("profile --threads 0", "at least 1"),
        ("predict . picture.png", "is not a bundle"),
        ("schema nothing", "choose from manifest"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_no_files(cli, tmp_path, command, cause):
    result = cli(*command.split())
    assert (result.exit_code, result.stdout) == (2, "")
    (message,) = result.stderr.splitlines()
    assert message.startswith("Error: ")
    assert cause in message
    assert not list(tmp_path.iterdir())


def test_a_model_that_learns_nothing_is_stored_and_exits_1(cli, tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 256, (400, 8, 8), np.uint8), np.arange(400) % 4
    np.savez(
        tmp_path / "noise.npz", x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=y[200:]
    )
    words = "train", "--model", "omnivig", "--dataset", "noise.npz", "--epochs", 1, "--json"
    failed = cli(*words)
    assert failed.exit_code == 1 and "NO BETTER THAN GUESSING" in failed.stderr
    assert (tmp_path / json.loads(failed.stdout)["path"] / "run.json").exists()
    assert cli(*words, "--allow-poor").exit_code == 0
