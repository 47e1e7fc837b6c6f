"""From bundles and files to the rows of a profile."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from omniflex_edge.graph.arrays import Floats, split
from omniflex_edge.models import paper
from omniflex_edge.profiling import protocols, work
from omniflex_edge.profiling.timings import FailedFile, ProfileRow, Timing
from omniflex_edge.runtimes import placement
from omniflex_edge.runtimes.loading import RUNTIME_OF, Loadable, Runtime
from omniflex_edge.runtimes.placement import Placement
from omniflex_edge.runtimes.shapes import Shapes, describe
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.formats import Format
from omniflex_edge.store.manifest import Artifact
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import check_file
from omniflex_edge.tasks.base import real
from omniflex_edge.tflite import c_array

MAX_FILE_BYTES = 2 * 2**30
TIMED_FORMATS: tuple[Format, ...] = ("onnx", "tflite", "tflite-float32", "c")

Device = Literal["auto", "cpu", "cuda"]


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
    def test_images(self) -> int | None:
        dataset = self.bundle and self.bundle.manifest.dataset
        return dataset.test_images if dataset else None

    def samples(self) -> Floats | None:
        """As its session takes them: those of files are given the first input alone."""
        if not self.bundle:
            return None
        samples, task = real(self.bundle.samples()), self.bundle.manifest.task
        if task.kind == "raw" and self.runtime in ("onnxruntime", "tflite"):
            return split(samples, [end.sample for end in task.ends.inputs])[0]
        return samples


@dataclass
class Profiled:
    """What a profile has found so far."""

    rows: list[ProfileRow] = field(default_factory=list)
    failures: list[FailedFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def fail(self, path: Path, step: Literal["reading", "timing", "budget"], cause: str) -> None:
        """Only a file's first failure is kept: one that is damaged fails at every step."""
        if all(failure.artifact != str(path) for failure in self.failures):
            cause = cause.removeprefix(f"{path}: ")
            self.failures.append(FailedFile(artifact=str(path), step=step, cause=cause))


def entries(path: Path) -> list[ProfiledFile]:
    if path.is_dir():
        return bundle_entries(Bundle.open(path))
    check_file(path, MAX_FILE_BYTES)
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".tflite", *c_array.SUFFIXES):
        raise InputError(f"{path} is not a bundle's folder, an .onnx file or a .tflite file")
    return [ProfiledFile(path, "onnx" if suffix == ".onnx" else "tflite")]


def bundle_entries(bundle: Bundle) -> list[ProfiledFile]:
    """Keras is always among them, as it is built from the weights."""
    held = bundle.manifest.artifacts
    return [
        *(
            ProfiledFile(bundle.path / held[format].path, format, bundle, held[format])
            for format in TIMED_FORMATS
            if format in held
        ),
        ProfiledFile(bundle.path, "keras", bundle),
    ]


def measure(
    chosen: Sequence[ProfiledFile],
    device: Device,
    threads: int,
    images: int | None,
    shapes: Shapes,
    found: Profiled,
) -> None:
    """Time each entry. On CUDA, an ONNX file has a row with copies and one with IO binding.

    Any `device` but "cpu" means that CUDA works. "auto" lets a file that it cannot run use the CPU.
    """
    plan: list[tuple[ProfiledFile, Placement | None, protocols.Subject]] = []
    for entry in chosen:
        where, placed = "cpu" if device == "cpu" else "cuda", None
        if (entry.format, where) == ("onnx", "cuda"):
            answer = protocols.attempt(entry.runtime, _place, entry.path, shapes)
            if not isinstance(answer, str):
                placed = answer
            elif device == "cuda":
                found.fail(entry.path, "timing", answer)
                continue
            else:
                where = "cpu"
                found.notes.append(f"{entry.path} was not timed on CUDA: {answer}.")
        for bound in (False, True) if placed else (False,):
            subject = protocols.Subject(
                Loadable(entry.runtime, entry.path, where, threads, bound, shapes),
                images or entry.test_images or protocols.WARM_UP_IMAGES,
                entry.samples(),
                may_shorten=images is None,
            )
            plan.append((entry, placed, subject))

    short = []
    timings = protocols.measure([subject for _, _, subject in plan])
    for (entry, placed, _), timing in zip(plan, timings, strict=True):
        if isinstance(timing, str):
            found.fail(entry.path, "timing", timing)
            continue
        found.rows.append(_row(entry, timing, placed))
        if timing.dynamic_inputs:
            listed = ", ".join(
                f"{n} at {describe(timing.inputs[n])}" for n in timing.dynamic_inputs
            )
            found.notes.append(
                f"{entry.path} has dynamic sizes, and was timed with {listed} (see --shape). "
                "Its budget is for the sizes stored in the file."
            )
        if images is None and timing.warm.images < (entry.test_images or 0):
            short.append(f"{entry.path} ({timing.warm.images})")
    if short:
        found.notes.append(
            "Passes over fewer images than the test set, to save time (see --images): "
            f"{', '.join(short)}."
        )


def _place(path: Path, shapes: Shapes) -> Placement:
    placed = placement.find(path, shapes)
    if placed.cpu_arithmetic or not placed.cuda:
        operators = ", ".join(placed.cpu_arithmetic or placed.cpu_shapes) or "everything"
        raise InputError(
            f"onnxruntime leaves {operators} on the CPU, so its time would not be CUDA's"
        )
    return placed


def _work(entry: ProfiledFile, timing: Timing) -> work.Work:
    if entry.bundle and entry.runtime in ("c", "keras"):
        spec = entry.bundle.manifest.spec
        return work.Work(
            sum((spec.folded_graph if entry.format == "c" else spec.graph).macs.values())
        )
    count = work.of_onnx if entry.format == "onnx" else work.of_tflite
    return count(entry.path, timing.inputs, timing.warm.batch_size)


def _row(entry: ProfiledFile, timing: Timing, placed: Placement | None) -> ProfileRow:
    done = _work(entry, timing)
    manifest = entry.bundle.manifest if entry.bundle else None
    dataset = manifest.dataset if manifest else None
    check = entry.artifact.verification if entry.artifact else None
    spec = manifest.spec if manifest and manifest.spec.model != "imported" else None
    published = None
    if spec and dataset and dataset.kind == "paper":
        published = paper.published(dataset.name, spec)
    return ProfileRow(
        artifact=str(entry.path),
        model=manifest.spec.model if manifest else str(entry.path),
        dataset=dataset.name if dataset else None,
        format=entry.format,
        precision=entry.artifact.precision if entry.artifact else None,
        parameters=manifest.parameters if manifest else done.parameters,
        paper_macs=spec.macs.branches if spec else None,
        executed_macs=done.macs,
        gmacs_per_second=None if done.macs is None else done.macs / timing.warm.mean_ms / 1e6,
        accuracy=check.accuracy if check else None,
        agreement=check.agreement if check else None,
        timing=timing,
        published=published,
        placement=placed,
    )
