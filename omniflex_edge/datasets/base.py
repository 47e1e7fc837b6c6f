"""What every dataset loader returns."""

import hashlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.models import paper
from omniflex_edge.models.spec import Shape
from omniflex_edge.support.documents import Record

Pixels = NDArray[np.uint8]
Labels = NDArray[np.int64]
ImageIds = NDArray[np.uint64]


class Preprocessing(Record):
    """How a picture becomes the model's input. Firmware must repeat it."""

    height: int
    width: int
    colour: Literal["gray", "rgb", "other"]
    description: str
    crop: bool = False
    """Whether the middle of the picture is taken, so that it is not stretched."""
    scale: float = 1 / 255
    zero_point: int = 0
    """The byte b stands for the value `scale * (b - zero_point)`."""

    @property
    def shape(self) -> Shape:
        """Of a gray or RGB input."""
        return self.height, self.width, 1 if self.colour == "gray" else 3

    def window(self, height: int, width: int) -> tuple[int, int, int, int]:
        """The part of a picture that is used: its top, left, height and width."""
        rows, columns = height, width
        if self.crop:
            rows = min(height, max(1, (width * self.height + self.width // 2) // self.width))
            columns = min(width, max(1, (height * self.width + self.height // 2) // self.height))
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    @classmethod
    def for_values(cls, shape: Shape, scale: float, zero_point: int) -> "Preprocessing":
        """Of a model whose input is no picture."""
        return cls(
            height=shape[0],
            width=shape[1],
            colour="other",
            scale=scale,
            zero_point=zero_point,
            description=f"Give each value x as the byte round(x / {scale:.7g}) + {zero_point}, "
            "held within 0 to 255, in the order of the model's own input.",
        )

    @classmethod
    def for_shape(cls, shape: Shape, crop: bool = False) -> "Preprocessing":
        """The steps of `pictures.read`, in words."""
        height, width, channels = shape
        if channels not in (1, 3):
            return cls(
                height=height,
                width=width,
                colour="other",
                description=f"Give {height} rows of {width} pixels, top row first, each of "
                f"{channels} bytes (0..255) in the order of the training data. "
                "Float formats take each byte divided by 255.",
            )
        gray = "Convert it to gray: 0.299 R + 0.587 G + 0.114 B, rounded. " if channels == 1 else ""
        pixel = "one byte" if channels == 1 else "three bytes (R, G, B)"
        size = f"{height} rows of {width} pixels"
        scale = (
            f"Take the largest centred part that has the input's shape, and scale it to {size}"
            if crop
            else f"Scale all of it to {size}, without cropping or padding"
        )
        return cls(
            height=height,
            width=width,
            colour="gray" if channels == 1 else "rgb",
            crop=crop,
            description=f"Turn the picture upright. {gray}{scale}: "
            "each new pixel is the rounded mean of the old pixels whose centres it covers, "
            "or the nearest old pixel when enlarging. "
            f"Store the top row first, {pixel} per pixel, 0 for black and 255 for white. "
            "Subtract no mean. Float formats take each byte divided by 255.",
        )


@dataclass(frozen=True)
class Split:
    """NHWC images and their class indices."""

    raw: Pixels
    labels: Labels
    full_scale: int = 255
    """The raw value that stands for 1.0. Digits has 16, which keeps its 17 levels exact."""
    files: tuple[str, ...] | None = None
    """The path of each image's file, as printable text. None for arrays."""
    originals: ImageIds | None = None
    """The fingerprint of each image before it was scaled. None if `raw` is the original."""
    groups: ImageIds | None = None
    """Equal for near-copies: the fingerprint of one of them. None if they were not looked for."""
    boxes: NDArray[np.object_] | None = None
    """For a detector, whose `labels` are all 0: an array for each image, a row for each object.

    A row has the class, then the left, top, right and bottom as shares of the image.
    """
    targets: NDArray[np.float32] | None = None
    """In a batch with model-labelled pictures: each picture's chance of each class."""

    @classmethod
    def joined(cls, first: "Split", second: "Split") -> "Split":
        """Two splits of one dataset as one."""
        files = None if first.files is None else first.files + (second.files or ())
        pairs = zip(first._optional, second._optional, strict=True)
        return cls(
            np.concatenate([first.raw, second.raw]),
            np.concatenate([first.labels, second.labels]),
            first.full_scale,
            files,
            *(None if a is None or b is None else np.concatenate([a, b]) for a, b in pairs),
        )

    @property
    def _optional(self) -> tuple[np.ndarray | None, ...]:
        return self.originals, self.groups, self.boxes, self.targets

    @property
    def objects(self) -> NDArray[np.float32]:
        """The rows of all its `boxes`."""
        own = () if self.boxes is None else self.boxes
        return np.concatenate([np.empty((0, 5), np.float32), *own])

    @property
    def classes(self) -> Labels:
        """Of each image, or of each object if it has `boxes`."""
        return self.labels if self.boxes is None else self.objects[:, 0].astype(np.int64)

    @property
    def contents(self) -> Labels:
        """What two near-copies must share: their label, or a hash of their objects' classes."""
        if self.boxes is None:
            return self.labels
        classes = (np.sort(own[:, 0]).astype("<u2").tobytes() for own in self.boxes)
        return np.array([zlib.crc32(each) % 2**16 for each in classes], np.int64)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: slice | NDArray[np.integer] | NDArray[np.bool_]) -> "Split":
        files = self.files
        if files is not None and isinstance(index, slice):
            files = files[index]
        elif files is not None:
            chosen = np.asarray(index)
            files = tuple(
                files[i] for i in (chosen.nonzero()[0] if chosen.dtype == bool else chosen)
            )
        optional = (None if each is None else each[index] for each in self._optional)
        return Split(self.raw[index], self.labels[index], self.full_scale, files, *optional)

    def floats(self) -> NDArray[np.float32]:
        """The images in [0, 1], as the float formats take them."""
        return self.raw.astype(np.float32) / np.float32(self.full_scale)

    def inputs(self) -> list[NDArray[np.float32]]:
        return [self.floats()]

    def pixels(self) -> Pixels:
        """The images in 0..255, as a camera gives them and the integer formats take them."""
        if self.full_scale == 255:
            return self.raw
        return np.round(self.floats() * 255).astype(np.uint8)

    def shuffled(self, count: int) -> "Split":
        """Up to `count` images in a fixed random order, since files are often sorted by class."""
        return self[np.random.default_rng(0).permutation(len(self))[:count]]


@dataclass(frozen=True)
class Dataset:
    name: str
    """One of the paper's names, or for a user's data the stem of its file or folder."""
    train: Split
    test: Split
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    kind: Literal["paper", "npz", "folder", "boxes"] = "paper"
    validation: Split | None = None
    mirror_safe: bool = False
    """Whether a picture flipped left to right is known to keep its class."""
    path: Path | None = None
    """Of the folder or zip file of pictures."""

    @property
    def input_shape(self) -> Shape:
        _, height, width, channels = self.train.raw.shape
        return height, width, channels

    @property
    def setup(self) -> paper.Setup | None:
        """How the paper trains on this dataset. None for a user's data, whatever it is called."""
        return paper.SETUPS.get(self.name) if self.kind == "paper" else None

    @property
    def subset(self) -> bool:
        """Whether this is one of the paper's datasets, but without its full count of images."""
        counts = len(self.train) + len(self.validation or ()), len(self.test)
        setup = self.setup
        return setup is not None and counts != (setup.train_images, setup.test_images)

    @property
    def as_published(self) -> bool:
        """Whether this is one of the paper's datasets: whole, at its own size and colours."""
        setup = self.setup
        return setup is not None and not self.subset and self.input_shape == setup.input_shape

    def map(self, change: Callable[[Split], Split]) -> "Dataset":
        """The dataset with each of its splits changed."""
        validation = self.validation and change(self.validation)
        return replace(
            self, train=change(self.train), test=change(self.test), validation=validation
        )

    @property
    def cache_key(self) -> str:
        """By which a worker process knows that it holds this dataset already."""
        return f"{self.kind} {self.name} {self.digest}"

    @cached_property
    def digest(self) -> str:
        """Changes when any image, label or class name does."""
        digest = hashlib.sha256(repr(self.class_names).encode())
        digest.update(b"crop" * self.preprocessing.crop)
        for split in (self.train, self.validation, self.test):
            if split is not None:
                digest.update(repr((split.raw.shape, split.full_scale)).encode())
                digest.update(np.ascontiguousarray(split.raw).data)
                digest.update(split.labels.astype("<i8").tobytes())
                for own in () if split.boxes is None else split.boxes:
                    digest.update(b"boxes" + own.astype("<f4").tobytes())
        return digest.hexdigest()
