"""The C library against TFLite Micro with CMSIS-NN, and against the float models.

OMNIFLEX_EDGE_SHARED names the folder with the trained models and TFLite Micro's figures. Arguments
choose some models by name. Needs qemu-system-arm; GCC's figures need arm-none-eabi-gcc. Exits 1 on
a missed bar. Emulated figures are cached, as they are for `budget`.
"""

import csv
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from omniflex_edge import datasets
from omniflex_edge.ccode.generate import write_library
from omniflex_edge.ccode.quantize import quantize
from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.budget import make_row
from omniflex_edge.cortexm.cores import COUNTED_CORES, TIMING
from omniflex_edge.cortexm.emulation import measure
from omniflex_edge.cortexm.emulation.firmware import STAGES
from omniflex_edge.cortexm.emulation.rows import to_cost
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.datasets import Preprocessing, Split
from omniflex_edge.exporters import c
from omniflex_edge.exporters.job import ExportJob, ExportOptions
from omniflex_edge.models import fold, paper
from omniflex_edge.models.spec import MODELS, ModelSpec, parse_stem
from omniflex_edge.models.weights import Weights
from omniflex_edge.reports.tables import Table, to_csv, to_markdown, to_terminal
from omniflex_edge.support.files import write_text
from omniflex_edge.support.units import format_count, format_size, format_time


class Bar(NamedTuple):
    times_fewer: tuple[int, int, int]
    ram_kib: int
    flash_kib: int


BARS = {
    "omnivig-digits": Bar((10, 10, 10), 3, 6),
    "omnivig-cifar10": Bar((8, 10, 10), 15, 10),
    "hybrid-digits": Bar((7, 7, 8), 7, 24),
    "hybrid-usps": Bar((7, 7, 8), 20, 24),
    "hybrid-cifar10": Bar((5, 5, 7), 100, 56),
}
MIN_AGREEMENT, MAX_ACCURACY_CHANGE = 97, 1
TEST_IMAGES = {
    "omnivig-digits": 360,
    "flexivit-digits": 360,
    "hybrid-digits": 360,
    "hybrid-usps": 2007,
    "hybrid-fashion-mnist-c32": 500,
    "hybrid-cifar10": 300,
}
UNTRAINED = {
    "omnivig-cifar10": paper.SETUPS["cifar10"].spec("omnivig"),
    "strided-mnist": ModelSpec(
        model="omnivig",
        input_shape=(28, 28, 1),
        classes=10,
        stem=parse_stem("16x3s2,32x3s2,64x3s1"),
        position=True,
    ),
}
FLOORS = {"cortex-m0plus": 1.5, "cortex-m4": 0.5, "cortex-m55": 1 / 16}
"""Arithmetic alone: three multiplies and three adds for 4 MACs, SMLAD for 2, VMLADAVA for 16."""
GCC = "arm-none-eabi-gcc"
REFERENCE = Path(__file__).parents[1] / "profiles" / "reference"


def load_dataset(name, shared):
    if "cifar10" in name:
        return datasets.load(shared / "data/samples/cifar10.npz")
    if "fashion-mnist" in name:
        return datasets.load("fashion-mnist", Path("/usr/share/datasets"))
    return datasets.load(name.partition("-")[2], shared / "data")


def load_weights(name, shared):
    if name in UNTRAINED:
        return Weights.random(UNTRAINED[name])
    from omniflex_edge.models.importing import import_weights

    return import_weights(shared / "models" / f"{name}.keras")


def agreement_row(name, job, session, missed):
    images, labels = job.test.floats(), job.test.labels
    found = session.predict(images).argmax(1)
    expected = fold.probabilities(job.model, images).argmax(1)
    pairs = (found, expected), (found, labels), (expected, labels)
    agreement, accuracy, float_accuracy = scores = [100 * np.mean(a == b) for a, b in pairs]
    if agreement < MIN_AGREEMENT:
        missed.append(f"{name}: agreement of {MIN_AGREEMENT}%")
    if round(abs(accuracy - float_accuracy), 6) > MAX_ACCURACY_CHANGE:
        missed.append(f"{name}: accuracy within {MAX_ACCURACY_CHANGE} point")
    return name, str(len(labels)), *(f"{score:.1f}%" for score in scores)


def bar_row(name, found, tflm, missed):
    """Only the default compiler answers to the bars, so `missed` may be None."""
    bar, core = BARS[name], found.core
    fewer = int(tflm["instructions"]) / found.instructions
    least = bar.times_fewer[COUNTED_CORES.index(core)]
    ram = None if core == "cortex-m55" else bar.ram_kib
    flash = bar.flash_kib if core == "cortex-m4" else None
    met = {
        f"{least}x fewer instructions": fewer >= least,
        f"{ram} KiB of RAM": not ram or found.ram_bytes <= ram * 1024,
        f"{flash} KiB of flash": not flash or found.flash_bytes <= flash * 1024,
    }
    if missed is not None:
        missed += [f"{name} on {core}: {what}" for what, good in met.items() if not good]
    return (
        *(name, core, format_count(found.instructions), format_count(int(tflm["instructions"]))),
        *(f"{fewer:.1f}x", f"{least}x"),
        *(format_size(found.ram_bytes), format_size(int(tflm["arena_bytes"])), str(ram or "")),
        *(format_size(found.flash_bytes), format_size(int(tflm["flash_bytes"])), str(flash or "")),
    )


def stage_row(name, spec, found):
    per_mac = found.instructions / spec.folded_macs.total
    shares = (f"{found.stages.get(stage, 0) / found.instructions:.0%}" for stage in STAGES)
    count = format_count(found.instructions)
    return name, found.core, count, f"{per_mac:.2f}", f"{FLOORS[found.core]:.2f}", *shares


def compare(shared, names):
    with (shared / "tflm" / "totals.csv").open() as stream:
        tflm = {(row["model"], row["core"]): row for row in csv.DictReader(stream)}
    bars = {cc: [] for cc in (None, GCC) if cc is None or shutil.which(cc)}
    stages, agreements, missed = [], [], []
    for name in names:
        print(f"Measuring {name}.", file=sys.stderr)
        options = ExportOptions(verify_images=TEST_IMAGES.get(name, 1))
        with tempfile.TemporaryDirectory() as temporary:
            weights, folder = load_weights(name, shared), Path(temporary)
            job = ExportJob.create(weights, load_dataset(name, shared), options, folder)
            session, image = c.write(job).session, job.test[:1].pixels()
            if name in TEST_IMAGES:
                agreements.append(agreement_row(name, job, session, missed))
            for core in COUNTED_CORES if name in BARS | UNTRAINED else ():
                found = measure(folder / "c", core, image)
                if found.instructions is None:
                    missed.append(f"{name} on {core}: unknown without qemu-system-arm")
                    continue
                stages.append(stage_row(name, weights.spec, found))
                for cc in bars if name in BARS else ():
                    built = measure(folder / "c", core, image, cc, extremes=False) if cc else found
                    bars[cc].append(bar_row(name, built, tflm[name, core], None if cc else missed))
    figures = ("instructions", "TFLM", "fewer", "bar", "RAM", "TFLM arena", "bar, KiB")
    columns = ("model", "core", *right(*figures, "flash", "TFLM", "bar, KiB"))
    tables = [
        *(
            Table(f"Emulated, {find_compiler(cc).description}", columns, rows)
            for cc, rows in bars.items()
        ),
        Table(
            "Instructions per MAC of the folded model, and each stage's share",
            ("model", "core", *right("instructions", "per MAC", "floor", *STAGES)),
            stages,
        ),
        Table(
            "The compiled library against the float model",
            ("model", *right("images", "agreement", "accuracy", "float accuracy")),
            agreements,
        ),
    ]
    print(to_terminal(tables))
    return missed


def right(*headings):
    return tuple(f">{heading}" for heading in headings)


def paper_rows(parts):
    for dataset, setup in paper.SETUPS.items():
        for model in MODELS:
            print(f"Measuring {model}-{dataset}.", file=sys.stderr)
            spec = setup.spec(model)
            noise = np.random.default_rng(0).integers(0, 256, (2, *spec.input_shape), np.uint8)
            quantized = quantize(fold.fold(Weights.random(spec)), Split(noise, np.zeros(2, int)))
            with tempfile.TemporaryDirectory() as temporary:
                folder = Path(temporary)
                write_library(
                    quantized,
                    folder,
                    name="model",
                    class_names=[str(index) for index in range(spec.classes)],
                    preprocessing=Preprocessing.for_shape(spec.input_shape),
                    golden=noise[:1],
                )
                for part in parts:
                    found = measure(folder, part.core, noise[:1], extremes=False)
                    yield dataset, spec, make_row(to_cost(f"{model}-{dataset}", found), part)


def write_reference():
    parts = [targets.load("nrf52840"), targets.load("rp2040")]
    rows, tables = list(paper_rows(parts)), []
    for part in parts:
        cells = [
            (
                *(dataset, spec.model, f"{spec.tokens} x {spec.width}"),
                *(format_size(row.ram_bytes), format_size(row.flash_bytes)),
                format_count(row.instructions),
                *(" to ".join(map(format_time, row.latency_ms)), row.verdict),
            )
            for dataset, spec, row in rows
            if row.target == part.name
        ]
        timing = TIMING[part.core]
        notes = [
            f"It has {format_size(part.ram_bytes)} of RAM and {format_size(part.flash_bytes)} of "
            f"flash. Latency is estimated at {timing.low} to {timing.high} cycles per instruction, "
            f"from {timing.basis}."
        ]
        notes += [
            "It runs from external flash: cache misses can add to that."
        ] * part.external_flash
        figures = right("tokens x width", "RAM", "flash", "instructions", "latency")
        title = f"{part.name}: {part.core} at {part.mhz:g} MHz"
        tables.append(Table(title, ("dataset", "model", *figures, "verdict"), cells, notes))
    method = [
        "Written by: python benchmarks/c_library.py --reference",
        f"RAM, flash and instructions are emulated. Each library was built with "
        f"{find_compiler().description} at -O2, and run under Unicorn. No board was used.",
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
        | {"instructions": row.instructions, "source": row.sources.instructions}
        | {"latency_low_ms": round(row.latency_ms[0], 3)}
        | {"latency_high_ms": round(row.latency_ms[1], 3), "latency_source": row.sources.latency}
        for dataset, spec, row in rows
    ]
    write_text(REFERENCE / "cortex-m.csv", to_csv(records))
    print(to_terminal(tables))
    return [f"{row.artifact} on {row.target}: {row.verdict}" for *_, row in rows if not row.fits]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(TEST_IMAGES | UNTRAINED)))
@click.option(
    "--reference", is_flag=True, help="Instead, write profiles/reference/cortex-m.md and .csv."
)
def main(names, reference):
    if reference:
        missed = write_reference()
    elif "OMNIFLEX_EDGE_SHARED" in os.environ:
        missed = compare(Path(os.environ["OMNIFLEX_EDGE_SHARED"]), names or TEST_IMAGES | UNTRAINED)
    else:
        print("Skipped the C benchmark: OMNIFLEX_EDGE_SHARED does not name the trained models.")
        return
    for miss in missed:
        print(f"MISSED by {miss}")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
