"""How a model is trained, as a run records it."""

from typing import Literal

from omniflex_edge.support.documents import Record

RecipeName = Literal["paper", "tuned"]


class Recipe(Record):
    """`paper` is Adam at a constant rate on the plain images, and keeps the last epoch.

    `tuned` decays the rate on a cosine, augments, and keeps the best epoch on validation images.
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
