import pytest

from omniflex_edge.support.errors import InputError
from omniflex_edge.tflite import c_array, read
from tests.tflite.sketch import random_cnn

MODEL = random_cnn(1).content()


def numbers(spell="0x{:02x}".format, content=MODEL):
    rows = [", ".join(map(spell, content[at : at + 12])) for at in range(0, len(content), 12)]
    return "  " + ",\n  ".join(rows)


XXD = (
    f"unsigned char m_tflite[] = {{\n{numbers()}\n}};\nunsigned int m_tflite_len = {len(MODEL)};\n"
)
ARDUINO = f"""/* Copyright © a {{name}}, 0x00 */
#include "model.h"  // see https://example.com/
namespace m {{
const char *labels[] = {{"a", "b"}};
const int shape[] = {{1, 2, 3}};
alignas(8) const unsigned char g_model[] PROGMEM = {{ // {len(MODEL)} bytes
{numbers("0X{:02X}u".format)},
}};
}}
"""
EDGE_IMPULSE = f"""#ifndef _EI_CLASSIFIER_TFLITE_LEARN_5_H_
#define EI_CLASSIFIER_TFLITE_LEARN_5_ARENA_SIZE 3000
const size_t tflite_learn_5_arena_size = 3000;
MODEL_SECTION(EI_MODEL_SECTION) const unsigned char tflite_learn_5[] ALIGN(16) = {{
{numbers(hex)}
}};
#endif
"""


@pytest.mark.parametrize(
    "source",
    [
        XXD.encode(),
        XXD.replace("\n", "\r\n").encode("utf-16"),
        numbers().encode("utf-8-sig"),
        ARDUINO.encode("cp1252"),
        EDGE_IMPULSE.encode(),
        f"signed char m[{len(MODEL)}] = {{{numbers(lambda b: str(b - b // 128 * 256))}}};".encode(),
        f"char m[] = {{{numbers('(char) 0{:o}'.format)}}};".encode(),
    ],
    ids=["xxd", "PowerShell", "bare", "Arduino", "Edge Impulse", "signed", "octal"],
)
def test_every_form_gives_the_same_bytes(source):
    assert c_array.model_bytes(source, "m.h") == MODEL


def test_a_source_file_is_loaded_by_its_suffix(tmp_path):
    (tmp_path / "MODEL.CC").write_text(XXD)
    assert read.load(tmp_path / "MODEL.CC").file_bytes == len(MODEL)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (XXD[: len(XXD) // 2], "cut short"),
        (XXD + ARDUINO, "holds 2 models"),
        (XXD.replace("\n};", ", 256};"), f"item {len(MODEL):,} of the array, '256', is no byte"),
        (XXD.replace("\n};", " 0x01};"), "is no byte"),
        (f"#if 0\n/*{XXD}*/", "holds no .tflite model"),
        ("extern const unsigned char g_model[];", "only declares"),
        ('INCBIN(incbin_m, "tflite-model/m.tflite");', "includes tflite-model/m.tflite"),
        ("uint8_t arena[EI_MAX_SCRATCH_BUFFER_COUNT]; int8_t data0[] = {1, 2};", "EON Compiler"),
    ],
    ids=range(8),
)
def test_faults_are_named(source, message):
    with pytest.raises(InputError, match=message):
        c_array.model_bytes(source.encode(), "m.h")
