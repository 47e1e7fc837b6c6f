"""What a bundle must not hold, what it must hold, and when it must not replace another."""

import dataclasses
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import omniflex_edge
from omniflex_edge import Bundle, PoorModelError
from omniflex_edge.exporters import licences, pipeline
from omniflex_edge.exporters.job import ExportJob, ExportOptions
from omniflex_edge.exporters.verify import ClassifyVerifier
from omniflex_edge.firmware.library import Library
from omniflex_edge.models import backbones
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.runtimes.c import ReferenceSession
from tests.helpers import model_of

FIXTURES = Path(__file__).parents[1] / "fixtures"


def holding(folder, pictures):
    """The files with any of these pictures in them, as bytes or as a C array."""
    found = set()
    for path in filter(Path.is_file, folder.rglob("*")):
        content = path.read_bytes()
        if path.suffix in (".c", ".cc", ".h"):
            content = bytes(int(n) % 256 for n in re.findall(rb"(\d+),", content))
        if any(picture.tobytes() in content for picture in pictures):
            found.add(path.name)
    return found


def test_pictures_go_in_only_when_asked_for_and_leave_again(digits_bundle, digits, tmp_path):
    pictures = digits.test.pixels()
    assert not holding(digits_bundle.path, pictures)
    options = {"weights": digits_bundle, "out": tmp_path}
    omniflex_edge.export(format=["c", "tflite"], package="zephyr", sample_pictures=True, **options)
    assert holding(tmp_path, pictures) == {
        "samples.npy",
        "model_selftest.c",
        "model_tflm_golden.cc",
    }
    omniflex_edge.export(format="onnx", **options)
    assert not holding(tmp_path, pictures)
    assert Bundle.open(tmp_path).manifest.artifacts.keys() == {"c", "tflite", "onnx"}


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_old_bundle_s_pictures_stay_out_of_a_new_package(tmp_path, version):
    old = Bundle.open(shutil.copytree(FIXTURES / version / "bundle", tmp_path / "old"))
    pictures = old.samples()
    assert "model_selftest.c" in holding(old.path, pictures)
    omniflex_edge.export(weights=old, format="c", package="arduino", out=old.path)
    assert not holding(Bundle.open(old.path).path, pictures)


def test_the_first_sample_shows_a_fault_in_any_layer(digits_bundle):
    model, sample = Library.load(digits_bundle.path / "c").program, digits_bundle.samples()[:1]
    right = model.run(sample)
    for name, numbers in model.numbers.items():
        for part in (part for part in numbers if part.endswith("weights")):
            wrong = model.numbers | {name: numbers | {part: -numbers[part]}}
            assert (dataclasses.replace(model, numbers=wrong).run(sample) != right).any()


def test_a_name_stays_and_so_do_its_packages(digits_run, tmp_path):
    omniflex_edge.export(
        weights=digits_run, format="c", name="hand", package="arduino", out=tmp_path
    )
    omniflex_edge.export(weights=tmp_path, format="c", package="platformio", out=tmp_path)
    library = (tmp_path / "c/hand.c").read_bytes()
    for kind in ("arduino", "platformio"):
        package = tmp_path / kind / "omniflex_hand"
        assert (package / "src/hand.c").read_bytes().endswith(library)
        assert "MIT License" in (package / "LICENSE.txt").read_text()
    assert (tmp_path / "LICENSE.txt").read_text() == (FIXTURES.parents[1] / "LICENSE").read_text()


def test_pretrained_weights_bring_their_licence_and_notice():
    backbone = backbones.find("mobilenet-v1-0.25:2").cut((32, 32, 3))
    spec = ModelSpec(
        model="omnivig", input_shape=(32, 32, 3), classes=2, stem=(), backbone=backbone
    )
    texts = licences.files(spec)
    assert "Apache License" in texts["LICENSE-weights.txt"] and "Google" in texts["NOTICE.txt"]


def test_a_poor_model_is_written_but_not_over_a_good_one(digits_bundle, digits, tmp_path):
    poor, good = model_of(Weights.random(digits_bundle.manifest.spec), digits), tmp_path / "good"
    shutil.copytree(digits_bundle.path, good)
    for out, written in ((tmp_path / "new", "new"), (good, "good-poor")):
        with pytest.raises(PoorModelError, match="NO BETTER THAN GUESSING") as error:
            pipeline.export_bundle(poor, digits, ["c"], ExportOptions(), out)
        assert Bundle.open(tmp_path / written).manifest == error.value.report.manifest
    assert Bundle.open(good).manifest == digits_bundle.manifest
    pipeline.export_bundle(poor, digits, ["c"], ExportOptions(allow_poor=True), good)
    assert Bundle.open(good).manifest.weights_digest == poor.digest


@pytest.mark.parametrize(
    ("labelled", "images", "spoilt", "passes"),
    [
        (True, 360, 5, True),
        (True, 360, 15, False),
        (True, 30, 3, True),
        (False, 360, 20, True),
        (False, 360, 30, False),
        (False, 20, 2, True),
    ],
)
def test_a_loss_counts_only_beyond_the_noise(
    digits_bundle, digits, tmp_path, labelled, images, spoilt, passes
):
    """The C library, but answering with the next class on some images."""
    from omniflex_edge.exporters import c

    job = ExportJob.create(
        digits_bundle.model(), digits, ExportOptions(verify_images=images), tmp_path
    )
    job = dataclasses.replace(job, kept=digits_bundle)
    written, marked = c.write(job), {x.tobytes() for x in job.test.floats()[:spoilt]}
    if not labelled:
        job = dataclasses.replace(
            job, kept=None, test=dataclasses.replace(job.test, labels=np.full(images, -1))
        )

    class Spoilt(ReferenceSession):
        def run(self, images):
            return np.roll(super().run(images), int(images[0].tobytes() in marked))

    written = dataclasses.replace(written, session=Spoilt(tmp_path / "c"))
    assert ClassifyVerifier(job).check("c", written).passed == passes
