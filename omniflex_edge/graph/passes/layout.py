"""Bringing values of any rank onto maps, with as few rearrangements as possible.

A reshape, transpose or slice computes nothing here. It only changes a *view*: an array that says
where in some map each element lies. Elements are moved only when an operator needs them elsewhere
than they are, so the transposes between NCHW and NHWC cancel.
"""

import math
from typing import NamedTuple

import numpy as np

from omniflex_edge.graph import ops
from omniflex_edge.graph.arrays import Shape
from omniflex_edge.graph.draft import Draft
from omniflex_edge.graph.passes.moves import Mover
from omniflex_edge.graph.quantization import compact
from omniflex_edge.graph.window import Window

_ROWS, _COLUMNS, _CHANNELS = range(3)
_MAX_ROWS = 1024
_Groups = list[list[int]]
"""The axes of a value that make up a map's rows, its columns and its channels."""


class _View(NamedTuple):
    source: str
    places: np.ndarray


def to_maps(draft: Draft) -> Draft:
    """Inputs and outputs keep the order of their elements, and only change their shape."""
    return _Layout(draft).maps


def map_shape(shape: Shape) -> Shape:
    padded = (1, 1, *shape)
    return math.prod(padded[:-2]), *padded[-2:]


class _Layout:
    def __init__(self, draft: Draft) -> None:
        self.maps = Draft({name: map_shape(shape) for name, shape in draft.inputs.items()})
        self._mover = Mover(self.maps)
        self._has_tokens = any(isinstance(node.op, ops.DotAttention) for node in draft.nodes)
        self._views = {name: _View(name, _counting(s)) for name, s in draft.inputs.items()}
        for node in draft.nodes:
            self._node, self._shape = node, draft.shapes[node.name]
            self._views[node.name] = self._place(node.op, [self._views[x] for x in node.inputs])
        for source, index in (self._views[name] for name in draft.outputs):
            self.maps.outputs.append(self._mover.get(source, index.reshape(map_shape(index.shape))))
        self.maps.prune()

    def _place(self, op: ops.AnyOp, views: list[_View]) -> _View:
        if isinstance(op, ops.Move):
            return _View(
                views[0].source, views[0].places.ravel()[op.sources(views[0].places.shape)]
            )
        if isinstance(op, ops.Constant):
            return _View(self._mover.constant(self._node.weights["value"]), _counting(op.shape))
        if op.ELEMENTWISE or (isinstance(op, ops.Scale) and op.uniform):
            return self._elementwise(views)
        if op.positionwise:
            return self._positionwise(views)
        if isinstance(op, ops.Concat):
            groups, axis = self._led_by(op.axis, views)
            maps = [self._grouped(view, groups) for view in views]
            return self._result(ops.Concat(axis=axis), maps, _order(self._shape, groups))
        if isinstance(op, ops.Pad):
            return self._pad(op, views[0])
        if isinstance(op, ops.Reduce):
            return self._reduce(op, views[0])
        return self._result(op, [self._mover.get(*view) for view in views], _counting(self._shape))

    def _elementwise(self, views: list[_View]) -> _View:
        lead = self._largest(views)
        if lead.places.shape == self._shape and self._is_whole(lead):
            order = lead.places.ravel().argsort().reshape(self.maps.shapes[lead.source])
        else:
            order = _order(self._shape, self._natural(lead))
        maps = []
        for source, index in views:
            wanted = np.broadcast_to(index, self._shape).ravel()[order]
            maps.append(self._mover.get(source, wanted if len(views) == 1 else compact(wanted)))
        return self._result(self._node.op, maps, order)

    def _positionwise(self, views: list[_View]) -> _View:
        def positions(view: _View) -> np.ndarray:
            shape, last = self.maps.shapes[view.source], view.places.ndim - 1
            at = view.places // shape[2]
            each_once = np.array_equal(np.sort(at[..., 0], None), range(shape[0] * shape[1]))
            if each_once and (at == at[..., :1]).all():
                sides = (shape[1], 1) if self._stands(*shape[:2]) else shape[:2]
                return at[..., 0].ravel().argsort().reshape(*sides, 1)
            rows, columns, channels = self._natural(view)
            groups = [[a for a in group if a != last] for group in (rows, columns + channels)]
            return _order(view.places.shape[:-1], [*groups, []])

        orders = {view.places.shape[:-1]: positions(view) for view in reversed(views)}

        def order(shape: Shape) -> np.ndarray:
            return orders[shape[:-1]] * shape[-1] + np.arange(shape[-1])

        maps = [self._mover.get(x, index.ravel()[order(index.shape)]) for x, index in views]
        return self._result(self._node.op, maps, order(self._shape))

    def _pad(self, op: ops.Pad, view: _View) -> _View:
        lying, widths = self.maps.shapes[view.source], op.widths(view.places.ndim)
        as_it_lies = view.places.shape[-3:] == lying and not widths[:-3].any()
        if as_it_lies and np.array_equal(view.places.ravel(), _counting(lying).ravel()):
            own = ops.Pad(padding=widths[-3:].ravel().tolist(), value=op.value)
            return self._result(own, [view.source], _counting(self._shape[-3:]))
        for axis, width in enumerate(widths):
            if width.any():
                (groups, along), shape = self._led_by(axis, [view]), list(view.places.shape)
                inner = math.prod(shape[other] for other in groups[along][1:])
                own = ops.Pad(padding=[0, 0] * along + (width * inner).tolist(), value=op.value)
                shape[axis] += int(width.sum())
                maps = [self._grouped(view, groups)]
                view = self._result(own, maps, _order(tuple(shape), groups), tuple(shape))
        return view

    def _reduce(self, op: ops.Reduce, view: _View) -> _View:
        shape, source = view.places.shape, self.maps.shapes[view.source]
        groups = [[axis for axis in group if shape[axis] > 1] for group in self._natural(view)]
        reduced = [[axis for axis in group if axis in op.axes] for group in groups]
        if reduced[_CHANNELS] or any(r and r != g for r, g in zip(reduced, groups, strict=True)):
            kept = [axis for group in groups for axis in group if axis not in op.axes]
            groups = [[axis for group in reduced for axis in group], kept[:-1], kept[-1:]]
        wanted = view.places.ravel()[_order(shape, groups)]
        size = [wanted.shape[a] if set(groups[a]) <= set(op.axes) else 1 for a in (_ROWS, _COLUMNS)]
        is_global = tuple(size) == wanted.shape[:2]
        if is_global and self._is_whole(view) and _keeps_channels(wanted, source[2]):
            wanted, size = _counting(source), list(source[:2])
        pool = (ops.MaxPool if op.function == "max" else ops.AveragePool)(window=Window(size=size))
        own = ops.Mean() if is_global and op.function == "mean" else pool
        return self._result(
            own, [self._mover.get(view.source, wanted)], _order(self._shape, groups)
        )

    def _result(
        self, op: ops.AnyOp, maps: list[str], order: np.ndarray, shape: Shape | None = None
    ) -> _View:
        """Add a node, whose map holds the value's elements in `order`."""
        node = self.maps.add(op, maps, self._node.weights, self._node.label)
        held = _counting(self.maps.shapes[node.name])
        index = np.empty(order.size, held.dtype)
        index[order.ravel()] = np.broadcast_to(held, order.shape).ravel()
        return _View(node.name, index.reshape(shape or self._shape))

    def _grouped(self, view: _View, groups: _Groups) -> str:
        return self._mover.get(view.source, view.places.ravel()[_order(view.places.shape, groups)])

    def _largest(self, views: list[_View]) -> _View:
        return max(views, key=lambda v: (not self._mover.is_constant(v.source), v.places.size))

    def _is_whole(self, view: _View) -> bool:
        """Whether it holds each element of its map once."""
        size = math.prod(self.maps.shapes[view.source])
        return view.places.size == size and bool(np.bincount(view.places.ravel()).max() == 1)

    def _natural(self, view: _View) -> _Groups:
        """The grouping of a value's axes that is nearest to how its elements lie."""
        groups: _Groups = [[], [], []]
        index, spans, moves = view.places, [], []
        for axis in range(index.ndim):
            line = index[tuple(slice(None) if a == axis else 0 for a in range(index.ndim))]
            coordinates = np.unravel_index(line, self.maps.shapes[view.source])
            moves.append([n for n, at in enumerate(coordinates) if np.ptp(at)])
            spans.append(np.ptp(line))
        for axis, moved in enumerate(moves):
            # A detector's anchors run over positions and channels. They count as positions.
            is_mixed = len(moved) > 1 and [_CHANNELS] in moves
            groups[_COLUMNS if is_mixed else max(moved, default=_COLUMNS)].append(axis)
        if self._stands(*(math.prod(index.shape[a] for a in group) for group in groups[:2])):
            groups[:2] = groups[_COLUMNS], groups[_ROWS]
        return [sorted(group, key=lambda axis: -spans[axis]) for group in groups]

    def _stands(self, rows: int, columns: int) -> bool:
        """Whether a row becomes a column. Tokens do, so that layers can pass on a few at a time."""
        return self._has_tokens and rows == 1 and 1 < columns <= _MAX_ROWS

    def _led_by(self, axis: int, views: list[_View]) -> tuple[_Groups, int]:
        """Groups in which an axis comes first in its own, and the number of that one."""
        lead = max(
            views, key=lambda v: (not self._mover.is_constant(v.source), v.places.shape[axis])
        )
        groups = self._natural(lead)
        along = next(number for number, group in enumerate(groups) if axis in group)
        groups[along].remove(axis)
        if lead.places.shape[axis] == 1:  # It lies nowhere yet, and so takes a group that is free.
            lengths = [math.prod(lead.places.shape[a] for a in group) for group in groups]
            along = max((n for n in range(3) if lengths[n] == 1), default=_CHANNELS)
        groups[along].insert(0, axis)
        return groups, along


def _counting(shape: Shape) -> np.ndarray:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def _order(shape: Shape, groups: _Groups) -> np.ndarray:
    """For each element of the map that these groups make, its place in the flattened value."""
    axes = [axis for group in groups for axis in group]
    unlisted = [axis for axis in range(len(shape)) if axis not in axes]
    lengths = [math.prod(shape[axis] for axis in group) for group in groups]
    return _counting(shape).transpose(*axes, *unlisted).reshape(lengths)


def _keeps_channels(index: np.ndarray, channels: int) -> bool:
    """Whether the last axis is a map's channels, in their order."""
    steps = index - index[..., :1] // channels * channels
    return index.shape[-1] == channels and bool((steps == np.arange(channels)).all())
