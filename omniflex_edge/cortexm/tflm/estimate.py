"""A .tflite graph's entries in a budget report."""

from collections.abc import Sequence

from omniflex_edge.backends.c.traffic import Reread
from omniflex_edge.cortexm.budget import (
    BudgetOptions,
    BudgetReport,
    Cost,
    Kind,
    ModelDetail,
    OperatorDetail,
    Problem,
    make_row,
)
from omniflex_edge.cortexm.cores import COUNTED_CORES, ISA, Core
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.cortexm.tflm import arena, cost, loops, needs, support
from omniflex_edge.tflite.read import Operator, Subgraph

# Outside the arena: the interpreter with the deepest stack seen, and the operator resolver.
INTERPRETER_RAM_BYTES = 1792
RESOLVER_BYTES_PER_OPERATOR = 36
_NOTABLE_SOFTMAX_SHARE = 0.01


def budget(
    graph: Subgraph, artifact: str, targets: Sequence[Target], options: BudgetOptions | None = None
) -> BudgetReport:
    """A row for each target, and the model's detail. `artifact` names the file in the report."""
    model = detail(graph, artifact)
    builds = {cost.build_for(target.core) for target in targets}
    costs = {build: _cost(graph, model, build) for build in builds}
    rows = []
    for target in targets:
        found = costs[cost.build_for(target.core)]
        # Cores that run the same code can take different numbers of cycles over it.
        cycles = None if found.instructions is None else cost.cycles(graph, target.core)
        rows.append(make_row(found.model_copy(update={"cycles": cycles}), target, options))
    return BudgetReport(rows=tuple(rows), models=(model,))


def detail(graph: Subgraph, artifact: str) -> ModelDetail:
    live = arena.live_bytes(graph)
    operators = tuple(map(_operator, graph.operators, live))
    problems = support.problems(graph)
    problems += _gaps(graph, operators, problems)
    valid = support.has_fixed_shapes(graph) and _runs(problems)
    totals = {}
    for core in COUNTED_CORES:
        counts = [operator.instructions[core] for operator in operators]
        totals[core] = sum(filter(None, counts)) if valid and None not in counts else None
    return ModelDetail(
        artifact=artifact,
        file_bytes=graph.file_bytes,
        macs=graph.macs,
        parameters=graph.parameters,
        peak_live_bytes=max(live),
        instructions=totals,
        operators=operators,
        problems=tuple(problems),
    )


def ram_outside_arena(graph: Subgraph) -> int:
    kinds = {op.name for op in graph.all_operators}
    return INTERPRETER_RAM_BYTES + RESOLVER_BYTES_PER_OPERATOR * len(kinds)


def _operator(op: Operator, live: int) -> OperatorDetail:
    return OperatorDetail(
        name=op.name,
        dtype=op.output.dtype if op.outputs else "",
        output_shape=op.output.shape if op.outputs else (),
        macs=op.macs,
        parameters=op.parameters,
        live_bytes=live,
        instructions={core: cost.operator_instructions(op, core) for core in COUNTED_CORES},
    )


def _runs(problems: Sequence[Problem]) -> bool:
    return all(problem.kind != "unsupported" for problem in problems)


def _gaps(
    graph: Subgraph, operators: Sequence[OperatorDetail], known: list[Problem]
) -> list[Problem]:
    """What TFLite Micro can run but these estimates do not cover."""
    refused = {n for problem in known if problem.kind == "unsupported" for n in problem.operators}
    uncosted = {
        place: f"{found.dtype} {found.name}".strip()
        for place, found in enumerate(operators)
        if None in found.instructions.values()
    }
    unsized = {n: op.name for n, op in enumerate(graph.all_operators) if not needs.is_modelled(op)}
    gaps: list[tuple[Kind, str, dict[int, str]]] = [
        ("no-cost", "latency is unknown: there is no cost for", uncosted),
        ("no-memory", "RAM is unknown: there is no memory model for", unsized),
    ]
    problems = []
    for kind, text, names in gaps:
        if places := sorted(names.keys() - refused):
            message = f"{text} {', '.join(sorted({names[place] for place in places}))}"
            in_main = tuple(place for place in places if place < len(operators))
            problems.append(Problem(kind=kind, message=message, operators=in_main))
    if cause := arena.unmodelled(graph):
        problems.append(Problem(kind="no-memory", message=f"RAM is unknown: the model has {cause}"))
    return problems


def _cost(graph: Subgraph, model: ModelDetail, core: Core) -> Cost:
    runs = _runs(model.problems)
    valid = runs and support.has_fixed_shapes(graph)
    sized = valid and all(problem.kind != "no-memory" for problem in model.problems)
    arena_bytes = arena.arena_bytes(graph, core) if sized else None
    return Cost(
        artifact=model.artifact,
        engine="tflm",
        ram_bytes=None if arena_bytes is None else arena_bytes + ram_outside_arena(graph),
        arena_bytes=arena_bytes,
        flash_bytes=cost.flash_bytes(graph, core) if runs else None,
        instructions=cost.instructions(graph, core) if valid else None,
        source="estimated",
        runs=runs,
        rereads=_rereads(graph, core) if valid else (),
        notes=tuple(problem.message for problem in model.problems) + _compiler_notes(model, core),
    )


def _rereads(graph: Subgraph, core: Core) -> tuple[Reread, ...]:
    """An operator finishes before the next begins, so only its own weights compete for a cache."""
    found = []
    for op in graph.operators:
        size = sum(tensor.bytes for tensor in op.inputs if tensor.constant)
        if (sweeps := loops.sweeps(op, ISA[core])) > 1:
            found.append(Reread(size * (sweeps - 1), size))
    return tuple(found)


def _compiler_notes(model: ModelDetail, core: Core) -> tuple[str, ...]:
    if ISA[core] != "helium" or not (total := model.instructions[core]):
        return ()
    softmax = sum(
        op.instructions[core] or 0
        for op in model.operators
        if (op.name, op.dtype) == ("SOFTMAX", "int8")
    )
    if softmax < _NOTABLE_SOFTMAX_SHARE * total:
        return ()
    return (
        "Helium figures assume CMSIS-NN's vector SOFTMAX. GCC 12.2 builds a scalar one, about 7 "
        "times slower: compile arm_softmax_s8.c with clang",
    )
