"""The shapes to give a model's inputs, from what its file declares and from `--shape`."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from omniflex_edge.support.errors import InputError

MAX_VALUES = 2**27
"""In one input, batch included."""

Shape = tuple[int, ...]
Shapes = Mapping[str, Shape]
"""By the name of an input, or of a dimension, which has a single size."""
Declared = Sequence[int | str | None]
"""A dynamic dimension is its name, or None."""


def parse(texts: Iterable[str]) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    for text in texts:
        name, _, sizes = (part.strip() for part in text.rpartition("="))
        parts = re.split(r"\s*[xX×,]\s*", sizes)
        if not name or not all(re.fullmatch(r"0*[1-9][0-9]{0,9}", part) for part in parts):
            raise InputError(f"--shape {text!r} is not a name and sizes above 0, like input=1x512")
        shape = tuple(map(int, parts))
        check_size(name, shape)
        if shapes.setdefault(name, shape) != shape:
            raise InputError(f"--shape gives {name!r} two different shapes")
    return shapes


def describe(shape: Declared) -> str:
    return " x ".join("?" if size is None else str(size) for size in shape) or "a scalar"


def check_size(name: str, shape: Shape) -> None:
    if math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"the input {name!r} would be {describe(shape)}; the limit is {MAX_VALUES:,} values"
        )


def check_fits(name: str, declared: Declared, given: Shape) -> None:
    fixed = ((size, asked) for size, asked in zip(declared, given, strict=False))
    if len(given) != len(declared) or any(isinstance(a, int) and a != b for a, b in fixed):
        raise InputError(
            f"the input {name!r} is {describe(declared)}, and --shape gives {describe(given)}"
        )


def resolve(inputs: Mapping[str, Declared], given: Shapes) -> dict[str, tuple[int | None, ...]]:
    """Every input's sizes, with None for the batch. Dimensions of one name get one size.

    The batch is the first dimension of the first input. While that is dynamic, so is every
    dimension of its name and every other input's first.
    """
    named = {name: shape[0] for name, shape in given.items() if len(shape) == 1}
    for name in inputs.keys() & given.keys():
        # An input without a declared rank looks like a scalar, and takes any shape.
        if inputs[name]:
            check_fits(name, inputs[name], given[name])
        for size, asked in zip(inputs[name], given[name], strict=False):
            if isinstance(size, str) and named.setdefault(size, asked) != asked:
                raise InputError(f"--shape gives the dimension {size!r} two different sizes")
    sizes = {
        name: given.get(name) or [named.get(s, s) if isinstance(s, str) else s for s in declared]
        for name, declared in inputs.items()
    }
    batch = next(iter(next(iter(sizes.values()))), 1)
    found: dict[str, tuple[int | None, ...]] = {}
    for name, shape in sizes.items():
        is_batch = [
            not isinstance(size, int) and (axis == 0 or (size is not None and size == batch))
            for axis, size in enumerate(shape)
        ]
        if not all(b or isinstance(size, int) for size, b in zip(shape, is_batch, strict=True)):
            example = (
                1 if b else s if isinstance(s, int) else "N"
                for s, b in zip(shape, is_batch, strict=True)
            )
            raise InputError(
                f"the input {name!r} is {describe(shape)}: give its dynamic sizes, as in "
                f"--shape {name}={'x'.join(map(str, example))}"
            )
        open_size = batch if isinstance(batch, int) else None
        found[name] = tuple(size if isinstance(size, int) else open_size for size in shape)
    return found
