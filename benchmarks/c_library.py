"""The C library against TFLite Micro with CMSIS-NN, and against the models that it was made from.

OMNIFLEX_EDGE_SHARED names the folder with the trained models and TFLite Micro's figures. Arguments
choose some models by name. Without any, the smaller of the paper's models are also held to their
recorded counts, which needs nothing from that folder. Exits 1 on a missed bar. What needs a tool or
data that is missing is skipped. Emulated figures are cached, as they are for `budget`.
"""

import csv
import math
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from libraries import write_classifier

from omniflex_edge import datasets
from omniflex_edge.api.importing import ModelFile
from omniflex_edge.api.reading import read_model
from omniflex_edge.cortexm import latency, targets
from omniflex_edge.cortexm.budget import make_row
from omniflex_edge.cortexm.cores import COUNTED_CORES
from omniflex_edge.cortexm.emulation import measure
from omniflex_edge.cortexm.emulation.rows import to_cost
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.models import paper
from omniflex_edge.models.spec import MODELS
from omniflex_edge.models.weights import Weights
from omniflex_edge.reports.tables import Table, to_csv, to_markdown, to_terminal
from omniflex_edge.runtimes.c import CSession
from omniflex_edge.support.files import write_text
from omniflex_edge.support.units import format_count, format_size, format_time


class Bar(NamedTuple):
    times_fewer: tuple[float, float, float]
    """On M0+, M4 and M55. In instructions, but for MLPerf's where cycles are counted."""
    ram_kib: int
    flash_kib: int | None = None
    """On M4. Without one, three quarters of TFLite Micro's on every core."""
    record: float | None = None
    """How much faster than CMSIS-NN the best engine was on an M4 board."""


BARS = {
    "mlperf-resnet": Bar((2.5, 2.2, 1.6), 28, record=2.4),
    "mlperf-kws": Bar((2.5, 1.9, 1.6), 14, record=2.3),
    "mlperf-vww": Bar((2.5, 2.8, 1.6), 52, record=3.4),
    "omnivig-digits": Bar((10, 10, 10), 3, 6),
    "omnivig-cifar10": Bar((8, 10, 10), 15, 10),
    "hybrid-digits": Bar((7, 7, 8), 7, 24),
    "hybrid-usps": Bar((7, 7, 8), 20, 24),
    "hybrid-cifar10": Bar((5, 5, 7), 100, 56),
}
TEST_IMAGES = {
    "omnivig-digits": 360,
    "flexivit-digits": 360,
    "hybrid-digits": 360,
    "hybrid-usps": 2007,
    "hybrid-fashion-mnist-c32": 500,
    "hybrid-cifar10": 300,
    "sharp-flexivit": 500,
}
MIN_AGREEMENT, MAX_ACCURACY_CHANGE = 98, 1
MAX_GROWTH, QUICK_MACS = 0.02, 2e7
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
REFERENCE = Path(__file__).parents[1] / "profiles" / "reference"


def load_dataset(name, shared):
    if "cifar10" in name:
        return datasets.load(shared / "data/samples/cifar10.npz")
    if "fashion-mnist" in name:
        return datasets.load("fashion-mnist", FASHION_MNIST.parent)
    return datasets.load("mnist" if "sharp" in name else name.partition("-")[2], shared / "data")


def load_folded(name, shared):
    if name == "omnivig-cifar10":
        return Weights.random(paper.SETUPS["cifar10"].spec("omnivig")).folded
    path = shared / ("cases" if "sharp" in name else "models") / f"{name}.keras"
    if name.startswith("mlperf"):
        path = shared / "tflm/models" / f"{name}.tflite"
    return ModelFile(path, read_model(path), None, None).source.model.folded


def load_tflm(shared):
    found = {}
    for name in ("totals.csv", "cycles.csv"):
        with (shared / "tflm" / name).open() as stream:
            for row in csv.DictReader(stream):
                key = row.pop("model"), row.pop("core")
                found.setdefault(key, {}).update({k: int(v) for k, v in row.items() if v})
    return found


def agreement_row(name, folded, folder, test, missed):
    found = CSession(folder).predict(test.floats()).argmax(1)
    expected = folded.predict(test.floats()).argmax(1)
    pairs = (found, expected), (found, test.labels), (expected, test.labels)
    agreement, accuracy, float_accuracy = scores = [100 * np.mean(a == b) for a, b in pairs]
    if agreement < MIN_AGREEMENT:
        missed.append(f"{name}: agreement of {MIN_AGREEMENT}%")
    if round(abs(accuracy - float_accuracy), 6) > MAX_ACCURACY_CHANGE:
        missed.append(f"{name}: accuracy within {MAX_ACCURACY_CHANGE} point")
    return name, str(len(test)), *(f"{score:.1f}%" for score in scores)


def bar_row(name, found, tflm, missed):
    bar, core = BARS[name], found.core
    fewer = {"instructions": tflm["instructions"] / found.instructions}
    if "cycles" in tflm:
        fewer["cycles"] = tflm["cycles"] / found.cycles
    unit = "cycles" if bar.record and "cycles" in fewer else "instructions"
    least = bar.times_fewer[COUNTED_CORES.index(core)]
    met = {f"{least}x fewer {unit}": fewer[unit] >= least}
    if bar.record or core != "cortex-m55":
        met[f"{bar.ram_kib} KiB of RAM"] = found.ram_bytes <= bar.ram_kib * 1024
    if not bar.flash_kib:
        met["3/4 of the flash"] = found.flash_bytes <= 0.75 * tflm["flash_bytes"]
    elif core == "cortex-m4":
        met[f"{bar.flash_kib} KiB of flash"] = found.flash_bytes <= bar.flash_kib * 1024
    missed += [f"{name} on {core}: {what}" for what, good in met.items() if not good]
    return (
        *(name, core, format_count(found.cycles) if found.cycles else ""),
        f"{fewer['cycles']:.2f}x" if "cycles" in fewer else "",
        f"{bar.record}x" if bar.record and core == "cortex-m4" else "",
        *(format_count(found.instructions), f"{fewer['instructions']:.2f}x", f"{least}x {unit}"),
        *(format_size(found.ram_bytes), format_size(tflm["arena_bytes"])),
        *(format_size(found.flash_bytes), format_size(tflm["flash_bytes"])),
    )


def stage_row(name, graph, found):
    counts = found.stage_cycles or found.stages
    total, unit = sum(counts.values()), "cycles" if found.cycles else "instructions"
    ranked = sorted(counts, key=counts.get, reverse=True)
    shares = ", ".join(f"{stage} {counts[stage] / total:.0%}" for stage in ranked[:4])
    return name, found.core, f"{total / sum(graph.macs.values()):.2f} {unit}", shares


def compare(shared, names, cc):
    tflm, bars, stages, agreements, missed = load_tflm(shared), [], [], [], []
    for name in names:
        if "fashion-mnist" in name and not FASHION_MNIST.exists():
            print(f"Skipped {name}: it needs {FASHION_MNIST}.")
            continue
        print(f"Measuring {name}.", file=sys.stderr)
        folded = load_folded(name, shared)
        data = None if folded.quantization else load_dataset(name, shared)
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            image = write_classifier(folded, folder, data and data.train.shuffled(512).floats())
            if name in TEST_IMAGES:
                test = data.test.shuffled(TEST_IMAGES[name])
                agreements.append(agreement_row(name, folded, folder, test, missed))
            for core in COUNTED_CORES if name in BARS else ():
                # TFLite Micro's counts are of one image of noise too.
                found = measure(folder, core, image, cc, extremes=False)
                if found.instructions is None:
                    print(f"Skipped {name} on {core}: it needs qemu-system-arm.")
                    continue
                stages.append(stage_row(name, folded.graph, found))
                bars.append(bar_row(name, found, tflm[name, core], missed))
    times = right("cycles", "fewer", "record", "instructions", "fewer", "bar")
    tables = [
        Table(
            f"Against TFLite Micro with CMSIS-NN, built with {find_compiler(cc).description}",
            ("model", "core", *times, *right("RAM", "TFLM arena", "flash", "TFLM")),
            bars,
            ["Both are emulated, with no wait states. MLPerf Tiny's records were set on boards."],
        ),
        Table("Where the time goes", ("model", "core", ">per MAC", "slowest stages"), stages),
        Table(
            "The compiled library against the float model",
            ("model", *right("images", "agreement", "accuracy", "float accuracy")),
            agreements,
        ),
    ]
    print(to_terminal(table for table in tables if table.rows))
    return missed


def right(*headings):
    return tuple(f">{heading}" for heading in headings)


def paper_rows(parts, most_macs=math.inf):
    for dataset, setup in paper.SETUPS.items():
        for model in MODELS:
            spec = setup.spec(model)
            if spec.folded_macs.total > most_macs:
                continue
            print(f"Measuring {model}-{dataset}.", file=sys.stderr)
            with tempfile.TemporaryDirectory() as temporary:
                folder = Path(temporary)
                image = write_classifier(Weights.random(spec).folded, folder)
                for part in parts:
                    found = measure(folder, part.core, image, extremes=False)
                    yield dataset, spec, make_row(to_cost(f"{model}-{dataset}", found), part)


def against_record(parts):
    with (REFERENCE / "cortex-m.csv").open() as stream:
        record = {(r["dataset"], r["model"], r["target"]): r for r in csv.DictReader(stream)}
    figures, cells, missed = ("instructions", "cycles", "ram_bytes", "flash_bytes"), [], []
    for dataset, spec, row in paper_rows(parts, QUICK_MACS):
        old = record[dataset, spec.model, row.target]
        growth = {figure: getattr(row, figure) / int(old[figure]) - 1 for figure in figures}
        cells.append((row.artifact, row.target, *(f"{each:+.1%}" for each in growth.values())))
        missed += [
            f"{row.artifact} on {row.target}: {figure} within {MAX_GROWTH:.0%} of the record"
            for figure in figures
            if growth[figure] > MAX_GROWTH
        ]
    columns = ("model", "part", *right("instructions", "cycles", "RAM", "flash"))
    print(to_terminal([Table("Against profiles/reference/cortex-m.csv", columns, cells)]))
    return missed


def write_reference(parts):
    rows, tables = list(paper_rows(parts)), []
    for part in parts:
        cells = [
            (
                *(dataset, spec.model, f"{spec.tokens} x {spec.width}"),
                *(format_size(row.ram_bytes), format_size(row.flash_bytes)),
                *(format_count(row.instructions), format_count(row.cycles)),
                *(" to ".join(map(format_time, row.latency_ms)), row.verdict),
            )
            for dataset, spec, row in rows
            if row.target == part.name
        ]
        notes = [
            f"It has {format_size(part.ram_bytes)} of RAM and {format_size(part.flash_bytes)} of "
            f"flash. Latency is estimated at {latency.factor(part, 'c')}."
        ]
        notes += [
            "It runs from external flash, and the latency includes reading the weights from there."
        ] * part.external_flash
        figures = right("tokens x width", "RAM", "flash", "instructions", "cycles", "latency")
        title = f"{part.name}: {part.core} at {part.mhz:g} MHz"
        tables.append(Table(title, ("dataset", "model", *figures, "verdict"), cells, notes))
    method = [
        "Written by: python benchmarks/c_library.py --reference",
        "RAM, flash, instructions and cycles at zero wait states are emulated. Each library was "
        f"built with {find_compiler().description} at -O2, and run under Unicorn, not a board.",
        "RAM is the image, the workspace and the stack. Flash is the library's code and constants.",
        "Each model has the paper's shape and random weights, and classifies one image of noise. "
        "Values change the cost only slightly, by way of a few branches.",
    ]
    title = "The paper's 24 models as C libraries"
    tables.append(Table("Method", (), (), method))
    write_text(REFERENCE / "cortex-m.md", to_markdown(title, tables))
    records = [
        {"dataset": dataset, "model": spec.model}
        | row.model_dump(include={"target", "core", "mhz", "fits", "ram_bytes", "flash_bytes"})
        | {"instructions": row.instructions, "cycles": row.cycles}
        | {"source": row.sources.instructions}
        | {"latency_low_ms": round(row.latency_ms[0], 3)}
        | {"latency_high_ms": round(row.latency_ms[1], 3), "latency_source": row.sources.latency}
        for dataset, spec, row in rows
    ]
    write_text(REFERENCE / "cortex-m.csv", to_csv(records))
    print(to_terminal(tables))
    return [f"{row.artifact} on {row.target}: {row.verdict}" for *_, row in rows if not row.fits]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(BARS | TEST_IMAGES)))
@click.option("--cc", help="Another compiler. The bars are set for the default one.")
@click.option(
    "--reference", is_flag=True, help="Instead, write profiles/reference/cortex-m.md and .csv."
)
def main(names, cc, reference):
    parts = [targets.load("nrf52840"), targets.load("rp2040")]
    if reference:
        missed = write_reference(parts)
    else:
        missed = [] if names or cc else against_record(parts)
        if shared := os.environ.get("OMNIFLEX_EDGE_SHARED"):
            missed += compare(Path(shared), names or BARS | TEST_IMAGES, cc)
        else:
            print("Skipped the comparison with TFLite Micro: OMNIFLEX_EDGE_SHARED is not set.")
    for miss in missed:
        print(f"MISSED by {miss}")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
