"""Saying where an integer export loses its precision, and what to try."""

import numpy as np

from omniflex_edge.exporters.job import Written
from omniflex_edge.graph import Floats


def explain(written: Written, expected: Floats) -> str:
    """Lines for a warning or an error about low agreement with the `expected` probabilities."""
    lines = []
    if errors := written.layer_errors():
        rises = np.diff([0, *(layer.error for layer in errors)])
        width = max(len(layer.layer) for layer in errors) + 2
        lines.append("Error against float, as a share of each activation's RMS:")
        lines += [
            f"  {layer.layer:<{width}}{layer.dtype:<7}{layer.error:6.1f}%"
            + ("  <- the largest rise" if index == rises.argmax() else "")
            for index, layer in enumerate(errors)
        ]
    if plan := written.plan:
        tries = ["--precision int16"] * (plan.activations == "int8")
        tries += ["--logits"] * (written.output.name != "logits")
        lines.append(f"Try {' or '.join([*tries, '--format c'])}.")
    second, best = np.sort(expected)[:, -2:].T
    if (close := 100 * np.mean(best - second < 0.02)) >= 2:
        lines.append(
            f"On {close:.0f}% of these images the model's own two best classes are within 0.02, "
            "where a little rounding changes the answer. More training would separate them."
        )
    return "\n".join([*lines, "--min-agreement and --warn-agreement set the limits."])
