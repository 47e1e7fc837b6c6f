"""Choosing the width of the activations, and the number of attention tiles."""

import math
from dataclasses import dataclass

from omniflex_edge import fold
from omniflex_edge.cortexm.cores import COUNTED_CORES
from omniflex_edge.cortexm.tflite import arena, cost
from omniflex_edge.cortexm.tflite.graph import read
from omniflex_edge.errors import CheckFailedError
from omniflex_edge.exporters.job import Job
from omniflex_edge.exporters.tflite import graph
from omniflex_edge.exporters.tflite.calibration import Calibration
from omniflex_edge.progress import bar
from omniflex_edge.runtimes.tflite import TfliteSession
from omniflex_edge.units import format_count


@dataclass(frozen=True)
class Candidate:
    bits: int
    tiles: int
    arena_bytes: int
    content: bytes


def choose(job: Job, calibration: Calibration) -> tuple[Candidate, str]:
    """The file to ship, and the reason for its precision."""
    options = job.options
    limits = [options.max_arena, options.target.ram_bytes if options.target else None]
    limit = min((size for size in limits if size is not None), default=None)

    def tiled(bits: int) -> Candidate:
        return _fewest_tiles(job, calibration, bits, limit)

    def fits(candidate: Candidate) -> bool:
        return limit is None or candidate.arena_bytes <= limit

    if options.precision != "auto":
        chosen, reason = tiled(int(options.precision[3:])), f"--precision {options.precision}"
    else:
        holds, reason = _int8_holds(job, calibration)
        chosen = tiled(8 if holds else 16)
        if holds and options.target and fits(wide := tiled(16)):
            counts = [
                cost.instructions(read(c.content), options.target.core) for c in (chosen, wide)
            ]
            if counts[0] and counts[1] and counts[1] < counts[0]:
                chosen = wide
                reason = (
                    f"int16 is faster on {options.target.name}: about {format_count(counts[1])} "
                    f"instructions against {format_count(counts[0])}"
                )
    if not fits(chosen):
        raise CheckFailedError(
            f"the TFLite Micro arena cannot be brought down to {limit:,} bytes. The smallest is "
            f"{math.ceil(chosen.arena_bytes / 1024)} KiB ({chosen.arena_bytes:,} bytes), with "
            f"{chosen.tiles} tile(s) and int{chosen.bits} activations ({reason}). "
            "--format c needs far less RAM"
        )
    return chosen, reason


def _int8_holds(job: Job, calibration: Calibration) -> tuple[bool, str]:
    """Whether int8 keeps the answers on held-out images. It stops as soon as it cannot."""
    session = TfliteSession(graph.build(job.model, calibration, 8))
    images, changed = job.held_out.floats(), 0
    # At most 2%, and few enough that a true rate of 4% is 2.5 standard deviations away.
    count = len(images)
    allowed = max(int(min(0.02 * count, 0.04 * count - 2.5 * math.sqrt(0.04 * 0.96 * count))), 0)
    with bar("trying int8", len(images), "image") as progress:
        for seen, image in enumerate(images[:, None], 1):
            changed += session.run(image).argmax() != fold.probabilities(job.model, image).argmax()
            if changed > allowed:
                return False, (
                    f"int8 changed {changed} answers in {seen} held-out training images, "
                    f"and may change {allowed} in {count}"
                )
            progress.update()
    return True, f"int8 kept {count - changed} of {count} held-out training answers"


def _fewest_tiles(job: Job, calibration: Calibration, bits: int, limit: int | None) -> Candidate:
    """The first tiling within `limit`, or else the smallest of all."""
    spec, target = job.weights.spec, job.options.target
    cores = (target.core,) if target else COUNTED_CORES

    def candidate(tiles: int) -> Candidate:
        content = graph.build(job.model, calibration, bits, tiles)
        parsed = read(content)
        # Also enough on a 64-bit host, so that the same header serves a firmware's unit tests.
        size = max(
            arena.arena_bytes(parsed, "host"), *(arena.arena_bytes(parsed, c) for c in cores)
        )
        return Candidate(bits, tiles, size, content)

    best = candidate(1)
    if limit is None or not spec.has_attention:
        return best
    # Only counts that shorten the longest tile can lower the peak.
    counts = sorted({math.ceil(spec.tokens / size) for size in range(1, spec.tokens)})
    for tiles in counts:
        if best.arena_bytes <= limit:
            break
        tried = candidate(tiles)
        if tried.arena_bytes < best.arena_bytes:
            best = tried
        elif tiles > 1.5 * best.tiles + 2:  # Each tile's bookkeeping now outweighs its saving.
            break
    return best
