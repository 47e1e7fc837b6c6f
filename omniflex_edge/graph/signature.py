"""A model's inputs and outputs as its callers see them."""

import keyword
import math
import re
from typing import Literal

from omniflex_edge.graph.arrays import Shape
from omniflex_edge.support.documents import Record


class TensorSpec(Record):
    """Its elements are those of the graph's value, in the same order."""

    name: str
    shape: Shape
    """At a batch of 1."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sample(self) -> Shape:
        """Without the batch, if it has one."""
        return self.shape[1:] if len(self.shape) > 1 and self.shape[0] == 1 else self.shape or (1,)

    @property
    def layout(self) -> Literal["hwc", "chw"] | None:
        """The order of its axes, if it has a picture's shape."""
        if len(self.shape) != 4 or self.shape[0] != 1:
            return None
        if self.shape[3] in (1, 3) and min(self.shape[1:3]) >= 4:
            return "hwc"
        return "chw" if self.shape[1] in (1, 3) and min(self.shape[2:]) >= 4 else None

    @property
    def picture(self) -> Shape:
        """Its rows, columns and channels, if it has a `layout`."""
        return (*self.shape[2:], self.shape[1]) if self.layout == "chw" else self.shape[1:]


class Signature(Record):
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @property
    def identifiers(self) -> tuple[list[str], list[str]]:
        """The inputs' and the outputs' names as every format can hold them."""
        names: list[str] = []
        for number, end in enumerate(self.inputs + self.outputs):
            name = re.sub(r"[^A-Za-z0-9]+", "_", end.name).strip("_")
            if (
                not name[:1].isalpha()
                or name.lower() in map(str.lower, names)
                or keyword.iskeyword(name)
            ):
                name = (
                    f"{'input' if number < len(self.inputs) else 'output'}{number}_{name}".rstrip(
                        "_"
                    )
                )
            names.append(name)
        return names[: len(self.inputs)], names[len(self.inputs) :]
