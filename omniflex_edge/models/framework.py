"""The models in TensorFlow. The rest of the package takes `tf` and `keras` from here."""

import logging
import os

from omniflex_edge.support import native
from omniflex_edge.support.errors import UnavailableError
from omniflex_edge.support.progress import log

native.configure()
os.environ["KERAS_BACKEND"] = "tensorflow"
try:
    with native.hushed():
        import keras
        import tensorflow as tf

        tf.config.list_physical_devices()
except ImportError as error:
    raise UnavailableError(
        f"this step needs TensorFlow, which did not load ({error}): pip install tensorflow tf2onnx"
    ) from error

if not log.isEnabledFor(logging.DEBUG):
    for name in ("tensorflow", "absl", "tf2onnx"):
        logging.getLogger(name).setLevel(logging.ERROR)

__all__ = ["keras", "tf"]
