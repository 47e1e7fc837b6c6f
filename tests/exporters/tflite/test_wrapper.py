"""The TFLite Micro wrapper treats every kind of input and output as `predict` does."""

import ctypes
import subprocess

import numpy as np
import pytest

from omniflex_edge.backends.c.text import templates
from omniflex_edge.backends.tflite.operators import PROBABILITIES
from omniflex_edge.runtimes.signature import SIGMOID_MARGIN, ClassifierSignature, TensorDetails

# Stands in for TFLite Micro: its two tensors are arrays that the test can reach.
INTERPRETER = """
#include <cstddef>
#include <cstdint>
extern "C" { alignas(4) uint8_t tensors[2][64]; }
enum { kTfLiteOk };
struct Tensor { union { void *raw; int8_t *int8; uint8_t *uint8; int16_t *i16; float *f; } data; };
namespace m { struct Resolver {}; inline int AddOperators(Resolver &) { return 0; } }
namespace tflite {
inline int GetModel(const void *) { return 0; }
struct MicroInterpreter {
  MicroInterpreter(int, m::Resolver &, uint8_t *, size_t) {}
  Tensor in{{tensors[0]}}, out{{tensors[1]}};
  int AllocateTensors() { return 0; }
  int Invoke() { return 0; }
  Tensor *input(int) { return &in; }
  Tensor *output(int) { return &out; }
};
}
"""
HEADER = """
#include <cstddef>
#include <cstdint>
enum { M_INPUT_BYTES = 4, M_INPUT_ZERO_POINT = -128, M_CLASSES = %d };
static const uint8_t m_data[1] = {};
extern "C" int m_init(void *, size_t);
extern "C" int m_predict(const uint8_t *, int8_t *);
"""
INPUTS = {"int8": (1.0, -128.0), "uint8": (1.0, 0.0), "float32": (2 / 255, -1.0)}


@pytest.mark.parametrize(
    ("source", "dtype", "meaning", "scale", "zero_point", "stored"),
    [
        ("int8", "int8", "probabilities", 1 / 256, -128, [-100, 90, -118]),
        ("int8", "int16", "logits", 1e-4, 0, [9000, 9001, -3000]),
        ("uint8", "uint8", "probabilities", 1 / 256, 0, [200, 50, 6]),
        ("float32", "float32", "probabilities", 1.0, 0, [0.0, 0.0, 1.0]),
        ("int8", "int8", "sigmoids", 1 / 256, -128, [60]),
        ("float32", "int8", "logits", 0.05, 9, [-20]),
    ],
)
def test_the_wrapper(tmp_path, source, dtype, meaning, scale, zero_point, stored):
    stored = np.array(stored, dtype)
    output = TensorDetails(1, dtype, stored.shape, scale, zero_point)
    ends = ClassifierSignature(
        TensorDetails(0, source, (4,), 1.0, 0), *INPUTS[source], output, meaning
    )
    expected = ends.probabilities(stored)[0]
    least = dict.fromkeys(("host", "cortex-m55", "cortex-m4", "cortex-m0plus"), 1)
    template = templates("omniflex_edge.exporters.tflite").get_template("model.cc.j2")
    fields = {"name": "m", "NAME": "M", "least": least, "sigmoid_margin": SIGMOID_MARGIN}
    (tmp_path / "m.cc").write_text(template.render(fields, ends=ends, task={"kind": "classify"}))
    (tmp_path / "m.h").write_text(HEADER % len(expected))
    (tmp_path / "m_ops.h").write_text(INTERPRETER)
    (tmp_path / "tensorflow/lite/micro").mkdir(parents=True)
    (tmp_path / "tensorflow/lite/micro/micro_interpreter.h").touch()
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-fPIC", "-shared"]
    subprocess.run(["g++", *flags, "m.cc", "-om.so"], cwd=tmp_path, check=True)

    library = ctypes.CDLL(str(tmp_path / "m.so"))
    tensors = np.ctypeslib.as_array((ctypes.c_uint8 * 128).in_dll(library, "tensors"))
    tensors[64:].view(dtype)[: len(stored)] = stored
    image, found = np.array([0, 1, 128, 255], np.uint8), np.zeros(len(expected), np.int8)
    assert library.m_init(ctypes.create_string_buffer(64), ctypes.c_size_t(64)) == 0
    assert library.m_predict(image.ctypes, found.ctypes) == expected.argmax()
    np.testing.assert_allclose(tensors.view(source)[:4], ends.feed(image / 255), atol=1e-6)
    np.testing.assert_array_equal(found, PROBABILITIES.round(expected))
