"""From bundles and files to the rows of a profile."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from omniflex_edge.models import paper
from omniflex_edge.profiling import protocols, work
from omniflex_edge.profiling.timings import ProfileRow, Timing
from omniflex_edge.runtimes.loading import RUNTIME_OF, Loadable, Runtime
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.manifest import FORMATS, Artifact
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import check_file

MAX_FILE_BYTES = 2 * 2**30


@dataclass(frozen=True)
class ProfiledFile:
    """One thing to time: a lone file, or a format of a bundle."""

    path: Path
    format: str
    bundle: Bundle | None = None
    artifact: Artifact | None = None

    @property
    def runtime(self) -> Runtime:
        return RUNTIME_OF[self.format]

    @property
    def test_images(self) -> int:
        return self.bundle.manifest.dataset.test_images if self.bundle else protocols.WARM_UP_IMAGES


def entries(path: Path) -> list[ProfiledFile]:
    if path.is_dir():
        return bundle_entries(Bundle.open(path))
    check_file(path, MAX_FILE_BYTES)
    if path.suffix.lower() not in (".onnx", ".tflite"):
        raise InputError(f"{path} is not a bundle's folder, an .onnx file or a .tflite file")
    return [ProfiledFile(path, path.suffix.lower()[1:])]


def bundle_entries(bundle: Bundle) -> list[ProfiledFile]:
    held = bundle.manifest.artifacts
    return [
        *(
            ProfiledFile(bundle.path / held[format].path, format, bundle, held[format])
            for format in FORMATS
            if format in held and format in RUNTIME_OF
        ),
        ProfiledFile(bundle.path, "keras", bundle),
    ]


def measure(
    chosen: Sequence[ProfiledFile], device: str, threads: int, images: int | None
) -> list[ProfileRow]:
    """A row for each entry; on CUDA, an ONNX file has one with copies and one with IO binding."""
    plan = [
        (
            entry,
            protocols.Subject(
                Loadable(entry.runtime, entry.path, device, threads, bound),
                images or entry.test_images,
                entry.bundle.samples() / np.float32(255) if entry.bundle else None,
                may_shorten=images is None,
            ),
        )
        for entry in chosen
        for bound in ((False, True) if (entry.format, device) == ("onnx", "cuda") else (False,))
    ]
    timings = protocols.measure([subject for _, subject in plan])
    return [_row(entry, timing) for (entry, _), timing in zip(plan, timings, strict=True)]


def shortened(
    chosen: Sequence[ProfiledFile], rows: Sequence[ProfileRow], images: int | None
) -> list[str]:
    """A note on the rows whose passes were less than the paper's whole test set."""
    whole = {str(entry.path): entry.test_images for entry in chosen if entry.bundle}
    short = [row for row in rows if row.timing.warm.images < whole.get(row.artifact, 0)]
    if images is not None or not short:
        return []
    listed = ", ".join(f"{row.artifact} ({row.timing.warm.images})" for row in short)
    return [f"Passes over fewer images than the test set, to save time (see --images): {listed}."]


def _row(entry: ProfiledFile, timing: Timing) -> ProfileRow:
    manifest = entry.bundle.manifest if entry.bundle else None
    check = entry.artifact.verification if entry.artifact else None
    if manifest and entry.runtime in ("c", "keras"):
        spec = manifest.spec
        done = work.Work((spec.folded_macs if entry.format == "c" else spec.macs).total)
    else:
        done = work.of_onnx(entry.path) if entry.format == "onnx" else work.of_tflite(entry.path)
    published = None
    if manifest and manifest.dataset.kind == "paper":
        published = paper.published(manifest.dataset.name, manifest.spec)
    return ProfileRow(
        artifact=str(entry.path),
        model=manifest.spec.model if manifest else str(entry.path),
        dataset=manifest.dataset.name if manifest else None,
        format=entry.format,
        precision=entry.artifact.precision if entry.artifact else None,
        parameters=manifest.parameters if manifest else done.parameters,
        paper_macs=manifest.spec.macs.branches if manifest else None,
        executed_macs=done.macs,
        gmacs_per_second=None if done.macs is None else done.macs / timing.warm.mean_ms / 1e6,
        accuracy=check.accuracy if check else None,
        agreement=check.agreement if check else None,
        timing=timing,
        published=published,
    )
