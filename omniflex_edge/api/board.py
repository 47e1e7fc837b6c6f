"""`profile --port`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from omniflex_edge.api.options import PathLike
from omniflex_edge.api.writing import write_board
from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.board import link, timing
from omniflex_edge.cortexm.board.results import BoardRun
from omniflex_edge.cortexm.budget import BudgetReport
from omniflex_edge.cortexm.emulation.measurement import extreme_images
from omniflex_edge.cortexm.targets import MeasuredFactor, Target
from omniflex_edge.firmware.library import INFO_FILE, WEIGHTS_ID_DIGITS, Library
from omniflex_edge.models import paper
from omniflex_edge.profiling import machine
from omniflex_edge.profiling.timings import ProfileReport
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log
from omniflex_edge.support.sharing import without_paths
from omniflex_edge.tasks.base import real

_IMAGES, _MAX_IMAGES = 4, 1000


def profile_board(
    paths: Sequence[PathLike],
    port: PathLike,
    baud: int,
    images: int | None,
    target_names: Sequence[PathLike],
    save_target: PathLike | None,
    cc: str | None,
    out: PathLike | None,
) -> ProfileReport:
    if len(paths) != 1 or not Path(paths[0]).is_dir() or len(target_names) > 1:
        raise InputError("--port takes one bundle or c/ folder, and at most one --target")
    if not 1 <= (count := _IMAGES if images is None else images) <= _MAX_IMAGES:
        raise InputError(f"with --port, --images must be from 1 to {_MAX_IMAGES:,}")
    saved = None if save_target is None else Path(save_target)
    target = _target(target_names, saved)
    subject, published = _subject(Path(paths[0]), count)
    with link.connect(str(port), baud) as opened:
        run = timing.run(opened, subject, target, cc)
    run = run.model_copy(update={"published": published, "port": run.port.removeprefix("/dev/")})
    run = without_paths(run, [run.artifact])
    report = ProfileReport(
        machine=machine.describe(), rows=(), budget=BudgetReport(rows=()), board=run
    )
    if out is not None:
        write_board(report, run, Path(out))
    if saved and target:
        _save(run, target, saved)
    return report


def _target(names: Sequence[PathLike], saved: Path | None) -> Target | None:
    """The part on the board. A file that is to take the result may stand for it."""
    target = targets.load(Path(names[0])) if names else None
    if saved is None:
        return target
    if saved.suffix.lower() != ".toml":
        raise InputError(f"--save-target names a .toml file, and {saved} is not one")
    if not saved.exists():
        if target is None:
            raise InputError("--save-target needs a --target, for the part's RAM and flash")
        return target
    held = targets.load(saved)
    if target and target.core != held.core:
        raise InputError(f"{saved} has a {held.core}, and {target.name} a {target.core}")
    return target or held


def _subject(path: Path, count: int) -> tuple[timing.BoardSubject, paper.Published | None]:
    """A bundle's samples come first, and then black, white and noise."""
    published = None
    if (path / INFO_FILE).exists():
        folder, library = path, Library.load(path)
        weights_id, images = library.info.weights_id, extreme_images(library.program.graph)[::-1]
    else:
        bundle = Bundle.open(path)
        folder, manifest = bundle.artifact_path("c"), bundle.manifest
        weights_id = manifest.weights_digest[:WEIGHTS_ID_DIGITS]
        program = Library.load(folder).program
        own = program.encode(real(bundle.samples())).reshape(-1, program.graph.input_bytes)
        images = np.concatenate([own, extreme_images(program.graph)])
        if (
            manifest.dataset
            and manifest.dataset.kind == "paper"
            and manifest.spec.model != "imported"
        ):
            published = paper.published(manifest.dataset.name, manifest.spec)
    if not (folder / "runner").is_dir():
        raise InputError(
            f"{folder} is from a release without the runner. `omniflex-edge export --weights "
            "BUNDLE --format c --out BUNDLE` adds it, and keeps the library as it is"
        )
    return timing.BoardSubject(
        folder, weights_id, images[np.arange(count) % len(images)]
    ), published


def _save(run: BoardRun, target: Target, path: Path) -> None:
    if not (run.factor and run.mhz):
        raise InputError(f"{path} was not written: a factor on {target.core} needs qemu-system-arm")
    measured = MeasuredFactor(
        factor=round(run.factor, 4), mhz=run.mhz, source=run.source, weights=run.weights_id
    )
    if path.exists():
        targets.add_measurement(path, measured)
    else:
        mhz = run.mhz if run.source == "measured" else target.mhz
        own = {"name": path.stem, "boards": (), "clock_source": ""}
        targets.save(target.model_copy(update=own | {"mhz": mhz, "measured": measured}), path)
    log.info(
        f"Saved the {run.source} factor in {path}: give that to `budget` or `fit` as --target."
    )
