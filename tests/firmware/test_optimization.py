"""The build fragments give the library the code that `budget` measured, and leave the rest."""

import os
import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from omniflex_edge.cortexm.emulation import with_unicorn
from omniflex_edge.cortexm.emulation.firmware import build
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.exporters.packages import layouts
from omniflex_edge.models.weights import Weights
from tests.backends.c import cases
from tests.helpers import model_of

CPU = "-mcpu=cortex-m4 -mthumb -mfloat-abi=soft"
SPEC = cases.spec_of("omnivig", (6, 5, 3), "5x3s2")
MAIN = """
#include "model.h"
#if defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#error "the library's flags reached the application"
#endif
int main(void) { return 0; }
"""
OBJECTS = """
SOURCES += main.c $(MODEL_SOURCES)
CFLAGS += $(MODEL_CFLAGS)
all: $(addprefix out-,$(notdir $(SOURCES:.c=.o)))
vpath %.c $(dir $(SOURCES))
out-%.o: %.c
\t$(CC) $(CFLAGS) -c $< -o $@
"""


def code(path):
    with path.open("rb") as stream:
        return ELFFile(stream).get_section_by_name(".text").data()


def run(folder, *command):
    environment = os.environ | {"MAKEFLAGS": ""}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    cases.need(cases.GCC), cases.need("make"), cases.need("cmake")
    model = cases.quantized(SPEC)
    return cases.write(model, tmp_path_factory.mktemp("library"))


@pytest.fixture(scope="module")
def measured(library):
    compiler = find_compiler(cases.GCC)
    return code(compiler.compile(library / "model.c", library / "measured.o", "cortex-m4"))


@pytest.mark.parametrize("kind", ["", "MinSizeRel"])
def test_cmake_from_any_folder_and_with_any_build_type(tmp_path, library, measured, kind):
    files = {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.13)\nproject(app C)\n"
        "add_subdirectory(vendor)\nadd_subdirectory(app)\n",
        "vendor/CMakeLists.txt": f'include("{library}/model.cmake")\n',
        "app/CMakeLists.txt": "add_library(app STATIC main.c)\n"
        "target_link_libraries(app PRIVATE omniflex::model)\n",
        "app/main.c": MAIN,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    settings = {"SYSTEM_NAME": "Generic", "TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY"}
    settings |= {"C_COMPILER": cases.GCC, "C_FLAGS": CPU, "BUILD_TYPE": kind}
    run(tmp_path, "cmake", "-B", "build", *(f"-DCMAKE_{k}={v}" for k, v in settings.items()))
    run(tmp_path, "cmake", "--build", "build")
    assert code(next(tmp_path.rglob("model.c.obj"))) == measured


@pytest.mark.parametrize(
    "rules",
    [
        f"CFLAGS = {CPU}\n{OBJECTS}",
        f"CFLAGS := {CPU}\n{OBJECTS}CFLAGS += -Os\n",
        f"%.o: CFLAGS += {CPU}\n{OBJECTS}",
        f"out-model.o: $(MODEL_SOURCES)\n\t$(CC) {CPU} -Os $(MODEL_CFLAGS) -c $^ -o $@\n",
    ],
    ids=["no level", "a later level", "flags by pattern", "without CFLAGS"],
)
def test_make_however_its_flags_are_set(tmp_path, library, measured, rules):
    (tmp_path / "main.c").write_text(MAIN)
    (tmp_path / "Makefile").write_text(f"include {library}/model.mk\nCC := {cases.GCC}\n{rules}")
    assert "-O2" not in run(tmp_path, "make", "--dry-run", "MODEL_OPTIMIZATION=")
    run(tmp_path, "make")
    assert code(tmp_path / "out-model.o") == measured


def test_make_with_flags_on_its_command_line(tmp_path, library, measured):
    (tmp_path / "main.c").write_text(MAIN)
    (tmp_path / "Makefile").write_text(f"include {library}/model.mk\n{OBJECTS}")
    # GCC refuses a specs file that is named twice.
    run(tmp_path, "make", f"CC={cases.GCC}", f"CFLAGS={CPU} -Os -I{library} --specs=nano.specs")
    assert code(tmp_path / "out-model.o") == measured


def test_a_package_built_for_size_is_optimized_for_speed_unless_told_not_to(tmp_path, library):
    shutil.copytree(library, tmp_path / "c")
    model = model_of(Weights.random(SPEC))
    source = tmp_path / layouts.write("arduino", tmp_path, "model", model) / "src/model.c"

    def instructions(*flags):
        compiler = find_compiler(cases.GCC)
        built = build([source], source.with_suffix(".h"), "cortex-m4", compiler, tmp_path, flags)
        return with_unicorn.run(built, bytes(6 * 5 * 3), 10**7, lambda _: None).instructions

    assert instructions("-Os") < instructions("-Os", "-DMODEL_OPTIMIZE_SIZE")
