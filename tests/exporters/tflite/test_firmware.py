"""What can be checked of `tflm/` without TFLite Micro's sources."""

import ctypes
import dataclasses
import datetime
import re
import shutil
import subprocess

import numpy as np
import pytest

from omniflex_edge.exporters.job import ExportJob, ExportOptions
from omniflex_edge.exporters.tflite import writer
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.stem import parse_stem
from omniflex_edge.models.weights import Weights
from omniflex_edge.runtimes.tflm import TflmSession
from omniflex_edge.tflite import read
from tests.helpers import model_of

LABELS = ("*/ #error", '"\\', "a\nb", "??/", "%s%n", "猫", "{{ name }}", "\x017", "//", "")
STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")
# Stands in for the interpreter: the golden answers, one of them moved by `offset`.
ECHO = """
#include "left_tflm.h"
int offset;
int left_tflm_predict(const uint8_t *image, int8_t *out) {
    const int index = (int)(image - left_tflm_golden_images) / LEFT_TFLM_INPUT_BYTES;
    const int8_t *golden = left_tflm_golden_outputs + index * LEFT_TFLM_CLASSES;
    for (int i = 0; i < LEFT_TFLM_CLASSES; ++i) out[i] = golden[i];
    if (index == 1) out[9] = (int8_t)(golden[9] + (golden[9] < 0 ? offset : -offset));
    return offset < 0 ? -1 : 0;
}
"""


def run(*command, **options):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def export(digits, folder, **options):
    spec = ModelSpec.create(
        model="hybrid", input_shape=(8, 8, 1), classes=10, stem=parse_stem("8x3s1")
    )
    folder.mkdir(exist_ok=True)
    job = ExportJob.create(
        model_of(Weights.random(spec), dataclasses.replace(digits, class_names=LABELS)),
        digits,
        ExportOptions(**options),
        folder,
    )
    writer.write(dataclasses.replace(job, calibration=job.calibration[:32]))
    return folder / "tflm"


def defines(folder):
    (header,) = folder.glob("*_tflm.h")
    pairs = re.findall(r"#define \w+?_TFLM_(\w+) \(?(-?[\d.e+-]+)", header.read_text())
    return {name: float(value) if "." in value else int(value) for name, value in pairs}


@pytest.fixture(
    scope="module",
    params=[{"precision": "int8"}, {"precision": "int16", "max_arena": 50_000}],
    ids=["int8", "tiled int16"],
)
def options(request):
    return request.param | {"name": "left"}


@pytest.fixture(scope="module")
def folder(digits, options, tmp_path_factory):
    return export(digits, tmp_path_factory.mktemp("bundle"), **options)


@pytest.fixture(scope="module")
def library(folder):
    """The data and the self-test, compiled for this machine and called from C."""
    build = folder.parent
    (build / "echo.c").write_text(ECHO)
    run("gcc", "-std=c99", *STRICT, "-fPIC", f"-I{folder}", "-c", "echo.c", cwd=build)
    sources = [folder / "left_tflm_data.cc", folder / "left_tflm_golden.cc"]
    run("g++", "-std=c++17", *STRICT, "-fPIC", "-shared", *sources, "echo.o", "-ol.so", cwd=build)
    return ctypes.CDLL(str(build / "l.so"))


def array(library, name, kind, length):
    return (kind * length).in_dll(library, f"left_tflm_{name}")


def test_the_array_is_the_file_and_is_aligned(folder, library):
    data = array(library, "data", ctypes.c_uint8, defines(folder)["DATA_BYTES"])
    assert bytes(data) == (folder.parent / "model.tflite").read_bytes()
    assert ctypes.addressof(data) % 16 == 0


def test_class_names_stay_text(library):
    names = array(library, "class_names", ctypes.c_char_p, len(LABELS))
    assert tuple(name.decode() for name in names) == LABELS


def test_golden_vectors_pass_on_tflite_micro_in_the_headers_arena(folder, library):
    pytest.importorskip("tflite_micro")
    header = defines(folder)
    count = header["GOLDEN_COUNT"]
    pixels = np.array(array(library, "golden_images", ctypes.c_uint8, count * 64))
    golden = np.array(array(library, "golden_outputs", ctypes.c_int8, count * 10))
    session = TflmSession(folder.parent / "model.tflite", header["ARENA_BYTES"])
    found = session.predict(pixels.reshape(count, 8, 8, 1) * np.float32(header["INPUT_SCALE"]))
    steps = found.ravel() / header["OUTPUT_SCALE"] + header["OUTPUT_ZERO_POINT"]
    assert np.abs(steps - golden).max() <= header["GOLDEN_TOLERANCE"] < np.ptp(golden.astype(int))


def test_the_self_test_fails_just_past_its_tolerance(folder, library):
    header, offset = defines(folder), ctypes.c_int.in_dll(library, "offset")
    tolerance = header["GOLDEN_TOLERANCE"]
    for offset.value, failures in (
        (tolerance, 0),
        (tolerance + 1, 1),
        (-1, header["GOLDEN_COUNT"]),
    ):
        assert library.left_tflm_self_test() == failures


def test_init_accepts_the_headers_arena_everywhere(folder):
    least = re.findall(r"kLeastArena = (\d+)", (folder / "left_tflm.cc").read_text())
    assert len(least) == 4
    assert max(map(int, least)) == defines(folder)["ARENA_BYTES"]


def test_the_resolver_holds_exactly_the_operators_used(folder, options):
    source = (folder / "left_tflm_ops.h").read_text()
    used = {op.name for op in read.load(folder.parent / "model.tflite").operators}
    added = re.findall(r"resolver\.Add(\w+)\(", source)
    assert sorted(name.upper() for name in added) == sorted(n.replace("_", "") for n in used)
    assert f"MicroMutableOpResolver<{len(used)}>" in source
    assert ("SLICE" in used) == ("max_arena" in options)


def test_the_same_weights_give_the_same_bytes(digits, options, folder, tmp_path):
    again = export(digits, tmp_path / "else where", **options)
    files = {path.name: path.read_text() for path in folder.iterdir()}
    assert {path.name: path.read_text() for path in again.iterdir()} == files
    assert not any(str(datetime.date.today()) in text for text in files.values())


@pytest.fixture(scope="module")
def pair(digits, tmp_path_factory):
    root = tmp_path_factory.mktemp("firmware")
    for name in ("left", "right"):
        export(digits, root / name, name=name, precision="int8")
    return root


def test_two_models_share_no_symbol_or_macro(pair):
    def names(name):
        folder = pair / name / "tflm"
        code = "".join(path.read_text() for path in folder.glob("*_tflm*.h"))
        sources = [folder / f"{name}_tflm_{part}.cc" for part in ("data", "golden")]
        run("g++", "-r", "-nostdlib", *sources, "-o", pair / "both.o")
        symbols = run("nm", "-gj", "--defined-only", pair / "both.o").split()
        return {*symbols, *re.findall(r"(?:#define|\nnamespace|\nint) (\w+)", code)}

    left, right = names("left"), names("right")
    assert {"left_tflm_data", "left_tflm_init", "LEFT_TFLM_OPS_H"} <= left
    assert not left & right


def test_the_make_fragment_finds_its_files(pair):
    (pair / "Makefile").write_text(
        "include left/tflm/left_tflm.mk right/tflm/right_tflm.mk\n"
        "all: $(LEFT_TFLM_SOURCES) $(RIGHT_TFLM_SOURCES)\n\t@echo $(LEFT_TFLM_INCLUDES) $^\n"
    )
    include, *sources = run("make", "-s", "--no-print-directory", cwd=pair).split()
    assert include == "-Ileft/tflm/"
    assert {pair / source for source in sources} == set(pair.glob("*/tflm/*.cc"))


def test_the_cmake_fragment_finds_its_files_and_can_be_included_twice(pair):
    (pair / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(firmware NONE)\n"
        + "include(left/tflm/left_tflm.cmake)\n" * 2
        + "get_target_property(sources left_tflm INTERFACE_SOURCES)\n"
        + 'file(WRITE sources.txt "${sources}")\n'
    )
    run("cmake", "-S", pair, "-B", pair / "build")
    sources = (pair / "sources.txt").read_text().split(";")
    assert sorted(sources) == sorted(map(str, pair.glob("left/tflm/*.cc")))
