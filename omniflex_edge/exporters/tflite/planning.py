"""Choosing the width of the activations, the output, and the number of attention tiles."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from omniflex_edge.backends.tflite import lower
from omniflex_edge.backends.tflite.calibration import TfliteCalibration
from omniflex_edge.cortexm.cores import COUNTED_CORES
from omniflex_edge.cortexm.tflm import arena, cost, estimate
from omniflex_edge.exporters.job import ExportJob
from omniflex_edge.exporters.verify.raw import MOST_ERROR, output_errors
from omniflex_edge.graph import ops
from omniflex_edge.graph.signature import Signature
from omniflex_edge.runtimes.loading import open_tflite
from omniflex_edge.runtimes.tflite_classifier import TfliteClassifier
from omniflex_edge.support.errors import CheckFailedError
from omniflex_edge.support.progress import bar
from omniflex_edge.support.units import format_count
from omniflex_edge.tflite.read import read

_CLEAR_LEAD = 2 / 256
_LEAST_OBJECTS_KEPT = 96
_TIES_MATTER_BELOW = 95
"""Per cent of the float answers."""


@dataclass(frozen=True)
class Candidate:
    bits: int
    tiles: int
    arena_bytes: int
    content: bytes
    limit: int | None = None
    """The largest arena that the options allow."""

    @property
    def fits(self) -> bool:
        return self.limit is None or self.arena_bytes <= self.limit


def choose(job: ExportJob, calibration: TfliteCalibration) -> tuple[Candidate, str]:
    """The file to ship, and the reason for its precision."""
    chosen, reason = _by_precision(job, calibration, job.options.logits)
    # Steps of 1/256 cannot rank many classes of like probability.
    if (
        not (job.options.logits or ends_of(job))
        and (tied := _agreement(job, chosen)) < _TIES_MATTER_BELOW
    ):
        other, other_reason = _by_precision(job, calibration, logits=True)
        if _agreement(job, other) > tied:
            chosen = other
            reason = f"{other_reason}; it gives logits, as int8 probabilities kept {tied:.1f}%"
    return _fitting(chosen, reason), reason


def ends_of(job: ExportJob) -> Signature | None:
    """None for a classifier, whose file may end in either of two ways."""
    return None if job.model.task.kind == "classify" else job.model.ends


def as_it_is(job: ExportJob, imported: bytes) -> Candidate:
    return _fitting(_candidate(job, imported, 8, 1), "as imported")


def _fitting(chosen: Candidate, reason: str) -> Candidate:
    if not chosen.fits:
        raise CheckFailedError(
            f"the TFLite Micro arena cannot be brought down to {chosen.limit:,} bytes. The "
            f"smallest is {math.ceil(chosen.arena_bytes / 1024)} KiB ({chosen.arena_bytes:,} "
            f"bytes), with {chosen.tiles} tile(s) and int{chosen.bits} activations ({reason}). "
            "--format c needs far less RAM"
        )
    return chosen


def _agreement(job: ExportJob, chosen: Candidate) -> float:
    """In per cent, as verification will find it. Answers that no tie can change are not run."""
    second, best = np.sort(job.expected)[:, -2:].T
    if 100 * np.mean(best - second > _CLEAR_LEAD) >= _TIES_MATTER_BELOW:
        return 100
    found = TfliteClassifier(chosen.content).predict(job.test.floats())
    return 100 * float(np.mean(found.argmax(1) == job.expected.argmax(1)))


def _by_precision(
    job: ExportJob, calibration: TfliteCalibration, logits: bool
) -> tuple[Candidate, str]:
    precision, target = job.options.precision, job.options.target
    tiled = cache(lambda bits: _fewest_tiles(job, calibration, bits, logits))
    if precision != "auto":
        return tiled(int(precision[3:])), f"--precision {precision}"
    if target and tiled(16).fits:
        narrow, wide = (cost.instructions(read(tiled(b).content), target.core) for b in (8, 16))
        if narrow and wide and wide < narrow:
            return tiled(16), (
                f"int16 is faster on {target.name}: about {format_count(wide)} instructions "
                f"against {format_count(narrow)}"
            )
    holds, reason = _int8_holds(job, lower.build(calibration, 8, 1, logits, ends_of(job)))
    return tiled(8 if holds else 16), reason


def _int8_holds(job: ExportJob, content: bytes) -> tuple[bool, str]:
    """Whether int8 keeps the answers on held-out images. It stops as soon as it cannot."""
    session = open_tflite(content, job.model.task)
    if (task := job.model.task).kind == "detect":
        images = job.held_out.floats()
        kept = task.agreement(session.predict(images), job.model.folded.predict(images))
        return kept >= _LEAST_OBJECTS_KEPT, (
            f"int8 kept {kept:.1f}% of the objects in {len(images)} held-out training images"
        )
    if ends := ends_of(job):
        found = output_errors(ends.outputs, session.predict(job.test.floats()), job.expected)
        worst = max((error.share for error in found if error.spread), default=0)
        return worst < MOST_ERROR / 2, f"int8 is off by up to {worst:.0%} of an output's spread"
    images, changed = job.held_out.floats(), 0
    # At most 2%, and few enough that a true rate of 4% is 2.5 standard deviations away.
    count = len(images)
    allowed = max(int(min(0.02 * count, 0.04 * count - 2.5 * math.sqrt(0.04 * 0.96 * count))), 0)
    with bar("trying int8", len(images), "image") as progress:
        for seen, image in enumerate(images[:, None], 1):
            changed += session.run(image).argmax() != job.model.folded.predict(image).argmax()
            if changed > allowed:
                return False, (
                    f"int8 changed {changed} answers in {seen} held-out training images, "
                    f"and may change {allowed} in {count}"
                )
            progress.update()
    return True, f"int8 kept {count - changed} of {count} held-out training answers"


def _candidate(job: ExportJob, content: bytes, bits: int, tiles: int) -> Candidate:
    target, parsed = job.options.target, read(content)
    cores = (target.core,) if target else COUNTED_CORES
    # Also enough on a 64-bit host, so that the same header serves a firmware's unit tests.
    size = max(arena.arena_bytes(parsed, "host"), *(arena.arena_bytes(parsed, c) for c in cores))
    limits = [] if job.options.max_arena is None else [job.options.max_arena]
    if target:
        limits.append(max(target.ram_bytes - estimate.ram_outside_arena(parsed), 0))
    return Candidate(bits, tiles, size, content, min(limits, default=None))


def _fewest_tiles(
    job: ExportJob, calibration: TfliteCalibration, bits: int, logits: bool
) -> Candidate:
    """The first tiling that fits, or else the smallest of all."""
    graph = calibration.network.graph
    maps = [
        graph.shapes[node.name]
        for node in graph.nodes
        if isinstance(node.op, ops.Attention | ops.DotAttention)
    ]
    tokens = min((rows * columns for rows, columns, _ in maps), default=1)

    def candidate(tiles: int) -> Candidate:
        return _candidate(
            job, lower.build(calibration, bits, tiles, logits, ends_of(job)), bits, tiles
        )

    best = candidate(1)
    # Only counts that shorten the longest tile can lower the peak.
    counts = sorted({math.ceil(tokens / size) for size in range(1, tokens)})
    for tiles in counts:
        if best.fits:
            break
        tried = candidate(tiles)
        if tried.arena_bytes < best.arena_bytes:
            best = tried
        elif tiles > 1.5 * best.tiles + 2:  # Each tile's bookkeeping now outweighs its saving.
            break
    return best
