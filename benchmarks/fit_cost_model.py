"""Fit the TFLite Micro cost model, write its coefficients, and print its error as Markdown.

    python benchmarks/fit_cost_model.py MEASUREMENTS

MEASUREMENTS is a folder of whole models (models/*.tflite) with their emulated instructions
(nodes.csv, totals.csv) and cycles (cycles.csv). Instructions are fitted to those and to the single
operators in kernel_counts.csv, and cycles to the single operators alone.
firmware_notes/tflm-estimates.md says how all of these were measured.
"""

import argparse
import csv
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np
from scipy.optimize import nnls

from omniflex_edge.cortexm.cores import COUNTED_CORES, CYCLE_CORES, ISA, Core
from omniflex_edge.cortexm.tflm import arena, cost, loops
from omniflex_edge.tflite import read
from omniflex_edge.tflite.read import Operator, OperatorOptions, Tensor

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Sample:
    model: str | None
    """None for an operator that was measured alone."""
    trips: loops.Loops
    cost: int
    """Instructions or cycles."""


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


@cache
def single_operators() -> list[tuple[Operator, dict[str, str]]]:
    return [(operator(row), row) for row in table(HERE / "kernel_counts.csv")]


def single_samples(core: Core, column: str) -> list[Sample]:
    return [
        Sample(None, trips, int(row[column]))
        for op, row in single_operators()
        if (trips := loops.count(op, ISA[core]))
    ]


def cycle_samples(core: Core) -> list[Sample]:
    return single_samples(core, f"{core} cycles")


def instruction_samples(folder: Path, graphs: dict[str, read.Subgraph], core: Core) -> list[Sample]:
    return single_samples(core, core) + [
        Sample(row["model"], trips, int(row["instructions"]))
        for row in table(folder / "nodes.csv")
        if row["core"] == core
        and (trips := loops.count(graphs[row["model"]].operators[int(row["node"])], ISA[core]))
    ]


def fit(group: list[Sample]) -> dict[str, float]:
    """Loop lengths for one kernel: none negative, and the least squared relative error."""
    # A classifier's int8 SOFTMAX skips the scores far below the winner, which can save three
    # quarters of its work. The model costs the full path, so those rows are tested but not fitted.
    group = [s for s in group if s.trips.kernel != "SOFTMAX int8" or s.trips.counts["row"] > 1]
    names = sorted({name for sample in group for name in sample.trips.counts})
    matrix = np.array([[s.trips.counts.get(name, 0) / s.cost for name in names] for s in group])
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
                predicted[model] += sample.trips.cost(lengths) or 0
                actual[model] += sample.cost
    return {model: predicted[model] / actual[model] - 1 for model in actual}


def code_sizes() -> dict[str, dict[Core, int]]:
    rows = table(HERE / "kernel_code.csv")
    return {row["needed_by"]: {core: int(row[core]) for core in cost.BUILT_CORES} for row in rows}


def fit_all(found: list[Sample]) -> cost.Lengths:
    return {kernel: fit(group) for kernel, group in by_kernel(found).items()}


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
    print("\n| Model | Core | Error in cycles |\n|---|---|---|")
    for row in table(folder / "cycles.csv"):
        cycles = cast(int, cost.cycles(graphs[row["model"]], cast(Core, row["core"])))
        print(f"| {row['model']} | {row['core']} | {cycles / int(row['cycles']) - 1:+.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measurements", type=Path)
    folder = parser.parse_args().measurements
    graphs = {path.stem: read.load(path) for path in (folder / "models").glob("*.tflite")}
    found = {core: instruction_samples(folder, graphs, core) for core in cost.BUILT_CORES}
    cost.Coefficients(
        instructions={core: fit_all(samples) for core, samples in found.items()},
        cycles={core: fit_all(cycle_samples(core)) for core in CYCLE_CORES},
        code=code_sizes(),
    ).save(cost.COEFFICIENTS)
    print_errors(folder, graphs, found)


if __name__ == "__main__":
    main()
