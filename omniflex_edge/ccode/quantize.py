"""From trained weights to a model in integers."""

from omniflex_edge.ccode.calibrate import Rounding
from omniflex_edge.ccode.imported import adopt
from omniflex_edge.ccode.model import QuantizedModel
from omniflex_edge.ccode.prune import prune
from omniflex_edge.datasets.base import Split
from omniflex_edge.models.weights import Weights
from omniflex_edge.quantize.calibration import Calibration, calibrate_on_pictures, sample_count


def quantize(weights: Weights, calibration: Split | Calibration | None = None) -> QuantizedModel:
    """The same weights and training images always give the same integers.

    An imported int8 file brings its own, and needs no images.
    """
    if weights.quantization:
        return prune(adopt(weights, weights.quantization))
    if isinstance(calibration, Split):
        images = calibration[: sample_count(weights.folded.graph)].floats()
        calibration = calibrate_on_pictures(weights.folded, images)
    assert calibration
    return prune(Rounding(weights.spec, calibration).model)
