"""From trained weights to a model in integers."""

from omniflex_edge.ccode.calibrate import Calibration
from omniflex_edge.ccode.imported import adopt
from omniflex_edge.ccode.model import QuantizedModel
from omniflex_edge.ccode.prune import prune
from omniflex_edge.datasets.base import Split
from omniflex_edge.models.weights import Weights
from omniflex_edge.support.errors import InputError


def quantize(weights: Weights, calibration: Split | None = None) -> QuantizedModel:
    """The same weights and training images always give the same integers.

    An imported int8 file brings its own, and needs no images.
    """
    if weights.quantization:
        return prune(adopt(weights, weights.quantization))
    if calibration is None or not len(calibration):
        raise InputError("quantizing needs at least one training image")
    return prune(Calibration(weights, calibration).model)
