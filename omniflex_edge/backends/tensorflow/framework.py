"""The models in TensorFlow. The rest of the package takes `tf` and `keras` from here."""

import logging
import os

from omniflex_edge.support import native
from omniflex_edge.support.progress import log

os.environ["KERAS_BACKEND"] = "tensorflow"
with native.importing("TensorFlow", "pip install tensorflow tf2onnx"):
    import tensorflow as tf  # noqa: I001 (Keras would blame its own settings if this fails.)
    import keras

    tf.config.list_physical_devices()

if not log.isEnabledFor(logging.DEBUG):
    for name in ("tensorflow", "absl", "tf2onnx"):
        logging.getLogger(name).setLevel(logging.ERROR)

__all__ = ["keras", "tf"]
