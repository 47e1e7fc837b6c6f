"""How far each tensor of an integer file is from the float model's."""

from collections import defaultdict

import numpy as np

from omniflex_edge.backends.tflite.calibration import TfliteCalibration, activations
from omniflex_edge.graph import Floats
from omniflex_edge.runtimes.tflite import TfliteSession
from omniflex_edge.store.manifest import LayerError

_LEAST_RMS = 1e-3  # so that an activation that is all zeros has no infinite error


def layer_errors(
    calibration: TfliteCalibration, untiled: bytes, images: Floats
) -> tuple[LayerError, ...]:
    """Each named tensor of the file against the float activation of that name."""
    network = calibration.network
    session = TfliteSession(untiled, reference=True, keep_activations=True)
    noise: dict[tuple[str, str], float] = defaultdict(float)
    signal: dict[tuple[str, str], float] = defaultdict(float)
    for image in images:
        found = session.activations(image)
        for name, exact in activations(network, image).items():
            # Scores and logits saturate far below their best on purpose.
            saturates = name == network.graph.output or name.endswith("/scores")
            if name in found and name not in network.graph.inputs and not saturates:
                (dtype, values), exact = found[name], exact * calibration.gains.get(name, 1)
                noise[name, dtype] += float(np.square(values.ravel() - exact.ravel()).mean())
                signal[name, dtype] += max(float(np.square(exact).mean()), _LEAST_RMS**2)
    return tuple(
        LayerError(layer=key[0], dtype=key[1], error=round(100 * (total / signal[key]) ** 0.5, 2))
        for key, total in noise.items()
    )
