"""Fit omniflex_edge/ccode/cost.json to emulated builds of random shapes. Needs qemu-system-arm.

Run it after changing a kernel or the default compiler. Every fourth shape is first held out, to
report the error on unseen shapes; the stored figures then use all of them.
"""

import json
import math
import tempfile
from pathlib import Path

import click
import numpy as np
from scipy import optimize

from omniflex_edge.ccode import cost
from omniflex_edge.ccode.generate import write_library
from omniflex_edge.ccode.layout import Layout
from omniflex_edge.ccode.quantize import quantize
from omniflex_edge.cortexm.emulation import firmware, measurement
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.datasets import Preprocessing, Split
from omniflex_edge.models import fold
from omniflex_edge.models.spec import MODELS, Conv, ModelSpec
from omniflex_edge.models.weights import Weights

PATHS = {
    "cortex-m0plus": "portable",
    "cortex-m3": "portable",
    "cortex-m4": "dsp",
    "cortex-m55": "helium",
}
MAX_MACS = 5e6
MARGINS = {"code": 1024, "stack": 96}
"""Bytes on top of the tightest bound that covers every shape seen."""


def random_specs(count):
    rng, found = np.random.default_rng(0), 0
    while found < count:
        stem = [
            Conv(
                channels=rng.choice([4, 8, 10, 12, 16, 24, 32, 48, 64, 96, 128]),
                kernel=rng.choice([1, 3, 3, 3, 3, 5] + [2, 4, 5, 7, 7, 11] * (index == 0)),
                stride=rng.choice([1, 1, 2, 2, 2] + [4] * (index == 0)),
            )
            for index in range([1, 2, 3, 1, 2, 3, 4, 6][found % 8])
        ]
        side = int(rng.choice([8, 12, 16, 28, 32, 48, 64]))
        try:
            spec = ModelSpec(
                model=MODELS[found % 3],
                input_shape=(side, side, rng.choice([1, 3])),
                classes=rng.choice([2, 10, 10, 100]),
                stem=stem,
                heads=rng.choice([1, 2, 4]),
                position=rng.random() < 0.6,
            )
        except ValueError:  # too many tokens
            continue
        if spec.folded_macs.total < MAX_MACS:
            found += 1
            yield spec


def observe(spec):
    """Instructions, code and stack on each core."""
    pixels = np.random.default_rng(0).integers(0, 256, (4, *spec.input_shape), dtype=np.uint8)
    model = quantize(fold.fold(Weights.random(spec)), Split(pixels, np.zeros(4, np.int64)))
    found = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_library(
            model,
            folder,
            name="model",
            class_names=[""] * spec.classes,
            preprocessing=Preprocessing.for_shape(spec.input_shape),
            golden=pixels[:1],
        )
        for core, path in PATHS.items():
            source, header = folder / "model.c", folder / "model.h"
            built = firmware.build([source], header, core, find_compiler(), folder / core)
            run = measurement.emulate(built, pixels[0].tobytes(), spec)
            code = built.flash_bytes - cost.constant_bytes(Layout(spec, path))
            found[core] = {"instructions": run.instructions, "code": code, "stack": run.stack_bytes}
    return found


def solve(figure, features, targets):
    if figure == "instructions":  # least relative error
        relative = features / targets[:, None]
        scale = relative.max(0)
        return optimize.nnls(relative / scale, np.ones(len(targets)))[0] / scale
    weights = optimize.linprog(features.mean(0), A_ub=-features, b_ub=-targets).x
    weights[0] += MARGINS[figure]
    return np.ceil(weights)


def fit(core, specs, seen):
    build = {
        "cores": [each for each, built in measurement.BUILT_FOR.items() if built == core],
        "path": PATHS[core],
    }
    held = np.arange(len(specs)) % 4 == np.arange(len(specs)) // 8 % 4
    for figure in ("instructions", "code", "stack"):
        count = cost.loops if figure == "instructions" else cost.parts
        counts = [count(Layout(spec, PATHS[core])) for spec in specs]
        features = np.array([list(each.values()) for each in counts], float)
        targets = np.array([each[core][figure] for each in seen], float)
        over = features[held] @ solve(figure, features[~held], targets[~held]) - targets[held]
        if figure == "instructions":
            error = np.abs(over) / targets[held]
            print(f"{core} instructions: off by {error.mean():.1%}, at worst {error.max():.1%}")
        else:
            print(f"{core} {figure}: over by {math.floor(over.min())} to {over.max():.0f} bytes")
        weights = solve(figure, features, targets)
        build[figure] = {n: float(f"{w:.4g}") for n, w in zip(counts[0], weights, strict=True)}
    return build


@click.command(help=__doc__)
@click.option("--shapes", default=56, show_default=True)
def main(shapes):
    specs = list(random_specs(shapes))
    seen = [observe(spec) for spec in specs]
    builds = [fit(core, specs, seen) for core in PATHS]
    fitted = {"format_version": 1, "compiler": find_compiler().description, "builds": builds}
    cost.FITTED.write_text(json.dumps(fitted, indent=1) + "\n")


if __name__ == "__main__":
    main()
