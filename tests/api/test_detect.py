"""A detector, from `fit` to firmware."""

import ctypes
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import omniflex_edge
from omniflex_edge import Bundle, InputError, datasets
from omniflex_edge.datasets import pictures
from omniflex_edge.firmware.library import Library
from omniflex_edge.runtimes.loading import open_tflite
from omniflex_edge.tasks.detect import cells
from tests.backends.c.cases import WARNINGS, need
from tests.examples.test_firmware import EXAMPLES, call

OBJECT = np.dtype([(n, "<i2") for n in ("x", "y", "w", "h")] + [("label", "u1"), ("percent", "u1")])
# Stands in for TFLite Micro, with outputs that the test fills.
INTERPRETER = """
#include <cstddef>
#include <cstdint>
extern "C" { alignas(4) int8_t tensors[3][16384]; }
enum { kTfLiteOk };
struct TfLiteTensor { struct { void *data; } data; };
namespace model_tflm { struct Resolver {}; inline int AddOperators(Resolver &) { return 0; } }
namespace tflite {
inline int GetModel(const void *) { return 0; }
struct MicroInterpreter {
  MicroInterpreter(int, model_tflm::Resolver &, uint8_t *, size_t) {}
  TfLiteTensor ends[3] = {{{tensors[0]}}, {{tensors[1]}}, {{tensors[2]}}};
  int AllocateTensors() { return 0; }
  int Invoke() { return 0; }
  TfLiteTensor *input(int) { return ends; }
  TfLiteTensor *output(int index) { return ends + 1 + index; }
};
}
"""


@pytest.fixture
def bundle(belt_fit):
    return Bundle.open(belt_fit.winner.bundle)


@pytest.fixture
def images(belt, bundle):
    return pictures.read_all(sorted(belt.glob("test/images/*")), bundle.manifest.preprocessing)


def listed(function, image, *between, room=48):
    found = np.zeros(room + 1, OBJECT)
    count = function(image.ctypes, *between, found.ctypes, room)
    assert found[room] == np.zeros((), OBJECT), "it wrote past its room"
    return list(map(list, found[:count].tolist()))


def test_fit_reports_what_every_format_and_the_budget_confirm(belt, belt_fit, bundle):
    winner = belt_fit.winner
    assert winner.test.f1 > 85 and winner.test.support > 30
    assert winner.test.threshold == winner.trial.doubt.threshold == bundle.manifest.task.threshold
    (row,) = omniflex_edge.budget(bundle.path, target="stm32f446", engine="c").rows
    assert row.model_dump(exclude={"artifact"}) == winner.budget.model_dump(exclude={"artifact"})
    assert row.latency_ms[1] <= 15
    assert row.ram_bytes == pytest.approx(winner.trial.cost.ram_bytes, rel=0.05)
    assert bundle.manifest.artifacts.keys() == {"c", "tflite", "onnx", "savedmodel", "keras"}
    for artifact in bundle.manifest.artifacts.values():
        assert artifact.verification.f1 > 85 and artifact.verification.agreement > 95
    for format in ("tflite", "onnx"):
        scores = omniflex_edge.evaluate(bundle, belt, format=format).unseen
        assert scores.f1 == bundle.manifest.artifacts[format].verification.f1


def test_the_c_gives_the_objects_of_the_reference_within_its_room(bundle, images, tmp_path):
    flags = "-std=c99", "-pedantic", *WARNINGS, "-fPIC", "-shared"
    subprocess.run(["gcc", *flags, bundle.path / "c/model.c", f"-o{tmp_path}/m.so"], check=True)
    compiled, library = ctypes.CDLL(f"{tmp_path}/m.so"), Library.load(bundle.path / "c")
    program, task = library.program, library.info.task
    workspace = np.zeros(library.workspace_bytes("portable"), np.uint8)
    images = np.concatenate([images, 0 * images[:1]])  # on which cells tie
    for image, peaks in zip(images, task.objects(program.decode(program.run(images))), strict=True):
        sure = cells.above(peaks, task.threshold).tolist()
        for room in (0, 2, 48):
            assert listed(compiled.model_detect, image, workspace.ctypes, room=room) == sure[:room]
        every = listed(
            lambda *given: compiled.model_detect_above(*given, 0), image, workspace.ctypes
        )
        assert every == peaks.tolist()


def test_the_tflite_micro_wrapper_gives_the_objects_of_its_file(bundle, images, tmp_path):
    shutil.copytree(bundle.path / "tflm", tmp_path, dirs_exist_ok=True)
    (tmp_path / "model_tflm_ops.h").write_text(INTERPRETER)
    (tmp_path / "tensorflow/lite/micro").mkdir(parents=True)
    (tmp_path / "tensorflow/lite/micro/micro_interpreter.h").touch()
    flags = "-std=c++17", *WARNINGS, "-fPIC", "-shared", "-om.so"
    subprocess.run(["g++", *flags, *tmp_path.glob("*.cc")], cwd=tmp_path, check=True)
    compiled, task = ctypes.CDLL(f"{tmp_path}/m.so"), bundle.manifest.task
    tensors = np.ctypeslib.as_array((ctypes.c_int8 * 16384 * 3).in_dll(compiled, "tensors"))
    assert compiled.model_tflm_init(np.zeros(2**20).ctypes, ctypes.c_size_t(2**20)) == 0
    outputs = open_tflite(bundle.path / "model.tflite", task).predict(images / np.float32(255))
    ends = bundle.manifest.artifacts["tflite"].outputs
    for image, row, peaks in zip(images, outputs, task.objects(outputs), strict=True):
        maps = np.split(row, [np.prod(ends[0].shape)])
        for tensor, end, real in zip(tensors[1:], ends, maps, strict=True):
            tensor.view(end.dtype)[: len(real)] = np.round(real / end.scale) + end.zero_point
        assert (
            listed(compiled.model_tflm_detect, image) == cells.above(peaks, task.threshold).tolist()
        )
        assert (tensors[0, : image.size] == image.ravel().astype(int) - 128).all()


def test_the_example_counts_a_frame_as_predict_does(belt, bundle, tmp_path):
    need("qemu-system-arm"), need("arm-none-eabi-gcc")
    label = max(belt.glob("test/labels/*"), key=lambda file: file.stat().st_size)
    settings = f"BUNDLE={bundle.path}", f"PICTURE={belt}/test/images/{label.stem}.png"
    done = call(tmp_path, "make", "-f", EXAMPLES / "count/Makefile", "run", *settings)
    assert done.returncode == 0 and ".c:" not in done.stdout, done.stdout
    frame = {"frame_format": "rgb565-le", "frame_width": 320, "frame_height": 240}
    (row,) = omniflex_edge.predict(bundle, tmp_path / "build/frame.bin", **frame).rows
    lines = [
        f"{o.label} {o.probability:.0%} at {o.left},{o.top} size {o.width}x{o.height}"
        for o in row.objects
    ]
    counts = [f"{name}: {row.counts.get(name, 0)}" for name in ("washer", "nut")]
    assert "\n".join(["self-test: passed", *lines, *counts]) in done.stdout
    assert abs(len(lines) - len(label.read_text().splitlines())) <= 1 < len(lines)


def test_predict_draws_its_boxes_on_the_upright_picture(cli, belt, bundle, tmp_path):
    label = max(belt.glob("test/labels/*"), key=lambda file: file.stat().st_size)
    exif = Image.Exif()
    exif[0x0112] = 6
    large = Image.open(belt / f"test/images/{label.stem}.png").resize((640, 360))
    large.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    done = cli("predict", bundle.path, "turned.png", "--save-boxes", "drawn.png", "--json")
    (row,) = json.loads(done.stdout)["rows"]
    assert (row["height"], row["width"], row["saved_boxes"]) == (360, 640, "drawn.png")
    best, drawn = row["objects"][0], Image.open(tmp_path / "drawn.png")
    centre = best["left"] + best["width"] / 2, best["top"] + best["height"] / 2
    real = np.loadtxt(label)[:, 1:3] * (640, 360)
    assert np.abs(real - centre).max(1).min() < 15
    assert (
        drawn.getpixel((best["left"], centre[1])) == ((255, 212, 0), (0, 229, 255))[best["class"]]
    )
    assert re.search(r"turned.png: \d \w+", cli("predict", bundle.path, "turned.png").stdout)


def test_gates_count_only_pictures_that_were_not_learnt(cli, belt, bundle, digits_bundle, tmp_path):
    passing = "--min-f1", 80, "--min-map", 70, "--min-recall", 60, "--max-count-error", 1
    assert cli("evaluate", bundle.path, belt / "test", *passing).exit_code == 0
    assert "so they cannot test it" in cli("evaluate", bundle.path, belt / "valid", *passing).stdout
    swapped = shutil.copytree(belt / "test", tmp_path / "swapped")
    (swapped / "classes.txt").write_text("nut\nwasher\n")
    done = cli("evaluate", bundle.path, swapped, "--min-precision", 50, "--min-map", 50, "--json")
    missed = " ".join(json.loads(done.stdout)["failures"])
    assert done.exit_code == 1 and "precision of nut" in missed and "mAP" in missed
    done = cli("evaluate", bundle.path, belt, "--threshold", 1, "--max-count-error", 1)
    assert done.exit_code == 1 and "Gate missed: the count error" in done.stdout
    for words, cause in [
        ((bundle.path, "digits"), "has no boxes"),
        ((bundle.path, belt, "--min-accuracy", 5), "for classifiers"),
        ((digits_bundle.path, "digits", "--min-f1", 5), "need a detector"),
    ]:
        done = cli("evaluate", *words)
        assert done.exit_code == 2 and cause in done.stderr


def test_a_detector_trains_further_with_a_new_class(belt, bundle, tmp_path):
    more = shutil.copytree(belt, tmp_path / "more")
    (more / "data.yaml").write_text("names: [washer, nut, bolt]")
    run = omniflex_edge.train(weights=bundle, dataset=more, epochs=2, runs_dir=tmp_path)
    task = omniflex_edge.Run.open(run.path).model().task
    assert task.class_names == ("washer", "nut", "bolt") and run.record.test.f1 > 50
    assert (task.threshold, task.validation_images) == (run.record.test.threshold, 12)


def test_what_cannot_work_is_said_before_any_training(belt, tmp_path):
    from omniflex_edge.cortexm import gates, targets
    from omniflex_edge.cortexm.budget import BudgetOptions
    from omniflex_edge.search import detectors
    from omniflex_edge.search.board import Board

    data = datasets.find_boxes(belt).for_training
    board = Board(targets.load("stm32f446"), BudgetOptions(), gates.Gates(max_latency_ms=3))
    found, cache = detectors.explore(data, [(24, 32), (48, 64), (96, 128)], 1, 1, "none", board)
    assert found.candidates[0].input_shape == (24, 32, 3)
    assert "too small for any model that fits" in cache.notes[0]
    with pytest.raises(InputError, match="--crop would cut"):
        omniflex_edge.train(dataset=belt, crop=True)
    with pytest.raises(InputError, match="needs a dataset with boxes"):
        omniflex_edge.train("plain", "digits", runs_dir=tmp_path)
