"""What `profile --port` reports. None means unknown."""

from typing import Literal

from omniflex_edge.cortexm.cores import Core
from omniflex_edge.models.paper import Published
from omniflex_edge.support.documents import Record

Kernels = Literal["portable", "dsp", "helium"]


class StageTime(Record):
    name: str
    ms: float
    counted: int | None
    """Its part of the run's `counted`."""


class BoardRun(Record):
    """The C library on a board, which gave the integer reference's logits for every image."""

    artifact: str
    port: str
    source: Literal["measured", "emulated"]
    """As the firmware declares."""
    weights_id: str
    target: str | None
    core: Core | None
    mhz: float | None
    kernels: Kernels
    latency_ms: float
    """The median."""
    samples_ms: tuple[float, ...]
    """One for each image."""
    cycles: int | None
    """Of the slowest image, as are `stages` and `factor`."""
    stages: tuple[StageTime, ...]
    stack_bytes: int | None
    """With what interrupts pushed meanwhile."""
    workspace_bytes: int
    counted: int | None = None
    """The budget's cycles at zero wait states; on an M85, its instructions."""
    factor: float | None = None
    """`cycles` over `counted`."""
    estimated_ms: tuple[float, float] | None = None
    """The budget's range at this clock."""
    emulated_stack_bytes: int | None = None
    published: Published | None = None
    """The paper's figures for this model, from Keras on a T4."""
    notes: tuple[str, ...] = ()
