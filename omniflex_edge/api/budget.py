"""`budget` and `targets`."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import get_args

from omniflex_edge.api.options import PathLike, check_choice, several
from omniflex_edge.api.writing import write_budget
from omniflex_edge.cortexm import gates
from omniflex_edge.cortexm import targets as parts
from omniflex_edge.cortexm.baseline import Baseline
from omniflex_edge.cortexm.budget import (
    BudgetOptions,
    BudgetReport,
    BudgetRow,
    ModelDetail,
    with_converter,
)
from omniflex_edge.cortexm.cores import Engine
from omniflex_edge.cortexm.gates import GatedReport
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.datasets.base import Preprocessing
from omniflex_edge.models.limits import MAX_SIDE
from omniflex_edge.store.bundle import MANIFEST_FILE, WEIGHTS_FILE, Bundle
from omniflex_edge.support.errors import CheckFailedError, InputError
from omniflex_edge.support.progress import log
from omniflex_edge.support.sharing import without_paths
from omniflex_edge.support.units import parse_size, parse_time_ms


class BudgetExceededError(CheckFailedError):
    """A gate of `budget` was missed. `report` holds the whole budget, with its `failures`."""

    def __init__(self, report: GatedReport) -> None:
        super().__init__("\n".join(["the budget was missed:", *map(str, report.failures)]))
        self.report = report


def targets() -> list[Target]:
    """The parts that `budget` knows by name."""
    return parts.builtin()


def budget(
    paths: PathLike | Iterable[PathLike],
    *,
    target: PathLike | Iterable[PathLike] | None = None,
    engine: Engine | None = None,
    max_ram: str | int | None = None,
    max_flash: str | int | None = None,
    max_latency: str | float | None = None,
    must_fit: bool = False,
    baseline: PathLike | None = None,
    tolerance: float = 2.0,
    reserve_ram: str | int = 0,
    reserve_flash: str | int = 0,
    clock: float | None = None,
    frame: str | None = None,
    cc: str | None = None,
    out: PathLike | None = None,
) -> GatedReport:
    """RAM, flash and latency of bundles, `c/` folders and `.tflite` files on each target.

    Without `target` it takes all parts. Writes JSON, Markdown, CSV and HTML to `out` if it is
    given. Raises `BudgetExceededError` if any row misses a gate. `clock` is in MHz, and
    `tolerance` in per cent. `frame`, such as "320x240:rgb565-le", adds the camera converter.
    """
    if engine is not None:
        check_choice("engine", engine, get_args(Engine))
    old = None if baseline is None else Baseline.load(Path(baseline))
    chosen = _targets(several(target)) or _all_parts(old)
    options = BudgetOptions(parse_size(reserve_ram), parse_size(reserve_flash), clock)
    limits = gates.Gates(
        max_ram=None if max_ram is None else parse_size(max_ram),
        max_flash=None if max_flash is None else parse_size(max_flash),
        max_latency_ms=None if max_latency is None else parse_time_ms(max_latency),
        must_fit=must_fit,
        baseline=old,
        tolerance_percent=tolerance,
    )
    if not (names := several(paths)):
        raise InputError("name a bundle, its c/ folder or a .tflite file")
    artifacts = [found for name in names for found in _artifacts(Path(name), engine)]
    if frame is None and all(isinstance(each, Path) and not each.is_dir() for each in artifacts):
        costs = cost_artifacts(artifacts, chosen, options, cc)  # This needs no emulator.
    else:
        costs = _cost_with_cameras(artifacts, frame, chosen, options, cc)
    report = gates.apply(without_paths(costs, {row.artifact for row in costs.rows}), limits)
    if out is not None:
        write_budget(report, Path(out), None if baseline is None else Path(baseline))
    if report.failures:
        raise BudgetExceededError(report)
    return report


def cost_artifacts(
    artifacts: Sequence[Path | Bundle],
    chosen: Sequence[Target],
    options: BudgetOptions,
    cc: str | None,
) -> BudgetReport:
    """A path is a `.tflite` file or a `c/` folder, and a bundle stands for its C library."""
    reports = []
    for artifact in artifacts:
        if isinstance(artifact, Bundle) or artifact.is_dir():
            from omniflex_edge.cortexm.emulation import rows

            reports.append(rows.budget(*rows.library_of(artifact), chosen, options, cc))
        else:
            from omniflex_edge.cortexm.tflm import estimate
            from omniflex_edge.tflite import read

            reports.append(estimate.budget(read.load(artifact), str(artifact), chosen, options))
    return BudgetReport(
        rows=tuple(row for report in reports for row in report.rows),
        models=tuple(model for report in reports for model in report.models),
    )


def _cost_with_cameras(
    artifacts: Sequence[Path | Bundle],
    frame: str | None,
    chosen: Sequence[Target],
    options: BudgetOptions,
    cc: str | None,
) -> GatedReport:
    """The models' rows, which with `frame` include their converters, and the converters' own."""
    from omniflex_edge.cortexm.emulation import camera

    kind = camera.Frame() if frame is None else camera.Frame.parse(frame)
    rows, models, cameras = list[BudgetRow](), list[ModelDetail](), list[BudgetRow]()
    for artifact in artifacts:
        path = artifact.artifact_path("c") if isinstance(artifact, Bundle) else artifact
        converter = camera.Converter.of_library(path) if path.is_dir() else None
        if frame and not converter:
            converter = camera.Converter.generated(str(path), _preprocessing(path))
        report = cost_artifacts([artifact], chosen, options, cc)
        own = camera.budget(converter, kind, chosen, options, cc) if converter else []
        if converter and not path.is_dir():
            # TFLite Micro's arena does not hold the pixels that the converter writes.
            image = math.prod(converter.preprocessing.shape)
            own = [r.model_copy(update={"ram_bytes": (r.ram_bytes or 0) + image}) for r in own]
        rows += map(with_converter, report.rows, own) if frame else report.rows
        models += report.models
        cameras += own
    return GatedReport(rows=rows, models=models, camera=cameras)


def _preprocessing(path: Path) -> Preprocessing:
    """Of a `c/` folder or a `.tflite` file. A file outside a bundle is taken to stretch."""
    from omniflex_edge.firmware.library import INFO_FILE, LibraryInfo
    from omniflex_edge.tflite import read

    task = LibraryInfo.load(path / INFO_FILE).task if path.is_dir() else None
    if not task and all((path.parent / name).exists() for name in (MANIFEST_FILE, WEIGHTS_FILE)):
        task = Bundle.open(path.parent).manifest.task
    if task and task.preprocessing:
        return task.preprocessing
    match [] if task else [tensor.shape for tensor in read.load(path).inputs]:
        case [(1, height, width, channels)] if (
            0 < min(height, width) <= max(height, width) <= MAX_SIDE
        ):
            return Preprocessing.for_shape((height, width, channels))
    raise InputError(
        f"--frame needs a model that takes one picture of up to {MAX_SIDE} pixels a side, "
        f"and {path} does not"
    )


def _targets(names: Sequence[PathLike]) -> list[Target]:
    chosen: dict[str, Target] = {}
    for part in (parts.load(Path(name)) for name in names):
        # Reports and baselines know a target by its name alone.
        if chosen.setdefault(part.name, part) != part:
            raise InputError(f"two different targets are named {part.name!r}: set `name` in one")
    return list(chosen.values())


def _all_parts(baseline: BudgetReport | None) -> list[Target]:
    """Against a baseline, only those that it has: a later release may know more."""
    every, held = parts.builtin(), {row.target for row in baseline.rows} if baseline else set()
    shared = [part for part in every if part.name in held]
    if shared and shared != every:
        missing = ", ".join(part.name for part in every if part not in shared)
        log.warning(f"Left out, since the baseline does not have them: {missing}.")
    return shared or every


def _holds_library(folder: Path) -> bool:
    from omniflex_edge.firmware.library import DATA_FILE, INFO_FILE

    missing = [name for name in (DATA_FILE, INFO_FILE) if not (folder / name).exists()]
    if missing and any(folder.glob("selftest/*_selftest.c")):
        raise InputError(
            f"{folder} is a C library without its {' and '.join(missing)}, which `budget` needs: "
            "copy the whole folder, and check that no .gitignore leaves out data/"
        )
    return not missing


def _artifacts(path: Path, engine: Engine | None) -> list[Path | Bundle]:
    if not path.is_dir():
        if engine == "c":
            raise InputError(f"--engine c needs a bundle or its c/, and {path} is not a folder")
        return [path]
    if path.name == "c" and all((path.parent / f).exists() for f in (MANIFEST_FILE, WEIGHTS_FILE)):
        path, engine = path.parent, "c"
    elif not (path / MANIFEST_FILE).exists() and _holds_library(path):
        if engine == "tflm":
            raise InputError(f"{path} is a C library, and --engine tflm needs a .tflite file")
        return [path]
    bundle = Bundle.open(path)
    held = bundle.manifest.artifacts
    found: list[Path | Bundle] = []
    if "tflite" in held and engine != "c":
        found.append(bundle.artifact_path("tflite"))
    if "c" in held and engine != "tflm":
        found.append(bundle)
    if not found:
        wanted = {None: "tflite or c", "tflm": "tflite", "c": "c"}[engine]
        raise InputError(f"{path} holds only {', '.join(held)}: export it with --format {wanted}")
    return found
