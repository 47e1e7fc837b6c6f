"""The constants with which the header turns logits into a confidence, in integers."""

import math

from omniflex_edge.tasks.classify.calibration import ScoreCalibration

_HALVINGS = 19
"""A class this many powers of two below the best adds nothing to the header's sum."""


def template_values(logit_scale: float, doubt: ScoreCalibration) -> dict[str, object]:
    """What `doubt.h.j2` needs besides the library's name.

    A logit's distance below the best, shifted and multiplied, is that distance in powers of two
    with 26 fraction bits. The shift leaves 15 bits, so the product stays within 32.
    """
    per_step = logit_scale / math.log(2)
    farthest = min(int(_HALVINGS / per_step), 2**32 - 1)
    shift = max(farthest.bit_length() - 15, 0)
    return {
        "doubt": doubt,
        "threshold_percent": round(100 * doubt.threshold),
        "farthest_gap": farthest >> shift,
        "gap_shift": shift,
        "gap_multiplier": round(min(per_step * 2**shift, _HALVINGS) * 2**26),
    }
