"""The teacher's forward pass, its files and its cache."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest

from omniflex_edge import InputError, UnavailableError
from omniflex_edge.teaching import dinov2, features
from omniflex_edge.teaching.teacher import Teacher
from tests.teaching import reference
from tests.teaching.examples import Inline, tiny_teacher


def test_the_forward_pass_gives_what_the_makers_implementation_gave():
    try:
        weights = Teacher.named(None).weights()
    except UnavailableError as error:
        pytest.skip(f"offline: {error}")
    found = dinov2.features(weights, reference.pictures())[:, reference.KEPT]
    np.testing.assert_allclose(found, json.loads(reference.FILE.read_text())["features"], atol=2e-3)


def test_each_picture_is_looked_at_once_by_each_teacher(tmp_path, monkeypatch):
    monkeypatch.setenv("OMNIFLEX_EDGE_CACHE", str(tmp_path / "cache"))
    one, other = (Teacher.named(tiny_teacher(tmp_path / str(seed), seed)) for seed in (0, 1))
    views, executor = np.random.default_rng(0).integers(0, 256, (70, 28, 28, 3), np.uint8), Inline()
    first = features.of(one, views[[*range(66), 0]], 67, executor)
    assert executor.sizes == [64, 2]
    np.testing.assert_allclose(first[:66], dinov2.features(one.weights(), views[:66]), atol=0.01)
    again = features.of(one, views[::-1], 70, executor)
    assert executor.sizes[2:] == [4] and (again[:3:-1] == first[:66]).all()
    assert (features.of(other, views[:1], 1, executor) != first[0]).any()


def test_offline_it_says_what_to_fetch(tmp_path, monkeypatch):
    code = "from omniflex_edge.teaching.teacher import Teacher; Teacher.named(None).weights()"
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    advice = (
        "Fetch config.json and model.safetensors from https://huggingface.co/facebook/dinov2-small"
    )
    assert advice in done.stderr and "as --teacher" in done.stderr


def test_other_teachers_are_refused_with_the_cause(tmp_path):
    with pytest.raises(InputError, match="neither a folder nor a name"):
        Teacher.named("dinov2")
    with pytest.raises(InputError, match=r"config\.json does not exist"):
        Teacher.named(tmp_path)
    (tiny_teacher(tmp_path) / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot be read as safetensors"):
        Teacher.named(tmp_path).weights()
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    with pytest.raises(InputError, match="is not DINOv2"):
        Teacher.named(tmp_path).weights()
