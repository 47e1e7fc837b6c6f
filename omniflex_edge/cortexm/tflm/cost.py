"""Instructions for one inference, and flash for the model with its kernels."""

from functools import cache
from pathlib import Path

from omniflex_edge.cortexm.cores import ISA, Core, Isa
from omniflex_edge.cortexm.tflm import loops
from omniflex_edge.support.documents import Document
from omniflex_edge.tflite.read import Operator, Subgraph

COEFFICIENTS = Path(__file__).with_name("coefficients.json")
RUNTIME = "runtime"
"""Stands for the interpreter among the kernels that need some code."""


class Coefficients(Document):
    """The fitted cost model, which benchmarks/fit_cost_model.py writes."""

    KIND = "cost model"

    loops: dict[Isa, dict[str, dict[str, float]]]
    """Instructions per trip, by kernel and loop."""
    code: dict[Isa, dict[str, int]]
    """Bytes of code, by the space-separated registrations that each pull that code in."""


@cache
def fitted() -> Coefficients:
    return Coefficients.load(COEFFICIENTS)


def operator_instructions(op: Operator, core: Core) -> int | None:
    """None if the operator, or a loop that it would run, was never measured."""
    isa = ISA[core]
    trips = loops.count(op, isa)
    return trips.instructions(fitted().loops[isa].get(trips.kernel, {})) if trips else None


def instructions(graph: Subgraph, core: Core) -> int | None:
    """Instructions for one Invoke(), or None if any operator has no cost."""
    costs = [operator_instructions(op, core) for op in graph.operators]
    return None if None in costs else sum(filter(None, costs))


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
    return frozenset(name for users in fitted().code["dsp"] for name in users.split())


def flash_bytes(graph: Subgraph, core: Core) -> int | None:
    """The file, the interpreter and the kernels it needs. None if a kernel's size is not known."""
    needed = {RUNTIME, *registrations(graph).values()}
    if not needed <= _linked():
        return None
    pieces = fitted().code[ISA[core]]
    return graph.file_bytes + sum(
        size for users, size in pieces.items() if needed & set(users.split())
    )
