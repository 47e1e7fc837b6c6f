"""Fit the TFLite Micro cost model, write its coefficients, and print its error as Markdown.

    python benchmarks/fit_cost_model.py MEASUREMENTS

MEASUREMENTS is a folder of whole models (models/*.tflite) with their emulated counts (nodes.csv,
totals.csv) and published board times (boards.csv). They are fitted together with the single
operators in kernel_counts.csv. firmware_notes/budgets.md says how all of these were measured.
"""

import argparse
import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
from scipy.optimize import nnls

from omniflex_edge.cortexm.cores import COUNTED_CORES, ISA, Core, Isa, latency_ms
from omniflex_edge.cortexm.tflm import arena, cost, loops
from omniflex_edge.tflite import read
from omniflex_edge.tflite.read import Operator, OperatorOptions, Tensor

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Sample:
    model: str | None
    """None for an operator that was measured alone."""
    trips: loops.Loops
    instructions: int


def table(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))


def tensors(text: str) -> tuple[Tensor, ...]:
    """Each is `type:shape`, then any of `:c` (constant), `:p` (per channel), `:z` (zero point)."""
    found = []
    for word in text.split():
        dtype, shape, *flags = word.split(":")
        lengths = tuple(int(length) for length in shape.split("x") if length)
        scales, zero = np.ones(1 + ("p" in flags), np.float32), np.array([int("z" in flags)])
        found.append(Tensor(0, dtype, lengths, "c" in flags, scales=scales, zero_points=zero))
    return tuple(found)


def operator(row: dict[str, str]) -> Operator:
    def pair(key: str) -> tuple[int, int]:
        height, width = (row[key] or "1x1").split("x")
        return int(height), int(width)

    adjoint = row["adjoint"]
    options = OperatorOptions(
        pair("window"), pair("stride"), pair("dilation"), "x" in adjoint, "y" in adjoint
    )
    return Operator(row["op"], tensors(row["inputs"]), tensors(row["outputs"]), options)


def samples(folder: Path, graphs: dict[str, read.Subgraph], core: Core) -> list[Sample]:
    measured: list[tuple[str | None, Operator, str]] = [
        (None, operator(row), row[core]) for row in table(HERE / "kernel_counts.csv")
    ]
    measured += [
        (row["model"], graphs[row["model"]].operators[int(row["node"])], row["instructions"])
        for row in table(folder / "nodes.csv")
        if row["core"] == core
    ]
    return [
        Sample(model, trips, int(count))
        for model, op, count in measured
        if (trips := loops.count(op, ISA[core]))
    ]


def fit(group: list[Sample]) -> dict[str, float]:
    """Loop lengths for one kernel: none negative, and the least squared relative error."""
    # A classifier's int8 SOFTMAX skips the scores far below the winner, which can save three
    # quarters of its work. The model costs the full path, so those rows are tested but not fitted.
    group = [s for s in group if s.trips.kernel != "SOFTMAX int8" or s.trips.counts["row"] > 1]
    names = sorted({name for sample in group for name in sample.trips.counts})
    matrix = np.array(
        [[s.trips.counts.get(name, 0) / s.instructions for name in names] for s in group]
    )
    norms = np.linalg.norm(matrix, axis=0)
    lengths = nnls(matrix / norms, np.ones(len(group)), maxiter=10_000)[0] / norms
    return {name: round(float(length), 3) for name, length in zip(names, lengths, strict=True)}


def by_kernel(found: list[Sample]) -> dict[str, list[Sample]]:
    groups = defaultdict(list)
    for sample in found:
        groups[sample.trips.kernel].append(sample)
    return dict(sorted(groups.items()))


def left_out_errors(found: list[Sample]) -> dict[str, float]:
    """Each model's error in total instructions, under a fit that has not seen it."""
    predicted: dict[str, float] = defaultdict(float)
    actual: dict[str, int] = defaultdict(int)
    for group in by_kernel(found).values():
        for model in {sample.model for sample in group if sample.model}:
            lengths = fit([sample for sample in group if sample.model != model])
            for sample in (sample for sample in group if sample.model == model):
                predicted[model] += sample.trips.instructions(lengths) or 0
                actual[model] += sample.instructions
    return {model: predicted[model] / actual[model] - 1 for model in actual}


def code_sizes(core: Core) -> dict[str, int]:
    rows = table(HERE / "kernel_code.csv")
    return {row["needed_by"]: int(row[core]) for row in rows if int(row[core])}


def print_errors(
    folder: Path, graphs: dict[str, read.Subgraph], found: dict[Core, list[Sample]]
) -> None:
    totals = table(folder / "totals.csv")
    print("| Core | Models | Mean error | Worst error | Arena, bytes over | Worst flash error |")
    print("|---|---|---|---|---|---|")
    for core in COUNTED_CORES:
        errors = list(left_out_errors(found[core]).values())
        rows = [(graphs[row["model"]], row) for row in totals if row["core"] == core]
        over = [arena.arena_bytes(model, core) - int(row["arena_bytes"]) for model, row in rows]
        flash = [
            cast(int, cost.flash_bytes(model, core)) / int(row["flash_bytes"]) - 1
            for model, row in rows
            if row["flash_bytes"]
        ]
        print(
            f"| {core} | {len(errors)} | {np.mean(np.abs(errors)):.1%} "
            f"| {max(errors, key=abs):+.1%} | {min(over)} to {max(over)} "
            f"| {max(flash, key=abs):+.1%} |"
        )
    boards, held = table(folder / "boards.csv"), 0
    for row in boards:
        core = cast(Core, row["core"])
        count = cast(int, cost.instructions(graphs[row["model"]], core))
        low, high = latency_ms(core, count, float(row["mhz"]))
        held += low <= float(row["latency_ms"]) <= high
    print(f"\nThe latency range holds {held} of {len(boards)} board times.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measurements", type=Path)
    folder = parser.parse_args().measurements
    graphs = {path.stem: read.load(path) for path in (folder / "models").glob("*.tflite")}
    found = {core: samples(folder, graphs, core) for core in COUNTED_CORES}
    lengths: dict[Isa, dict[str, dict[str, float]]] = {
        ISA[core]: {kernel: fit(group) for kernel, group in by_kernel(found[core]).items()}
        for core in COUNTED_CORES
    }
    code = {ISA[core]: code_sizes(core) for core in COUNTED_CORES}
    cost.Coefficients(loops=lengths, code=code).save(cost.COEFFICIENTS)
    print_errors(folder, graphs, found)


if __name__ == "__main__":
    main()
