"""`budget` and `targets`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import get_args

from omniflex_edge.api.options import PathLike, check_choice, several
from omniflex_edge.api.writing import write_budget
from omniflex_edge.cortexm import gates
from omniflex_edge.cortexm import targets as parts
from omniflex_edge.cortexm.budget import BudgetOptions, BudgetReport, Engine
from omniflex_edge.cortexm.gates import GatedReport
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.support.errors import CheckFailedError, InputError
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
    cc: str | None = None,
    out: PathLike | None = None,
) -> GatedReport:
    """RAM, flash and latency of bundles and `.tflite` files on each target, or on all parts.

    Writes JSON, Markdown, CSV and HTML to `out` if it is given. Raises `BudgetExceededError`
    if any row misses a gate. `clock` is in MHz, and `tolerance` in per cent.
    """
    if engine is not None:
        check_choice("engine", engine, get_args(Engine))
    chosen = _targets(several(target))
    options = BudgetOptions(parse_size(reserve_ram), parse_size(reserve_flash), clock)
    limits = gates.Gates(
        max_ram=None if max_ram is None else parse_size(max_ram),
        max_flash=None if max_flash is None else parse_size(max_flash),
        max_latency_ms=None if max_latency is None else parse_time_ms(max_latency),
        must_fit=must_fit,
        baseline=None if baseline is None else BudgetReport.load(Path(baseline)),
        tolerance_percent=tolerance,
    )
    if not (names := several(paths)):
        raise InputError("name a bundle or a .tflite file")
    artifacts = [found for name in names for found in _artifacts(Path(name), engine)]
    costed = cost_artifacts(artifacts, chosen, options, cc)
    failures = tuple(gates.check(costed.rows, limits))
    report = GatedReport(rows=costed.rows, models=costed.models, failures=failures)
    if out is not None:
        write_budget(report, Path(out), None if baseline is None else Path(baseline))
    if failures:
        raise BudgetExceededError(report)
    return report


def cost_artifacts(
    artifacts: Sequence[Path | Bundle],
    chosen: Sequence[Target],
    options: BudgetOptions,
    cc: str | None,
) -> BudgetReport:
    """A path is a `.tflite` file, and a bundle stands for its C library."""
    reports = []
    for artifact in artifacts:
        if isinstance(artifact, Bundle):
            from omniflex_edge.cortexm.emulation import rows

            folder = artifact.artifact_path("c")
            reports.append(rows.budget(folder, artifact.samples()[:1], chosen, options, cc))
        else:
            from omniflex_edge.cortexm.tflm import estimate
            from omniflex_edge.tflite import read

            reports.append(estimate.budget(read.load(artifact), str(artifact), chosen, options))
    return BudgetReport(
        rows=tuple(row for report in reports for row in report.rows),
        models=tuple(model for report in reports for model in report.models),
    )


def _targets(names: Sequence[PathLike]) -> list[Target]:
    chosen: dict[str, Target] = {}
    for part in (parts.load(Path(name)) for name in names):
        # Reports and baselines know a target by its name alone.
        if chosen.setdefault(part.name, part) != part:
            raise InputError(f"two different targets are named {part.name!r}: set `name` in one")
    return list(chosen.values()) or parts.builtin()


def _artifacts(path: Path, engine: Engine | None) -> list[Path | Bundle]:
    if not path.is_dir():
        if engine == "c":
            raise InputError(f"--engine c needs a bundle, and {path} is not a folder")
        return [path]
    if path.name == "c" and (path.parent / "manifest.json").exists():
        path, engine = path.parent, "c"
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
