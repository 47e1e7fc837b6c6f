"""The header's integer confidence, compiled, against the softmax."""

import shutil
import subprocess

import numpy as np
import pytest

from omniflex_edge.backends.c.text import templates
from omniflex_edge.tasks.classify.calibration import ScoreCalibration
from omniflex_edge.tasks.classify.confidence import template_values

WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-pedantic", "-Werror"]
DECIDE = """
#include <stdio.h>
#include "doubt.h"
int main(void) {
    int32_t logits[EYE_CLASSES];
    while (fread(logits, sizeof logits, 1, stdin)) {
        int confidence = eye_confidence(logits, eye_decide(logits, 0));
        printf("%d %d\\n", confidence, eye_decide(logits, EYE_THRESHOLD_PERCENT));
    }
}
"""


def run(folder, *command, given=b""):
    if not command[0].startswith("./") and not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=folder, input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def write_header(folder, classes, scale):
    template = templates("omniflex_edge.tasks.classify").get_template("doubt.h.j2")
    text = template.render(
        name="eye", NAME="EYE", **template_values(scale, ScoreCalibration(threshold=0.57))
    )
    (folder / "doubt.h").write_text(f"#include <stdint.h>\n#define EYE_CLASSES {classes}\n{text}")


@pytest.mark.parametrize(
    ("classes", "scale"), [(2, 1e-10), (2, 3e-4), (10, 0.17), (10, 2e-7), (3, 40.0), (1000, 1e-3)]
)
def test_the_confidence_is_the_softmax_to_a_tenth_of_a_point(tmp_path, classes, scale):
    write_header(tmp_path, classes, scale)
    (tmp_path / "main.c").write_text(DECIDE)
    checks = ["-fsanitize=undefined", "-fno-sanitize-recover=all"]
    run(tmp_path, "gcc", "-std=c99", *WARNINGS, *checks, "main.c", "-o", "main")
    rng = np.random.default_rng(classes)
    real = rng.standard_normal((1500, classes)) * rng.uniform(0, 8, (1500, 1))
    logits = np.clip(real / min(scale, 1), -(2**31), 2**31 - 1).astype(np.int32)
    logits[0], logits[1], logits[1, -1] = 7, -(2**31), 2**31 - 1
    output = run(tmp_path, "./main", given=logits.tobytes())
    confidence, decided = np.array(output.split(), int).reshape(-1, 2).T
    exact = 100 / np.exp((logits - logits.max(1, keepdims=True).astype(float)) * scale).sum(1)
    assert np.all((np.floor(exact - 0.1) <= confidence) & (confidence <= exact + 0.1))
    assert decided.tolist() == np.where(confidence >= 57, logits.argmax(1), -1).tolist()
    assert 0 < np.mean(decided == -1) < 1


@pytest.mark.parametrize("level", ["-O0", "-Os"])
def test_it_takes_no_flash_unless_called_and_then_needs_no_library(tmp_path, level):
    write_header(tmp_path, 10, 1e-3)

    def flash(call):
        source = f'#include "doubt.h"\nint f(const int32_t *logits) {{ return {call}; }}\n'
        (tmp_path / "f.cc").write_text(source)
        flags = ["-mcpu=cortex-m0plus", "-ffreestanding", "-fno-exceptions", level, *WARNINGS]
        run(tmp_path, "arm-none-eabi-gcc", *flags, "-c", "f.cc")
        assert run(tmp_path, "arm-none-eabi-nm", "--undefined-only", "f.o") == ""
        return int(run(tmp_path, "arm-none-eabi-size", "f.o").splitlines()[1].split()[3])

    used, unused = flash("eye_decide(logits, 50)"), flash("*logits")
    (tmp_path / "doubt.h").write_text("#include <stdint.h>\n")
    assert unused == flash("*logits") < used < 500
