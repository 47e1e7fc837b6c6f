"""The frame converter, compiled for real, against the code that prepares training's pictures."""

import shutil
import struct
import subprocess

import numpy as np
import pytest

from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.budget import BudgetOptions
from omniflex_edge.cortexm.emulation import camera as emulated
from omniflex_edge.cortexm.emulation import firmware, with_unicorn
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.datasets import Preprocessing, frames
from omniflex_edge.firmware import camera
from omniflex_edge.support.files import write_text

WARNINGS = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# Every buffer is on the heap and has its exact size, so that the sanitizer sees one byte too far.
CONVERT = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "camera/model_camera.h"
int main(void) {
    struct { int format, width, height, stride, used; } f;
    while (fread(&f, sizeof f, 1, stdin)) {
        size_t used = (size_t)f.used, size = (size_t)((f.height - 1) * f.stride) + used;
        uint8_t *frame = malloc(size), *row = malloc(used), *image = malloc(MODEL_INPUT_BYTES);
        model_camera_t *state = memset(malloc(sizeof *state), 0xA5, sizeof *state);
        if (!fread(frame, size, 1, stdin)) return 1;
        if (model_from_frame(frame, f.format, f.width, f.height, f.stride, image)) return 2;
        fwrite(image, MODEL_INPUT_BYTES, 1, stdout);
        memset(image, 0xA5, MODEL_INPUT_BYTES);
        if (model_camera_begin(state, f.format, f.width, f.height, image)) return 3;
        for (int y = 0; y < f.height; ++y) {
            memcpy(row, frame + y * f.stride, used);
            if (model_camera_row(state, row) != f.height - 1 - y) return 4;
        }
        if (model_camera_row(state, row) != -1) return 5;
        fwrite(image, MODEL_INPUT_BYTES, 1, stdout);
        free(frame), free(row), free(image), free(state);
    }
    return 0;
}
"""
REFUSE = """
#include <cassert>
#include <climits>
#include <initializer_list>
#include "camera/pets_camera_selftest.h"
static uint8_t frame[64], image[PETS_INPUT_BYTES] = {7};
static pets_camera_t state;
int main() {
    assert(pets_camera_row(&state, frame) == -1);
    for (int bad : {INT_MIN, -1, PETS_FRAME_MAX_SIDE + 1, INT_MAX}) {
        assert(pets_from_frame(frame, bad, 2, 2, 8, image) == -1);
        assert(pets_from_frame(frame, PETS_FRAME_RGB888, bad, 2, INT_MAX, image) == -1);
        assert(pets_from_frame(frame, PETS_FRAME_RGB888, 2, bad, 8, image) == -1);
    }
    for (int stride : {INT_MIN, 0, 7})
        assert(pets_from_frame(frame, PETS_FRAME_YUYV, 3, 2, stride, image) == -1);
    assert(pets_from_frame(nullptr, PETS_FRAME_GRAY8, 2, 2, 2, image) == -1);
    assert(pets_from_frame(frame, PETS_FRAME_GRAY8, 2, 2, 2, nullptr) == -1);
    assert(pets_camera_begin(&state, PETS_FRAME_GRAY8, 2, 2, image) == 0);
    assert(pets_camera_row(&state, nullptr) == -1);
    assert(pets_camera_begin(&state, PETS_FRAME_GRAY8, 0, 2, image) == -1);
    assert(pets_camera_row(&state, frame) == -1);
    assert(image[0] == 7);
    return pets_camera_selftest(image);
}
"""


def write(folder, preprocessing, name="model", optimize="balanced"):
    """The converter, beside as much of the library's header as it uses."""
    height, width, channels = preprocessing.shape
    sizes = {"HEIGHT": height, "WIDTH": width, "CHANNELS": channels}
    sizes["BYTES"] = height * width * channels
    defines = "".join(f"#define {name.upper()}_INPUT_{k} {v}\n" for k, v in sizes.items())
    (folder / f"{name}.h").write_text(f"#include <stdint.h>\n{defines}")
    for file, text in camera.sources(name, preprocessing, None, optimize).items():
        write_text(folder / file, text)
    return [folder / f"camera/{name}_camera{part}.c" for part in ("", "_selftest")]


def run(folder, *command, given=b""):
    if not command[0].startswith("./") and not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=folder, input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def check(folder, preprocessing, sizes, formats, optimize="balanced"):
    """Both forms must give training's bytes for a frame of noise of each size and format."""
    source, _ = write(folder, preprocessing, optimize=optimize)
    (folder / "main.c").write_text(CONVERT)
    run(folder, "gcc", "-std=c99", *SANITIZERS, *WARNINGS, "main.c", source, "-o", "main")
    random, given, expected = np.random.default_rng(0), [], {}
    for width, height in sizes:
        for format in formats:
            used = frames.row_bytes(format, width)
            stride = used + int(random.integers(4))
            data = random.bytes((height - 1) * stride + used)
            number = frames.FORMATS.index(format)
            given += [struct.pack("5i", number, width, height, stride, used), data]
            image = frames.from_frame(data, format, width, height, stride, preprocessing)
            expected[format, width, height] = image
    found = np.frombuffer(run(folder, "./main", given=b"".join(given)), np.uint8)
    pairs = found.reshape(len(expected), 2, *preprocessing.shape)
    assert not [
        case for case, pair in zip(expected, pairs, strict=True) if (pair != expected[case]).any()
    ]


@pytest.mark.parametrize(
    ("shape", "crop"), [((96, 96, 3), False), ((24, 42, 1), True), ((10, 6, 3), True)]
)
def test_every_format_gives_the_training_pixels(tmp_path, shape, crop):
    sizes = [(320, 240), (176, 144), (324, 244), (120, 160), (33, 7), (1, 1), shape[1::-1]]
    check(tmp_path, Preprocessing.for_shape(shape, crop), sizes, frames.FORMATS)


@pytest.mark.parametrize("shape", [(6, 96, 1), (10, 28, 1), (1, 510, 1)])
def test_every_size_gives_the_training_pixels(tmp_path, shape):
    """Some of these put a pixel's centre exactly on the edge between two new pixels."""
    sizes = [(n, 2) for n in range(1, 700)] + [(3, n) for n in range(3, 300)]
    sizes += [(frames.MAX_FRAME_SIDE, 1)] + [(1, frames.MAX_FRAME_SIDE)] * (shape[1] < 30)
    check(tmp_path, Preprocessing.for_shape(shape), sizes, ["gray8"])


def test_short_and_long_spans_of_rgb565_give_the_training_pixels(tmp_path):
    """Short ones end at 4 pixels, and those that are summed in one word at 32."""
    sizes = [(width, height) for width in range(1, 60) for height in (3, 10, 23, 24, 25)]
    sizes += [(width, 2) for width in range(400, 490, 3)]
    preprocessing = Preprocessing.for_shape((6, 14, 3))
    check(tmp_path, preprocessing, sizes, ["rgb565-le", "rgb565-be"], "speed")


@pytest.mark.parametrize("cc", [None, "arm-none-eabi-gcc"])
def test_the_assembly_for_short_spans_equals_training_and_is_quick(cc):
    """The budget refuses an image that differs. These frames have spans of 1 to 4 pixels."""
    if cc and not shutil.which(cc):
        pytest.skip(f"{cc} is not installed")
    preprocessing, part = Preprocessing.for_shape((96, 96, 3)), [targets.load("stm32f446")]
    converter = emulated.Converter.generated("model", preprocessing, "speed")
    for frame in (
        "320x240:rgb565-le",
        "320x240:rgb565-be",
        f"160x120:rgb565-{'be' if cc else 'le'}",
    ):
        (row,) = emulated.budget(converter, emulated.Frame.parse(frame), part, BudgetOptions(), cc)
        assert row.cycles < 1_000_000


def test_cpp_calls_it_by_its_prefix_and_bad_arguments_are_refused(tmp_path):
    sources = write(tmp_path, Preprocessing.for_shape((12, 18, 3)), "pets")
    (tmp_path / "main.cc").write_text(REFUSE)
    run(tmp_path, "clang", "-std=c99", *WARNINGS, "-c", *sources)
    run(tmp_path, "g++", *WARNINGS, "main.cc", *tmp_path.glob("*.o"), "-o", "main")
    run(tmp_path, "./main")


def emulated_selftest(folder, sources, core, cc=None):
    """Its failures and the state's size, from a firmware that is linked with no libraries."""
    (folder / "app.h").write_text(
        '#include "camera/model_camera_selftest.h"\n#define APP_CLASSES 2\n'
        "#define APP_WORKSPACE_BYTES 4096\nint app_predict(const uint8_t *, void *, int32_t *);\n"
    )
    (folder / "app.c").write_text(
        '#include "app.h"\nint app_predict(const uint8_t *image, void *workspace, int32_t *out)\n'
        "{ out[0] = model_camera_selftest(workspace); out[1] = sizeof(model_camera_t); return 0; }"
    )
    sources = [folder / "app.c", *sources]
    built = firmware.build(sources, folder / "app.h", core, find_compiler(cc), folder / "build")
    assert built.static_bytes == 0
    return with_unicorn.run(built, b"\0", 10**8, lambda _: None).outputs


@pytest.mark.parametrize(
    ("core", "cc"),
    [("cortex-m0plus", None), ("cortex-m0plus", "arm-none-eabi-gcc"), ("cortex-m4", None)],
)
def test_the_selftest_passes_on_cortex_m(tmp_path, core, cc):
    if cc and not shutil.which(cc):
        pytest.skip(f"{cc} is not installed")
    preprocessing = Preprocessing.for_shape((6, 12, 3), crop=cc is None)
    sources = write(tmp_path, preprocessing, optimize="balanced" if cc else "speed")
    assert emulated_selftest(tmp_path, sources, core, cc) == [0, camera.state_bytes(preprocessing)]


def test_the_selftest_notices_a_wrong_converter(tmp_path):
    sources = write(tmp_path, Preprocessing.for_shape((6, 12, 3)))
    sources[0].write_text(sources[0].read_text().replace("+ (tops >> 25)", ""))
    (tmp_path / "main.c").write_text(
        '#include "camera/model_camera_selftest.h"\nstatic uint8_t image[MODEL_INPUT_BYTES];\n'
        "int main(void) { return model_camera_selftest(image) != 4; }\n"
    )
    run(tmp_path, "gcc", "main.c", *sources, "-o", "main")
    run(tmp_path, "./main")


def test_a_model_that_takes_no_pictures_gets_no_converter():
    assert camera.sources("model", Preprocessing.for_shape((8, 8, 2))) == {}
