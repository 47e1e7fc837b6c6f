"""Importing a model that was saved from stock Keras layers."""

import json
import zipfile
import zlib
from pathlib import Path

import numpy as np

from omniflex_edge.models import fold, stock
from omniflex_edge.models.architecture import recognize
from omniflex_edge.models.framework import keras
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import check_file
from omniflex_edge.support.progress import log
from omniflex_edge.support.units import format_size

MAX_FILE_BYTES = 512 * 2**20
_MAX_CONFIG_BYTES = 4 * 2**20
_FOREIGN = "is not an omnivig, flexivit or hybrid model"


def import_weights(path: Path) -> Weights:
    """The weights in a `.keras` file, once our model has given that file's outputs with them."""
    spec, layer_names = _read_architecture(path)
    try:
        model = keras.saving.load_model(path.resolve(), compile=False, safe_mode=True)
        weights = stock.snapshot(spec, stock.variables(model, spec, layer_names))
    except Exception as error:  # Keras, h5py and zlib each have their own kinds.
        raise InputError(f"{path} could not be loaded: {str(error).splitlines()[0]}") from error
    difference = _difference(model, weights)
    if not difference <= 1e-3:
        raise InputError(
            f"{path} {_FOREIGN}: it has the layers of {spec.model}, but wired or activated "
            f"otherwise (its log-probabilities differ by {difference:.2g})"
        )
    log.info(f"Imported {spec.model} from {path}; its outputs match to {difference:.0e}.")
    return weights


def _read_architecture(path: Path) -> tuple[ModelSpec, list[str]]:
    check_file(path, MAX_FILE_BYTES)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
                raise InputError(f"it unpacks to more than {format_size(MAX_FILE_BYTES)}")
            with archive.open("config.json") as stream:
                return recognize(json.loads(stream.read(_MAX_CONFIG_BYTES)))
    except InputError as error:
        raise InputError(f"{path} {_FOREIGN}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, TypeError, AttributeError):
        raise InputError(
            f"{path} is not a whole Keras 3 .keras file: save the model with model.save('x.keras')"
        ) from None


def _difference(model: keras.Model, weights: Weights) -> float:
    """Compared as logarithms, since a confident softmax would hide a difference."""
    noise = np.random.default_rng(0).random((4, *weights.spec.input_shape), np.float32)
    images = noise * np.array([1, 0.5, 0.1, 1], np.float32).reshape(-1, 1, 1, 1)
    images[3, : images.shape[1] // 2] = 0
    theirs = np.concatenate([model(image[None], training=False) for image in images])
    ours = fold.probabilities(fold.fold(weights), images)
    if theirs.shape != ours.shape:
        return float("inf")
    logs = np.log(np.maximum([theirs, ours], 1e-20))
    return float((np.abs(logs[0] - logs[1]) / (1 + np.abs(logs[1]))).max())
