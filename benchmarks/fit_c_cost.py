"""Fit backends/c/cost.json to emulated builds of random shapes. Needs qemu-system-arm.

Run it after changing a kernel or the default compiler. Every fifth shape is first held out, to
report the error on unseen shapes; the stored figures then use all of them.
"""

import json
import math
import tempfile
from collections import Counter
from pathlib import Path

import click
import numpy as np
from libraries import write_classifier, write_detector_network
from scipy import optimize

from omniflex_edge.backends.c import cost
from omniflex_edge.cortexm.cores import CORES, ISA, PATH_OF, TRACED_CORES
from omniflex_edge.cortexm.emulation.measurement import BUILT_FOR, measure
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.graph import Network, Window, ops, passes
from omniflex_edge.graph.builder import Builder
from omniflex_edge.models.cells import Cells
from omniflex_edge.models.spec import MODELS, ModelSpec
from omniflex_edge.models.stem import parse_stem
from omniflex_edge.tasks import Classify, Detect

ATTENTION_STAGES = ("queries", "scores", "softmax", "context", "output", "norm")
WIDTHS = [8, 10, 12, 16, 24, 32, 48, 64, 96, 128]
VARIANTS = [{}, {"fusion": "gated"}, {}, {"depth": 2}, {}, {"window": 5}]
MAX_MACS = 4e6
MARGINS = {"code": 2048, "stack": 160}
"""Bytes on top of the tightest bound that covers every shape seen."""


def random_stem(rng, style):
    """Plain convolutions, MobileNet's blocks, or a mixture with residuals and pooling."""

    def conv(kernels, strides=(1, 1, 2, 2)):
        return f"{rng.choice(WIDTHS)}x{rng.choice(kernels)}s{rng.choice(strides)}"

    def separable():
        return f"dw{rng.choice([3, 3, 3, 3, 5])}s{rng.choice([1, 1, 2])},{conv([1], [1])}"

    def residual():
        width = rng.choice(WIDTHS[:6])
        return f"{width}x1s1,{rng.choice(WIDTHS)}x1s1,dw3s1,{width}x1s1:linear,add3"

    def pooling():
        return f"{rng.choice(['max', 'avg'])}{rng.choice([2, 3])}s{rng.choice([1, 2, 2])}"

    def plain():
        return conv([1, 3, 3, 3, 3, 5])

    blocks = [[plain], [separable], [plain, separable, residual, pooling]][style]
    count = rng.integers(0, 4) if style == 0 else rng.integers(2, 7)
    first = conv([2, 3, 3, 3, 4, 5, 7, 11], [1, 2, 2, 2, 4])
    return ",".join([first, *(rng.choice(blocks)() for _ in range(count))])


def imported(spec, rng, ending):
    """The same stem under a plain classifier, with one of the rarer steps in it."""
    builder = Builder(spec.input_shape)
    if ending == 0:
        builder.add("smaller", ops.MaxPool(window=Window(size=(2, 2))))
    for node in spec.trunk.nodes:
        if builder.nodes and node.inputs == ("image",):
            node = node.model_copy(update={"inputs": (builder.last,)})
        builder.append(node)
    if ending == 1:
        builder.add("doubled", ops.DepthwiseConv(multiplier=2, activation="relu"))
    if ending:
        builder.add("mean", ops.Mean())
    builder.add("hidden", ops.Dense(channels=int(rng.choice(WIDTHS)), activation="relu"))
    builder.add("head", ops.Dense(channels=spec.classes))
    return builder.graph()


def random_graphs(count):
    rng, found = np.random.default_rng(0), 0
    while found < count:
        side = int(rng.choice([8, 12, 16, 28, 32, 48, 64, 96]))
        try:
            spec = ModelSpec(
                model=[*MODELS, "omnivig"][found % 4],
                input_shape=(side, side, rng.choice([1, 3])),
                classes=rng.choice([2, 10, 10, 100]),
                stem=parse_stem(random_stem(rng, found % 3)),
                heads=rng.choice([1, 2, 4]),
                position=rng.random() < 0.5,
                **VARIANTS[found // 4 % len(VARIANTS)] if found % 4 == 2 else {},
            )
            if found % 12 == 4:
                cells = Cells(stride=int(rng.choice([2, 4])), width=int(rng.choice(WIDTHS[3:7])))
                spec = ModelSpec(**dict(spec) | {"cells": cells, "position": False})
            graph = imported(spec, rng, found // 12 % 3) if found % 4 == 3 else spec.graph
        except ValueError:  # too many tokens, or a window past its map
            continue
        if sum(passes.folded_graph(graph).macs.values()) < MAX_MACS:
            found += 1
            yield graph


def observe(graph):
    """A measurement on each core. The weights' biases are small, so that no channel is dropped."""
    arrays = {n: a / 100 if "bias" in n else a for n, a in Network.random(graph).arrays.items()}
    with tempfile.TemporaryDirectory() as temporary:
        write = write_detector_network if len(graph.outputs) > 1 else write_classifier
        pixels = write(passes.fold(Network(graph, arrays)), Path(temporary))
        return {core: measure(Path(temporary), core, pixels[:1], extremes=False) for core in CORES}


def fit_time(counts, stages):
    """Each stage's loops are fitted to that stage's time, for the least error in the total."""
    weights = {}
    names = sorted(set().union(*counts))
    for stage in {name.partition(".")[0] for name in names}:
        own = [name for name in names if name.startswith(f"{stage}.")]
        members = ATTENTION_STAGES if stage == "attention" else (stage,)
        targets = np.array([sum(each.get(name, 0) for name in members) for each in stages], float)
        size = targets + 0.1 * np.array([sum(each.values()) for each in stages])
        relative = np.array([[each[name] for name in own] for each in counts]) / size[:, None]
        scale = relative.max(0) + 1e-30
        solution = optimize.nnls(relative / scale, targets / size, maxiter=10_000)[0]
        weights |= zip(own, solution / scale, strict=True)
    return Counter({name: float(f"{weights[name]:.4g}") for name in names})


def fit_bound(counts, targets, margin):
    names = sorted(set().union(*counts), key=lambda name: (name != "always", name))
    features = np.array([[each[name] for name in names] for each in counts], float)
    weights = optimize.linprog(features.mean(0), A_ub=-features, b_ub=-np.array(targets)).x
    weights[0] += margin
    return Counter(dict(zip(names, map(math.ceil, weights), strict=True)))


def held_out(solve, counts, targets):
    """Estimates for every fifth shape, from a fit to the others, with what they should be."""
    rest = [index for index in range(len(counts)) if index % 5]
    weights = solve([counts[i] for i in rest], [targets[i] for i in rest])
    return [sum(weights[name] * n for name, n in each.items()) for each in counts[::5]], targets[
        ::5
    ]


def fit(core, graphs, seen):
    cores = [each for each, built in BUILT_FOR.items() if built == core]
    path = PATH_OF[ISA[core]]
    layouts = [
        cost.layout_of(
            passes.folded_graph(graph),
            path,
            (Detect if len(graph.outputs) > 1 else Classify).INTERFACE,
        )
        for graph in graphs
    ]
    loops, parts = [cost.loops(each) for each in layouts], [cost.parts(each) for each in layouts]

    def time(label, stages):
        guesses, found = held_out(fit_time, loops, stages)
        error = np.abs(np.divide(guesses, [sum(each.values()) for each in found]) - 1)
        print(f"{label}: off by {error.mean():.1%}, at worst {error.max():.1%}")
        return fit_time(loops, stages)

    def bound(figure, targets):
        def solve(counts, targets):
            return fit_bound(counts, targets, MARGINS[figure])

        over = np.subtract(*held_out(solve, parts, targets))
        print(f"{core} {figure}: over by {over.min()} to {over.max()} bytes")
        return solve(parts, targets)

    constants = (cost.constants_of(layout).bytes for layout in layouts)
    code = [each[core].flash_bytes - size for each, size in zip(seen, constants, strict=True)]
    return {
        "cores": cores,
        "path": path,
        "instructions": time(f"{core} instructions", [each[core].stages for each in seen]),
        "cycles": {
            name: time(f"{name} cycles", [each[name].stage_cycles for each in seen])
            for name in cores
            if name in TRACED_CORES
        },
        "code": bound("code", code),
        "stack": bound("stack", [each[core].stack_bytes for each in seen]),
    }


@click.command(help=__doc__)
@click.option("--shapes", default=96, show_default=True)
def main(shapes):
    graphs = list(random_graphs(shapes))
    seen = [observe(graph) for graph in graphs]
    builds = [fit(core, graphs, seen) for core in dict.fromkeys(BUILT_FOR.values())]
    fitted = {"format_version": 2, "compiler": find_compiler().description, "builds": builds}
    cost.FITTED.write_text(json.dumps(fitted, indent=1) + "\n")


if __name__ == "__main__":
    main()
