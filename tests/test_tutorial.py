"""Runs the commands of docs/tutorial.md as they stand."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from omniflex_edge.search.results import FitReport

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(
    not all(map(shutil.which, ("arm-none-eabi-gcc", "qemu-system-arm"))),
    reason="needs arm-none-eabi-gcc and qemu-system-arm",
)
def test_the_tutorial_goes_from_pictures_to_firmware_that_reads_one(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    script = "".join(text for language, text in blocks if language == "sh")
    shutil.copytree(ROOT / "export/examples/common", tmp_path / "export/examples/common")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-euc", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    _, firmware_output = blocks[-1]
    assert "label: seven" in firmware_output
    lines = [line.rstrip() for line in done.stdout.splitlines()]
    assert "\n".join(lines).endswith(firmware_output.rstrip())
    for name in ("four", "seven"):
        assert re.search(rf"^new/{name}\.png +\d +{name} ", done.stdout, re.MULTILINE)
    report = FitReport.load(tmp_path / "build/tutorial/fit/fit.json")
    assert report.dataset.kind == "folder" and report.winner.test.accuracy > 93
    assert f"Attention {report.attention.verdict} at this budget" in done.stdout
