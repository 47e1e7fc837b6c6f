"""Samples of what `benchmarks/int8_tflite.py` measures on 1,000 images."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from omniflex_edge import datasets
from omniflex_edge.backends.tflite import lower
from omniflex_edge.backends.tflite.calibration import TfliteCalibration
from omniflex_edge.exporters.job import ExportJob, ExportOptions
from omniflex_edge.exporters.tflite import planning
from omniflex_edge.runtimes.tflite import TfliteSession
from omniflex_edge.runtimes.tflm import TflmSession
from tests.helpers import imported, probabilities

DEBIAN_DATA = Path("/usr/share/datasets")


def job_for(shared, name, dataset, images, **options):
    weights = imported(shared / f"models/{name}.keras")
    job = ExportJob.create(weights, dataset, ExportOptions(verify_images=images, **options), Path())
    return dataclasses.replace(job, calibration=job.calibration[: max(images // 2, 24)])


def chosen_for(job):
    calibration = TfliteCalibration.of(job.calibrated)
    return calibration, *planning.choose(job, calibration)


@pytest.mark.parametrize("name", ["omnivig-digits", "flexivit-digits", "hybrid-digits"])
def test_small_models_keep_int8_and_their_answers(shared, digits, name):
    job = job_for(shared, name, digits, 360)
    _, chosen, reason = chosen_for(job)
    assert (chosen.bits, chosen.tiles) == (8, 1), reason
    found = TfliteSession(chosen.content).predict(job.test.floats()).argmax(1)
    expected = job.expected.argmax(1)
    assert np.mean(found == expected) >= 0.96
    assert np.mean(found == job.test.labels) >= np.mean(expected == job.test.labels) - 0.015


def test_784_tokens_run_on_tflite_micro_in_640_kib(shared, tmp_path):
    pytest.importorskip("tflite_micro")
    if not (DEBIAN_DATA / "fashion-mnist").exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    dataset, limit = datasets.load("fashion-mnist", DEBIAN_DATA), 640 * 1024
    job = job_for(
        shared, "hybrid-fashion-mnist-c32", dataset, 6, max_arena=limit, precision="int16"
    )
    calibration, chosen, _ = chosen_for(job)
    (tmp_path / "tiled.tflite").write_bytes(chosen.content)
    found = TflmSession(tmp_path / "tiled.tflite", limit).predict(job.test.floats())
    np.testing.assert_allclose(found, job.expected, atol=0.03)
    (tmp_path / "fewer.tflite").write_bytes(lower.build(calibration, 16, chosen.tiles - 1))
    with pytest.raises(ValueError, match="arena"):
        TflmSession(tmp_path / "fewer.tflite", limit)


def test_1024_tokens_are_widened_and_keep_their_answers(shared):
    job = job_for(shared, "hybrid-cifar10", datasets.load(shared / "data/samples/cifar10.npz"), 6)
    _, chosen, reason = chosen_for(job)
    assert (chosen.bits, "int8 changed" in reason) == (16, True)
    images = np.concatenate([job.test.floats(), np.ones_like(job.test[:1].floats())])
    found = TfliteSession(chosen.content).predict(images)
    np.testing.assert_allclose(found, probabilities(job.model.folded, images), atol=0.04)
