"""The library's source file. Only constants are generated; the kernels are pasted in as written."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from omniflex_edge.ccode import arithmetic, reference
from omniflex_edge.ccode.arithmetic import Affine, Integers
from omniflex_edge.ccode.integer import IntegerNode
from omniflex_edge.ccode.layout import (
    CONVOLUTIONS,
    FILL_BYTES,
    KERNELS,
    Layout,
    Step,
)
from omniflex_edge.ccode.model import QuantizedModel
from omniflex_edge.ccode.paths import PATHS, Dsp, KernelPath, pad
from omniflex_edge.ccode.schedule import LANES, round_up
from omniflex_edge.ccode.text import templates
from omniflex_edge.graph import IMAGE

_TEMPLATES = templates("omniflex_edge.ccode")
_RING_SHIFT = 20  # exact for maps of up to 1,024 rows

_Fields = dict[str, int | str]


@dataclass(frozen=True)
class _Array:
    name: str
    type: str
    numbers: list[int]
    per_line: int


def source(model: QuantizedModel, name: str, summary: str) -> str:
    """The text of `<name>.c`."""
    paths = [_PathSource(model, layout(model, path)) for path in PATHS.values()]
    return _TEMPLATES.get_template("library.c.j2").render(
        name=name,
        NAME=name.upper(),
        summary=summary,
        constants=_constants(model),
        exp_table=_declare("exp_table", arithmetic.EXP_TABLE),
        attention=bool(model.graph.attention),
        paths=paths,
    )


def workspace_bytes(model: QuantizedModel) -> dict[str, int]:
    """By the name of the kernel path."""
    return {name: layout(model, path).workspace_bytes for name, path in PATHS.items()}


def layout(model: QuantizedModel, path: KernelPath) -> Layout:
    convolutions = [node.name for node in model.graph.nodes if node.kind == "conv"]
    if isinstance(path, Dsp):
        plain = [
            name for name in convolutions if not path.can_blend(model.numbers[name]["weights"])
        ]
        return Layout(model.graph, path, plain)
    return Layout(model.graph, path)


def _constants(model: QuantizedModel) -> _Fields:
    graph = model.graph
    attention = next(iter(graph.attention), None)  # the others have the same shape and format
    products = [node for node in graph.nodes if node.kind not in ("add", "sum", "contrast")]
    constants: _Fields = {
        "CLASS_COUNT": model.spec.classes,
        "LONG_MULTIPLIERS": int(graph.long_multipliers),
        "HAS_SHIFTS": int(any(node.shift for node in products if node.kind != "rescale")),
        "HAS_POSITION": int(any(node.position for node in products)),
        "HAS_ATTENTION": int(bool(attention)),
        "ONLY_3X3": int(all(n.window.size == (3, 3) for n in products if n.kind == "depthwise")),
        "AFFINE_SHIFT": arithmetic.AFFINE_SHIFT,
        "POSITION_SHIFT": arithmetic.POSITION_SHIFT,
        "HEAD_SHIFT": arithmetic.HEAD_SHIFT,
        "RING_SHIFT": _RING_SHIFT,
    }
    if attention:
        numbers, tokens = model.numbers[attention.name], graph.positions(attention)
        constants |= {
            "TOKEN_COUNT": tokens,
            "TOKEN_CHANNELS": attention.channels,
            "TOKEN_BITS": (tokens - 1).bit_length(),
            "HEAD_COUNT": attention.heads,
            "WIDE_QUERIES": int(attention.wide_queries),
            "WIDE_QUERY_SHIFT": arithmetic.WIDE_QUERY_SHIFT,
            "SCORE_SHIFT": int(numbers["score_shift"]),
            "GATE_SHIFT": arithmetic.GATE_SHIFT,
            "HAS_GATES": int(any(node.gated for node in graph.attention)),
            "HAS_TOKEN_MAPS": int(any(node.gives_map for node in graph.attention)),
            "RESIDUAL_SHIFT": arithmetic.RESIDUAL_SHIFT,
            "NORM_BITS": arithmetic.NORM_BITS,
        }
    return constants


class _PathSource:
    """What one kernel path compiles: `constants`, `arrays`, `steps` and attention `layers`."""

    def __init__(self, model: QuantizedModel, layout: Layout) -> None:
        self.model, self.layout, self.path = model, layout, layout.path
        steps = layout.steps
        fused = [layout.fuses(step.node) for step in steps if step.kernel in CONVOLUTIONS]
        self.constants: _Fields = {
            "PLANNED_BYTES": layout.workspace_bytes,
            "ROWS_AT_ONCE": self.path.rows_at_once,
            "FUSED_STEPS": sum(fused),
            "UNFUSED_STEPS": len(fused) - sum(fused),
            "BLENDED_SUMS": int(layout.blends_sums),
        }
        first, counts = 0, Counter(step.kernel for step in steps)
        for kernel in KERNELS:
            self.constants[f"{kernel.upper()}_FIRST"] = first if counts[kernel] else 0
            self.constants[f"{kernel.upper()}_STEPS"] = counts[kernel]
            first += counts[kernel]
        self.arrays: list[_Array] = []
        self.layers: list[_Fields] = []
        self._names: dict[tuple[str, bytes], str] = {}
        order = sorted(range(len(steps)), key=lambda index: KERNELS.index(steps[index].kernel))
        self.steps = [self._fields(index) for index in order]
        turns = np.argsort(order)[layout.schedule.turns]
        self.arrays.append(_declare("schedule", turns.astype(np.min_scalar_type(len(steps)))))

    def _fields(self, index: int) -> _Fields:
        layout, step = self.layout, self.layout.steps[index]
        node, window = step.node, step.node.window
        fields: _Fields = {
            part: self._store(f"step{index}_{part}", array)
            for part, array in self._arrays(step).items()
            if array is not None
        }
        fields |= {
            "depth": layout.depth(step),
            "scratch": layout.schedule.places[index].scratch,
            "channels": self._channels(step),
            "zero_point": node.zero_point,
            "shift": node.shift,
        }
        if node.parts:
            part = node.parts[step.part]
            offset = layout.schedule.places[layout.makers[part.name]].offset + 4 * part.start
            fields["start"] = sum(each.size for each in node.parts[: step.part])
            fields["input"] = f"{{.offset = {offset}}}"
        else:
            fields["input"] = self._map(step.inputs[0]) if step.inputs else self._image()
            if len(step.inputs) > 1:
                fields["other"] = self._map(step.inputs[1])
        if node is not self.model.graph.nodes[-1] or step.kernel == "image":
            fields["output"] = self._map(step.result)
        if step.kernel in (*CONVOLUTIONS, "depthwise", "max_pool", "average_pool"):
            spare = self.model.graph.input_of(node)[1] + window.padding[2] - window.size[1]
            names = "window_rows", "window_columns", "stride_y", "stride_x", "pad_top", "pad_left"
            fields |= zip(names, (*window.size, *window.stride, *window.padding[::2]), strict=True)
            fields["clear_end"] = max(spare // window.stride[1] + 1, 0)
        return {name: value for name, value in fields.items() if value}

    def _channels(self, step: Step) -> int:
        if step.kernel == "rescale":
            return step.node.parts[step.part].size
        channels = self.layout.extent(step)[2]
        return round_up(channels, 4) if step.kernel in CONVOLUTIONS else channels

    def _map(self, name: str) -> str:
        index = self.layout.makers[name]
        offset, held, _ = self.layout.schedule.places[index]
        rows, columns, channels = self.layout.extent(self.layout.steps[index])
        pitch, inverse = self.path.padded(channels), held and -(-(2**_RING_SHIFT) // held)
        return _braced(offset, columns * pitch, inverse, held, rows, columns, pitch)

    def _image(self) -> str:
        rows, columns, channels = self.model.graph.shapes[IMAGE]
        return _braced(0, columns * channels, 0, 0, rows, columns, channels)

    def _store(self, name: str, array: Integers) -> str:
        """Declare an array, unless an equal one is there already. Returns its name."""
        if self._names.setdefault(key := (array.dtype.name, array.tobytes()), name) == name:
            self.arrays.append(_declare(name, array))
        return self._names[key]

    def _arrays(self, step: Step) -> dict[str, Integers | None]:
        node, path = step.node, self.path
        numbers, short = self.model.numbers[node.name], not self.model.graph.long_multipliers
        fill = pad(numbers["fill"], 0, path.multiple) if "fill" in numbers else None
        start = sum(part.size for part in node.parts[: step.part])
        share = slice(start, start + self.layout.depth(step))
        match step.kernel:
            case "pixels":
                # Lanes past the end of the map read padding, even where there is none.
                fill = np.resize(numbers.get("fill", np.int8(0)), FILL_BYTES)
                return self._convolution(step, numbers["weights"]) | {"fill": fill}
            case "pointwise" | "conv" | "sliding":
                return self._convolution(step, self._by_pitch(node)) | {"fill": fill}
            case "depthwise":
                weights, scales = path.depthwise(Affine.of(numbers), short)
                return {"weights": weights, "scales": scales, "fill": fill}
            case "dense":
                scales = np.stack([numbers["multiplier"], numbers["bias"]], axis=1)
                return {"weights": path.dense(self._by_pitch(node)), "scales": scales}
            case "rescale":
                return {"scales": np.stack([numbers["multiplier"], numbers["bias"]], axis=1)[share]}
            case "head":
                bias = None if step.part else numbers["bias"]
                return {"weights": numbers["weights"][share].T, "scales": bias}
            case "add":
                scales = np.vstack([numbers["multiplier"], numbers["bias"]]).T
                fill = pad(numbers["position"], 2, path.multiple) if node.position else None
                return {"scales": path.add_scales(pad(scales, 0, path.multiple)), "fill": fill}
            case "average_pool":
                reciprocals = reference.reciprocals(np.arange(node.window.taps) + 1)
                return {"scales": reciprocals.astype(np.int32)}
            case "select":
                return {"scales": np.stack([numbers[p] for p in ("index", "low", "high")], axis=1)}
            case "attention":
                self._attention(step)
        return {}

    def _by_pitch(self, node: IntegerNode) -> Integers:
        weights = self.model.numbers[node.name]["weights"]
        return self._padded_inputs(weights, self.model.graph.input_of(node)[2])

    def _padded_inputs(self, weights: Integers, channels: int) -> Integers:
        outputs = weights.shape[1]
        return pad(weights.reshape(-1, channels, outputs), 1, self.path.multiple).reshape(
            -1, outputs
        )

    def _convolution(self, step: Step, weights: Integers) -> dict[str, Integers | None]:
        node, numbers, path = step.node, self.model.numbers[step.node.name], self.path
        layer = Affine.of(numbers)._replace(weights=weights)
        if isinstance(path, Dsp) and self.layout.fuses(node):
            return {"weights": path.fuse(layer, node.window.size[0] * (step.kernel == "sliding"))}
        pack = path.blend if isinstance(path, Dsp) and self.layout.blends_sums else path.matrix
        position = None
        if node.position:
            position = pad(numbers["position"].reshape(-1, node.channels), 1, path.multiple)
            position = pad(position, 0, LANES).reshape(-1, LANES, position.shape[1]).swapaxes(1, 2)
        scales = path.scales(layer.multiplier, layer.bias, not self.model.graph.long_multipliers)
        return {"weights": pack(weights), "scales": scales, "position": position}

    def _attention(self, step: Step) -> None:
        node, layout, path = step.node, self.layout, self.path
        numbers, fused = self.model.numbers[node.name], layout.fuses(node)
        self.constants |= {
            "TOKEN_PITCH": layout.pitch(node.name),
            "TOKEN_SLOTS": layout.token_slots(node),
            "ATTENTION_BYTES": layout.scratch_bytes(step),
            "FUSED_QUERIES": int(fused),
        }

        def by_head(array: Integers) -> list[Integers]:
            return [pad(head, -1, path.multiple) for head in np.split(array, node.heads, axis=-1)]

        query = Affine.of(numbers, "query_")
        query = query._replace(weights=self._padded_inputs(query.weights, node.channels))
        heads = [Affine(*parts) for parts in zip(*map(by_head, query), strict=True)]
        output = self._padded_inputs(numbers["output_weights"], node.channels)
        arrays = {"output_weights": path.matrix(pad(output, 1, path.multiple), wide=True)}
        if isinstance(path, Dsp) and fused:
            arrays["query_weights"] = np.stack([path.fuse(head) for head in heads])
        else:
            arrays["query_weights"] = np.stack([path.matrix(head.weights) for head in heads])
            scales = [path.scales(h.multiplier, h.bias, not node.wide_queries) for h in heads]
            arrays["query_scales"] = np.stack(scales)
        rescaling = [numbers[part] for part in ("output_multiplier", "output_bias", "skip")]
        arrays |= {"output_scales": np.stack(rescaling, axis=1), "sharpness": numbers["sharpness"]}
        if node.gated:
            arrays["gate_multipliers"] = numbers["gate_multiplier"]
        if node.gives_map:
            arrays["map_scales"] = np.stack(
                [numbers["map_multiplier"], numbers["map_bias"]], axis=1
            )
        self.constants["QUERY_BYTES"] = arrays["query_weights"][0].nbytes
        prefix = f"attention{len(self.layers)}"
        fields: _Fields = {part: self._store(f"{prefix}_{part}", a) for part, a in arrays.items()}
        self.layers.append(fields | {p: int(numbers[p]) for p in ("output_shift", "epsilon")})


def _braced(*numbers: int) -> str:
    return "{" + ", ".join(map(str, numbers)) + "}"


def _declare(name: str, array: Integers) -> _Array:
    return _Array(name, f"{array.dtype.name}_t", array.ravel().tolist(), 4 + 16 // array.itemsize)
