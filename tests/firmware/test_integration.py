"""The library as a firmware engineer builds it."""

import subprocess

import numpy as np
import pytest
from unicorn import arm_const as arm

from omniflex_edge.backends.c.lowering import Lowering
from omniflex_edge.cortexm.emulation import measurement, with_unicorn
from omniflex_edge.support.errors import InputError
from tests.backends.c import cases
from tests.graph.random_graphs import VARIANTS, random_network

# Every buffer is on the heap and has its exact size, so that the sanitizer sees one byte too far.
CLASSIFY = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
int main(void) {
    uint8_t *image = malloc(MODEL_INPUT_BYTES);
    int32_t *logits = malloc(4 * MODEL_CLASSES);
    void *workspace = malloc(MODEL_WORKSPACE_BYTES);
    while (fread(image, MODEL_INPUT_BYTES, 1, stdin)) {
        model_predict(image, workspace, logits);
        fwrite(logits, 4, MODEL_CLASSES, stdout);
    }
    free(image), free(logits), free(workspace);
}
"""
SELFTEST = """
#include "model_selftest.h"
static int32_t workspace[MODEL_WORKSPACE_BYTES / 4] __attribute__((aligned(16)));
int main(void) { return model_selftest(workspace, 0, 0); }
"""


def run(folder, *command, given=b""):
    done = subprocess.run(command, cwd=folder, input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def emulate_program(folder, core, body, *sources):
    """The two words that `body` leaves in `out`, given a workspace of 64 KiB."""
    (folder / "app.h").write_text(
        "#include <stdint.h>\n#define APP_WORKSPACE_BYTES 65536\n#define APP_CLASSES 2\n"
        "int app_predict(const uint8_t *image, void *workspace, int32_t *out);\n"
    )
    includes = "".join(f'#include "{source[:-1]}h"\n' for source in sources)
    (folder / "app.c").write_text(
        f'#include "app.h"\n{includes}'
        "uint32_t by_sevens(void) { static uint32_t n; return (n += 7) - 10; }\n"
        "int app_predict(const uint8_t *image, void *workspace, int32_t *out)\n"
        f"{{ (void)image, (void)workspace; {body} return 0; }}\n"
    )
    built = cases.firmware(folder, core, sources=("app.c", *sources), header="app.h")
    return (
        built,
        lambda: measurement.emulate(built, b"\0", Lowering(cases.SMALL.folded_graph).graph).outputs,
    )


@pytest.mark.parametrize("seed", [*range(8, 12), *VARIANTS])
def test_the_host_build_is_clean_under_sanitizers(tmp_path, seed):
    cases.need("gcc")
    network = random_network(seed)
    model = cases.calibrated(network, cases.noise(network, 4, brightest=20))
    (cases.write(model, tmp_path) / "main.c").write_text(CLASSIFY)
    flags = ["-std=c99", "-pedantic", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    run(tmp_path, "gcc", *flags, *cases.WARNINGS, "main.c", "model.c", "-o", "main")
    images = measurement.extreme_images(model.graph)
    found = np.frombuffer(run(tmp_path, "./main", given=images.tobytes()), np.int32)
    assert found.tolist() == model.run(images).ravel().tolist()


def test_cpp_calls_it_and_class_names_stay_text(tmp_path, small):
    cases.need("g++")
    names = ['"); system("x"); /* \\', "*/ ??/\n#error %n", "größe 猫\x017"]
    cases.write(small, tmp_path, class_names=names)
    (tmp_path / "main.cc").write_text(
        '#include <cstdio>\n#include "selftest/model_selftest.h"\n'
        "alignas(16) static char workspace[MODEL_WORKSPACE_BYTES];\n"
        "static const char *const names[] = MODEL_CLASS_NAMES;\n"
        'int main() { for (auto name : names) std::printf("%s|", name);\n'
        "    return model_selftest(workspace, nullptr, nullptr); }\n"
    )
    run(tmp_path, "gcc", "-std=c99", *cases.WARNINGS, "-c", "model.c", "selftest/model_selftest.c")
    objects = ["model.o", "model_selftest.o"]
    run(tmp_path, "g++", "-std=c++11", *cases.WARNINGS, "main.cc", *objects, "-o", "main")
    assert run(tmp_path, "./main").decode() == "|".join([*names, ""])


@pytest.mark.parametrize("name", ["", "2fast", "my-model", "../up", "a b", "é", "x" * 41, "a\n"])
def test_a_name_must_suit_c(tmp_path, small, name):
    with pytest.raises(InputError, match="C identifier"):
        cases.write(small, tmp_path, name)
    assert not any(tmp_path.iterdir())


def test_the_make_fragment(tmp_path, small):
    cases.need("make")
    cases.write(small, tmp_path / "vendor" / "c")
    (tmp_path / "main.c").write_text(SELFTEST)
    (tmp_path / "Makefile").write_text(
        "include vendor/c/model.mk\nmain: main.c $(MODEL_SOURCES) $(MODEL_SELFTEST_SOURCES)\n"
        "\t$(CC) $(MODEL_CFLAGS) $^ -o $@\n"
    )
    run(tmp_path, "make")
    assert run(tmp_path, "./main") == b""


def test_the_cmake_fragment(tmp_path, small):
    cases.need("cmake")
    cases.write(small, tmp_path / "my models")
    (tmp_path / "main.c").write_text(SELFTEST)
    (tmp_path / "CMakeLists.txt").write_text(
        'cmake_minimum_required(VERSION 3.13)\nproject(app C)\ninclude("my models/model.cmake")\n'
        "add_executable(main main.c)\n"
        "target_link_libraries(main PRIVATE omniflex::model_selftest)\n"
    )
    run(tmp_path, "cmake", "-B", "build")
    run(tmp_path, "cmake", "--build", "build")
    assert run(tmp_path, "build/main") == b""


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
def test_the_self_test_passes_and_times_across_a_wrap(tmp_path, small, core):
    body = "out[0] = model_selftest(workspace, by_sevens, (uint32_t *)out + 1);"
    cases.write(small, tmp_path)
    _, results = emulate_program(tmp_path, core, body, "model.c", "selftest/model_selftest.c")
    assert results() == [0, 7]


def test_two_libraries_share_a_firmware_and_a_damaged_one_fails_its_self_test(tmp_path, small):
    cases.write(small, tmp_path, "eyes")
    cases.write(cases.quantized(cases.spec_of("omnivig", (6, 5, 3), "5x3s2")), tmp_path, "ears")
    source = tmp_path / "ears.c"
    source.write_text(source.read_text().replace("#define HEAD_SHIFT 10", "#define HEAD_SHIFT 9"))
    body = "out[0] = eyes_selftest(workspace, 0, 0), out[1] = ears_selftest(workspace, 0, 0);"
    sources = ["eyes.c", "ears.c", "selftest/eyes_selftest.c", "selftest/ears_selftest.c"]
    _, results = emulate_program(tmp_path, "cortex-m4", body, *sources)
    assert results() == [0, 2]


def test_the_dwt_timer_starts_the_cycle_counter_and_reads_it(tmp_path, small):
    sources = ["model.c", "selftest/model_selftest.c"]
    built, _ = emulate_program(cases.write(small, tmp_path), "cortex-m4", "(void)out;", *sources)
    engine, stop = with_unicorn.load(built, b"\0"), built.symbols["reset"].address
    engine.mem_map(0xE0000000, 0x10000)
    engine.mem_write(0xE0001004, (12345).to_bytes(4, "little"))
    engine.reg_write(arm.UC_ARM_REG_SP, sum(built.symbols["stack"]))
    engine.reg_write(arm.UC_ARM_REG_LR, stop | 1)
    engine.emu_start(built.symbols["model_dwt_cycles"].address | 1, stop)
    assert engine.reg_read(arm.UC_ARM_REG_R0) == 12345
    assert engine.mem_read(0xE000EDFC, 4) == (1 << 24).to_bytes(4, "little")
    assert engine.mem_read(0xE0001000, 1) == b"\1"
