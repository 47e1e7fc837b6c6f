"""Finding where an integer model loses its precision, and saying what to try."""

from collections import defaultdict

import numpy as np

from omniflex_edge.models import fold
from omniflex_edge.models.weights import Floats
from omniflex_edge.runtimes.tflite import TfliteSession
from omniflex_edge.store.manifest import LayerError, TflitePlan


def layer_errors(model: fold.FoldedModel, untiled: bytes, images: Floats) -> tuple[LayerError, ...]:
    """Each named tensor of the file against the float activation of that name."""
    session = TfliteSession(untiled, reference=True, keep_activations=True)
    noise: dict[tuple[str, str], float] = defaultdict(float)
    signal: dict[tuple[str, str], float] = defaultdict(lambda: 1e-30)
    for image in images:
        found = session.activations(image)
        for name, exact in fold.trace(model, image).items():
            # Scores and logits saturate far below their best on purpose; softmax shows the effect.
            if name in found and name not in ("scores", "logits"):
                dtype, values = found[name]
                noise[name, dtype] += float(np.square(values.ravel() - exact.ravel()).sum())
                signal[name, dtype] += float(np.square(exact).sum())
    return tuple(
        LayerError(layer=key[0], dtype=key[1], error=round(100 * (total / signal[key]) ** 0.5, 2))
        for key, total in noise.items()
    )


def explain(plan: TflitePlan | None, float_probabilities: Floats) -> str:
    """Lines for a warning or an error about low agreement. The C export has no `plan`."""
    lines = []
    if plan:
        errors = plan.layer_errors
        rises = np.diff([0, *(layer.error for layer in errors[:-1])])
        lines.append("Error against float, as a share of each activation's RMS:")
        lines += [
            f"  {layer.layer:<14}{layer.dtype:<7}{layer.error:6.1f}%"
            + ("  <- the largest rise" if index == rises.argmax() else "")
            for index, layer in enumerate(errors)
        ]
        widen = "--precision int16, " if plan.activations == "int8" else ""
        lines.append(f"Try {widen}--format c, or a strided --stem, which gives fewer tokens.")
    second, best = np.sort(float_probabilities)[:, -2:].T
    if (close := 100 * np.mean(best - second < 0.02)) >= 2:
        lines.append(
            f"On {close:.0f}% of these images the float model's two best classes are within 0.02, "
            "where any rounding changes the answer. More --epochs would separate them."
        )
    return "\n".join([*lines, "--min-agreement and --warn-agreement set the limits."])
