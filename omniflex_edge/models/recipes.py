"""How a model is trained, as a run records it."""

from typing import Literal

from omniflex_edge.support.documents import Record

RecipeName = Literal["paper", "tuned"]


class Recipe(Record):
    """`paper` is Adam at a constant rate on the plain images, and keeps the last epoch.

    `tuned` decays the rate on a cosine, augments, and calibrates on validation images.
    """

    name: RecipeName
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int
    shift: int = 0
    """Training images move by up to this many pixels each way."""
    mirror: bool = False
    weight_decay: float = 0.0
    """Each step shrinks the kernels by this times the learning rate."""
    epoch_images: int | None = None
    """Images in an epoch, if that is not one pass over the training images."""
    zoom: float = 0.0
    """Random crops lose up to this share of each side. A detector's also gain as much."""
    light: float = 0.0
    """Contrast changes by up to this share, and brightness by half of it."""
    cutmix: float = 0.0
    """The share of batches in which each image gets a patch of another, and of its label."""
    mixup: float = 0.0
    """The share of batches in which each image is blended with another, and so is its label."""
    smoothing: float = 0.0
    """The share of each label that is spread over all the classes."""
    empty_frames: int = 0
    """Blank, dark or noisy frames added to each batch, on which the model must favour no class."""
    balance: bool = False
    """Whether each class counts the same, however few its images."""
    frozen: int = 0
    """How many of the graph's first nodes keep their weights."""
    start: str | None = None
    """The digest of the backbone's or the earlier model's weights, if it starts from some."""
    teacher: str | None = None
    """The digest of a teacher and of the unlabelled pictures, if any were given."""
