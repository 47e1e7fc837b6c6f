"""`c/runner/`: the board's end of the serial link."""

from pathlib import Path

from omniflex_edge.backends.c.text import templates
from omniflex_edge.firmware.library import WEIGHTS_ID_DIGITS
from omniflex_edge.support.files import write_text
from omniflex_edge.tasks.base import Call

PROTOCOL = 1
_TEMPLATES = templates(__package__)


def write(folder: Path, name: str, weights_digest: str, call: Call) -> None:
    """Add the runner to a library. The digest serves for one whose header has no id."""
    values = {
        "name": name,
        "NAME": name.upper(),
        "call": call.named(name),
        "protocol": PROTOCOL,
        "weights_id": weights_digest[:WEIGHTS_ID_DIGITS],
    }
    for file in ("runner.c", "runner.h", "staged.c"):
        text = _TEMPLATES.get_template(f"{file}.j2").render(values)
        write_text(folder / f"runner/{name}_{file}", text)
