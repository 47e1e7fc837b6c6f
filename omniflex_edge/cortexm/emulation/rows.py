"""The `c` rows of a budget."""

from collections.abc import Sequence
from pathlib import Path

from omniflex_edge.cortexm.budget import BudgetOptions, BudgetReport, Cost, make_row
from omniflex_edge.cortexm.emulation.measurement import (
    BUILT_FOR,
    Measurement,
    extreme_images,
    measure_build,
)
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.firmware.library import Library
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.tasks.base import real


def library_of(artifact: Bundle | Path) -> tuple[Path, Pixels]:
    """A `c/` folder, and an image to run it on: a bundle's own, or else noise."""
    if isinstance(artifact, Bundle):
        folder = artifact.artifact_path("c")
        return folder, Library.load(folder).program.encode(real(artifact.samples()[:1]))
    return artifact, extreme_images(Library.load(artifact).program.graph)[-1:]


def budget(
    folder: Path,
    images: Pixels,
    targets: Sequence[Target],
    options: BudgetOptions,
    cc: str | None = None,
) -> BudgetReport:
    """A bundle's `c/` folder on each target. Each kind of core is measured once."""
    builds = dict.fromkeys(BUILT_FOR[target.core] for target in targets)
    costs = {
        core: to_cost(str(folder), found)
        for build in builds
        for core, found in measure_build(folder, build, images, cc).items()
    }
    rows = (make_row(costs[target.core], target, options) for target in targets)
    return BudgetReport(rows=tuple(rows))


def to_cost(artifact: str, found: Measurement) -> Cost:
    notes = [f"the C library was built with {found.compiler}, at -O2"]
    if found.instructions is None:
        notes.append(
            "counting Helium instructions needs qemu-system-arm, which is not installed; "
            "the sizes are the linked library's, with an upper bound for its stack"
        )
    return Cost(
        artifact=artifact,
        engine="c",
        ram_bytes=found.ram_bytes,
        flash_bytes=found.flash_bytes,
        instructions=found.instructions,
        source="estimated" if found.instructions is None else "emulated",
        cycles=found.cycles,
        stages=found.stages,
        stage_cycles=found.stage_cycles,
        rereads=found.rereads,
        notes=tuple(notes),
    )
