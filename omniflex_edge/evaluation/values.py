"""A model's inputs and outputs as real values, in `.npy` and `.npz` files."""

import math
import zipfile
from pathlib import Path

import numpy as np

from omniflex_edge.datasets import Preprocessing
from omniflex_edge.graph import Floats
from omniflex_edge.graph.signature import Signature, TensorSpec
from omniflex_edge.importers import pixels
from omniflex_edge.support.arrays import reading_arrays, save_arrays
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import check_file, replacing
from omniflex_edge.tasks.model import Origin

SUFFIXES = (".npy", ".npz")
_MAX_FILE_BYTES, _MAX_VALUES = 2**34, 2**27


def read(path: Path, ends: Signature, most: int | None = None) -> Floats:
    """A row for each sample, with its inputs end to end. With `most`, an even choice of so many."""
    check_file(path, _MAX_FILE_BYTES)
    if zipfile.is_zipfile(path):
        with reading_arrays(path, "a model's inputs") as named:
            arrays = _in_order(path, named, ends)
    elif len(ends.inputs) > 1:
        raise InputError(
            f"the model has {len(ends.inputs)} inputs, so {path} must be an .npz file "
            "with an array for each"
        )
    else:
        try:
            arrays = [np.load(path, mmap_mode="r", allow_pickle=False)]
        except (ValueError, EOFError) as error:
            raise InputError(
                f"{path} is not an array of numbers as numpy.save writes one: {error}"
            ) from None
    arrays = [_samples(path, array, end) for array, end in zip(arrays, ends.inputs, strict=True)]
    if len(counts := set(map(len, arrays))) > 1:
        raise InputError(f"the arrays of {path} hold different numbers of samples")
    count, size = counts.pop(), sum(end.size for end in ends.inputs)
    if most is None and count * size > _MAX_VALUES:
        raise InputError(f"{path} holds {count * size:,} values, and the limit is {_MAX_VALUES:,}")
    chosen = np.linspace(0, count - 1, min(count, most or count)).round().astype(int)
    rows = np.hstack(
        [array[chosen].reshape(len(chosen), -1).astype(np.float32) for array in arrays]
    )
    if not np.isfinite(rows).all():
        raise InputError(f"{path} holds NaN or infinity")
    return rows


def _in_order(path: Path, named: dict[str, np.ndarray], ends: Signature) -> list[np.ndarray]:
    """By the inputs' names, or else as `numpy.savez` numbers arrays that have none."""
    own = [end.name for end in ends.inputs]
    for names in (own, ends.identifiers[0], [f"arr_{n}" for n in range(len(own))]):
        if named.keys() >= set(names):
            return [named[name] for name in names]
    if len(own) == 1 and (len(named) == 1 or "x_train" in named):
        return [named.get("x_train", next(iter(named.values())))]
    raise InputError(f"{path} must name its arrays after the model's inputs: {', '.join(own)}")


def _samples(path: Path, array: np.ndarray, end: TensorSpec) -> np.ndarray:
    """Axes of length 1 may be left out or added. So may the first, for a single sample."""
    if array.dtype.kind not in "fiub" or not array.size:
        raise InputError(f"{path} holds no numbers for the input {end.name}")
    wanted = [length for length in end.shape if length != 1]
    for each in (array, array[None]):
        found = [length for length in each.shape[1:] if length != 1]
        if each.ndim and (found == wanted or found == [math.prod(wanted)]):
            return each
    raise InputError(
        f"{path} has the shape {array.shape}, but the input {end.name} needs "
        f"(samples, {', '.join(map(str, end.sample))}), in the layout of the model's file"
    )


def as_images(
    path: Path, origin: Origin, prepared: Preprocessing, most: int | None = None
) -> np.ndarray:
    """The same for a classifier, as the bytes that it takes."""
    end = TensorSpec(name="image", shape=(1, *origin.input_shape))
    ends = getattr(origin, "ends", None) or Signature(inputs=[end], outputs=[])
    own = -prepared.zero_point * prepared.scale, (255 - prepared.zero_point) * prepared.scale
    taken = getattr(origin, "pixel_range", None) or own
    images = pixels.to_images(read(path, ends, most), taken, ends.inputs[0], origin.input_shape)
    if prepared.colour != "other" and not -0.05 < images.min() <= images.max() < 1.05:
        raise InputError(
            f"{path} has values beyond what the model takes for black and white: "
            f"{pixels.text(taken)}"
        )
    return np.round(255 * images.clip(0, 1)).astype(np.uint8)


def save(path: Path, ends: Signature, outputs: list[Floats], given: list[Path]) -> None:
    """An `.npz` file names its arrays after the outputs."""
    if path.resolve() in map(Path.resolve, given):
        raise InputError(f"--save-output would overwrite {path}, which holds the inputs")
    if path.suffix == ".npz":
        save_arrays(path, dict(zip(ends.identifiers[1], outputs, strict=True)))
    elif path.suffix == ".npy" and len(outputs) == 1:
        with replacing(path) as temporary:
            np.save(temporary, outputs[0])
    else:
        raise InputError("--save-output names an .npz file, or an .npy file for a single output")
