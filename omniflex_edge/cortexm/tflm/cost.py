"""Instructions and cycles for one inference, and flash for the model with its kernels."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from weakref import WeakKeyDictionary

from omniflex_edge.cortexm.cores import COUNTED_CORES, ISA, Core, Isa
from omniflex_edge.cortexm.tflm import loops
from omniflex_edge.support.documents import Document
from omniflex_edge.tflite.read import Operator, Subgraph

COEFFICIENTS = Path(__file__).with_name("coefficients.json")
RUNTIME = "runtime"
"""Stands for the interpreter among the kernels that need some code."""

BUILT_CORES: tuple[Core, ...] = (*COUNTED_CORES, "cortex-m3")
"""Those that the kernels were compiled for. Another core runs the build for its instruction set."""

Lengths = dict[str, dict[str, float]]
"""The cost of one trip, by kernel and loop."""

# A budget asks for the same trips once for each core and figure.
_trips: WeakKeyDictionary[Operator, dict[Isa, loops.Loops | None]] = WeakKeyDictionary()


class Coefficients(Document):
    """The fitted cost model, which benchmarks/fit_cost_model.py writes."""

    KIND = "cost model"

    instructions: dict[Core, Lengths]
    cycles: dict[Core, Lengths]
    code: dict[str, dict[Core, int]]
    """Bytes of code, by the space-separated registrations that each pull that code in."""


@cache
def fitted() -> Coefficients:
    return Coefficients.load(COEFFICIENTS)


def build_for(core: Core) -> Core:
    return core if core in BUILT_CORES else next(c for c in BUILT_CORES if ISA[c] == ISA[core])


def operator_instructions(op: Operator, core: Core) -> int | None:
    """None if the operator, or a loop that it would run, was never measured."""
    return _total([op], core, fitted().instructions[build_for(core)])


def instructions(graph: Subgraph, core: Core) -> int | None:
    """For one Invoke(), or None if any operator has no cost."""
    return _total(graph.operators, core, fitted().instructions[build_for(core)])


def cycles(graph: Subgraph, core: Core) -> int | None:
    """For one Invoke() at zero wait states. None also for a core outside `CYCLE_CORES`."""
    return _total(graph.operators, core, fitted().cycles.get(core, {}))


def _total(operators: Iterable[Operator], core: Core, lengths: Lengths) -> int | None:
    total, isa = 0, ISA[core]
    for op in operators:
        if isa not in _trips.setdefault(op, {}):
            _trips[op][isa] = loops.count(op, isa)
        trips = _trips[op][isa]
        if not trips or (cost := trips.cost(lengths.get(trips.kernel, {}))) is None:
            return None
        total += cost
    return total


def registrations(graph: Subgraph) -> dict[str, str]:
    """For each operator, its smallest CMSIS-NN registration: `Register_` and the name given."""
    suffixes: dict[str, set[str]] = {}
    for op in graph.all_operators:
        types = [op.data.dtype, op.output.dtype] if op.inputs and op.outputs else []
        types += [tensor.dtype for tensor in op.inputs if tensor.dtype == "int4"]
        suffixes.setdefault(op.name, set()).add("_".join(dict.fromkeys(types)).upper())
    narrow = {name: "_".join([name, *sorted(used)]) for name, used in suffixes.items()}
    return {
        name: narrow[name] if len(used) == 1 and narrow[name] in _linked() else name
        for name, used in suffixes.items()
    }


@cache
def _linked() -> frozenset[str]:
    return frozenset(name for users in fitted().code for name in users.split())


def flash_bytes(graph: Subgraph, core: Core) -> int | None:
    """The file, the interpreter and the kernels it needs. None if a kernel's size is not known."""
    needed = {RUNTIME, *registrations(graph).values()}
    if not needed <= _linked():
        return None
    build = build_for(core)
    return graph.file_bytes + sum(
        sizes[build] for users, sizes in fitted().code.items() if needed & set(users.split())
    )
