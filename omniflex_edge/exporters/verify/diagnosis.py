"""Saying where an integer export loses its precision, and what to try."""

from collections.abc import Sequence

import numpy as np

from omniflex_edge.exporters.job import Written
from omniflex_edge.graph import Floats
from omniflex_edge.store.manifest import LayerError, largest_rise


def explain(written: Written, expected: Floats) -> str:
    """Lines for a warning or an error about low agreement with the `expected` probabilities."""
    lines = layer_lines(written.layer_errors())
    if plan := written.plan:
        tries = ["--precision int16"] * (plan.activations == "int8")
        tries += ["--logits"] * (written.outputs[0].name != "logits")
        lines.append(f"Try {' or '.join([*tries, '--format c'])}.")
    second, best = np.sort(expected)[:, -2:].T
    if (close := 100 * np.mean(best - second < 0.02)) >= 2:
        lines.append(
            f"On {close:.0f}% of these images the model's own two best classes are within 0.02, "
            "where a little rounding changes the answer. More training would separate them."
        )
    return "\n".join([*lines, "--min-agreement and --warn-agreement set the limits."])


def layer_lines(errors: Sequence[LayerError]) -> list[str]:
    width = max((len(layer.layer) for layer in errors), default=0) + 2
    return ["Each layer's error, as a share of its RMS:"] * bool(errors) + [
        f"  {layer.layer:<{width}}{layer.dtype:<7}{layer.error:6.1f}%"
        + "  <- the largest rise" * (layer is largest_rise(errors))
        for layer in errors
    ]
