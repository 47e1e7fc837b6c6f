"""What one kernel path compiles of a model: macros, arrays and the table of steps."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from omniflex_edge.backends.c.arithmetic import Integers, Numbers
from omniflex_edge.backends.c.layout import Layout
from omniflex_edge.backends.c.ops import KINDS, STEPS
from omniflex_edge.backends.c.ops.base import Fields, Step


class Constants:
    def __init__(self, layout: Layout, numbers: Mapping[str, Numbers]) -> None:
        self.layout, self.path, self._numbers = layout, layout.path, numbers
        self.arrays: dict[str, Integers] = {}
        self.tables: dict[str, list[Fields]] = {}
        """Rows that a kernel file declares itself, after their type."""
        self.bytes = 0
        """Of the arrays, were none of them equal."""
        self.swept_bytes = [0] * len(layout.steps)
        """For each step, the constants that it goes through `Step.sweeps` times in a turn."""
        self._names: dict[tuple[str, bytes], str] = {}
        steps, first = layout.steps, 0
        self.defines: Fields = {"PLANNED_BYTES": layout.workspace_bytes}
        self.defines |= {"TRANSPOSED_PRODUCTS": 0, "EARLY_BIASES": 0}
        counts = Counter(map(type, steps))
        for kind in KINDS:
            nodes = [node for node in layout.graph.nodes if type(node) is kind]
            self.defines |= {
                k: int(v) for k, v in (kind.defines(nodes, layout) if nodes else {}).items()
            }
        for kernel in STEPS:
            self.defines[f"{kernel.KERNEL.upper()}_FIRST"] = first if counts[kernel] else 0
            self.defines[f"{kernel.KERNEL.upper()}_STEPS"] = counts[kernel]
            first += counts[kernel]
        order = sorted(range(len(steps)), key=lambda index: STEPS.index(type(steps[index])))
        self.steps = [self._fields(index, steps[index]) for index in order]
        turns = np.argsort(order)[layout.schedule.turns]
        self.arrays["schedule"] = turns.astype(np.min_scalar_type(len(steps)))
        self.bytes += self.arrays["schedule"].nbytes

    def store(self, name: str, array: Integers) -> str:
        """Declare an array, unless an equal one is there already. Returns its name."""
        self.bytes += array.nbytes * (name not in self.arrays)
        if self._names.setdefault(key := (array.dtype.name, array.tobytes()), name) == name:
            self.arrays[name] = array
        return self._names[key]

    def _fields(self, index: int, step: Step) -> Fields:
        numbers, before = self._numbers.get(step.node.name, {}), self.bytes
        arrays = {part: array for part, array in step.arrays(numbers).items() if array is not None}
        fields: Fields = {part: self.store(f"step{index}_{part}", a) for part, a in arrays.items()}
        fields["scratch"] = self.layout.schedule.places[index].scratch
        fields |= step.fields(numbers, self)
        once = arrays["position"].nbytes if "position" in arrays else 0
        self.swept_bytes[index] = (self.bytes - before - once) * (step.sweeps > 0)
        return {name: value for name, value in fields.items() if value}
