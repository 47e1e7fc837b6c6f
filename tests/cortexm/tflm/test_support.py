from itertools import product

import pytest
from ai_edge_litert import schema_py_generated as schema

from omniflex_edge.cortexm.tflm import support
from omniflex_edge.cortexm.tflm.signatures import SIGNATURES
from omniflex_edge.tflite import read
from tests.cortexm.tflm import wheel
from tests.cortexm.tflm.operators import alone, form
from tests.tflite.sketch import LSTM, Sketch

pytest.importorskip("tflite_micro")

TYPES = ("float32", "int8", "int16", "int32", "int64", "uint8", "uint32", "bool", "float16")
WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
CONTROL = {"CALL_ONCE", "VAR_HANDLE", "IF", "WHILE"}
OPERATORS = sorted(SIGNATURES.keys() - CONTROL)


def accepted(name):
    """The table's combinations of types that NumPy can fill, as (inputs, output)."""
    count = len(form(name)[0])
    firsts = ("resource",) if "VARIABLE" in name else TYPES
    for signature in SIGNATURES[name]:
        for *inputs, output in product(*signature.inputs[:count], signature.outputs):
            if inputs[0] in firsts and output in TYPES:
                yield (*inputs, *inputs[-1:] * (count - len(inputs))), output


def plain(name, dtype=None, rank=4):
    """The operator in the table's first types, or in the first that begin with `dtype`."""
    types = next(types for types in accepted(name) if dtype in (None, types[0][0]))
    return alone(name, *types, rank)


def needlessly_refused(sketches):
    """The cases that we refuse and the wheel runs. It must run all that we accept."""
    contents = [sketch.content() for sketch in sketches.values()]
    found, wrongly_accepted = set(), set()
    for case, content, runs in zip(sketches, contents, wheel.runs(contents), strict=True):
        refused = any(p.kind == "unsupported" for p in support.problems(read.read(content)))
        if runs == refused:
            (found if runs else wrongly_accepted).add(case)
    assert not wrongly_accepted
    return found


def test_the_wheel_runs_every_type_in_the_table():
    sketches = {(n, *types): alone(n, *types) for n in OPERATORS for types in accepted(n)}
    for name, dtype in product(("IF", "WHILE"), TYPES[:3]):
        sketches[name, dtype] = sketch = Sketch(dtype)
        sketch.branch(name, sketch.input(1, 4), lambda inner, x: inner.binary("ADD", x, x))
    sketches["CALL_ONCE", "int8"] = sketch = Sketch()
    sketch.stream(sketch.input(1, 1, 1, 4), 2)
    assert {case[0] for case in sketches} == SIGNATURES.keys() - {"VAR_HANDLE"}
    assert all(wheel.runs([sketch.content() for sketch in sketches.values()]))
    for case, sketch in sketches.items():
        problems = support.problems(read.read(sketch.content()))
        assert not any(problem.kind == "unsupported" for problem in problems), case


def test_the_wheel_refuses_the_other_types():
    sketches = {}
    for name in OPERATORS:
        known = list(accepted(name))
        inputs, output = known[0]
        types = (*inputs, output)
        # The place of an activation, whose type is then changed wherever it occurs.
        varied = types.index("float32") if "float32" in types else 0
        varied += name == "TRANSPOSE_CONV"
        taken = {(*given, made)[varied] for given, made in known}
        for dtype in set(TYPES) - taken:
            *given, made = (dtype if t == types[varied] else t for t in types)
            sketches[name, dtype] = alone(name, given, made)
    for name, given, made in product(("CAST", "QUANTIZE", "DEQUANTIZE", "SOFTMAX"), TYPES, TYPES):
        sketches[name, given, made] = alone(name, [given], made)
    for name in WEIGHTED:
        sketches[name, "hybrid"] = alone(name, ["float32", "int8", "float32"], "float32")
    assert len(sketches) > 500
    for case in needlessly_refused(sketches):
        # Two kernels read anything as booleans, and the wheel is newer than the source we follow.
        assert case[0] in ("LOGICAL_AND", "LOGICAL_OR") or case[::2] == ("CAST", "bool")


def test_the_wheel_lacks_the_other_operators():
    names = {name for name in vars(schema.BuiltinOperator) if name.isupper()}
    others = names - SIGNATURES.keys() - {"CUSTOM"}
    assert not needlessly_refused({name: alone(name, ["float32"], "float32") for name in others})


def test_the_most_axes_of_each_operator():
    fixed = ("CONV", "POOL", "RESIZE", "DEPTH", "SVDF", LSTM)
    names = [name for name in OPERATORS if not any(word in name for word in fixed)]
    sketches = {(name, rank): plain(name, rank=rank) for name, rank in product(names, (5, 6))}
    # The wheel has the reference kernels, which take more axes than CMSIS-NN's.
    cmsis = {("BATCH_MATMUL", 5), *product(("MAXIMUM", "MINIMUM"), (5, 6))}
    assert needlessly_refused(sketches) == cmsis


def test_inputs_that_must_be_constant():
    sketches = {}
    for name, places in support.CONSTANT_INPUTS.items():
        for place in places:
            sketches[name, place] = sketch = plain(name)
            tensor = sketch.operators[0].inputs[place]
            sketch.tensors[tensor].buffer, sketch.inputs = 0, [tensor]
    # Only CMSIS-NN reads an LSTM's weights in advance.
    assert {name for name, _ in needlessly_refused(sketches)} == {LSTM}


@pytest.mark.parametrize(("dtype", "cmsis"), [("int8", set()), ("int16", {"ADD", *WEIGHTED})])
def test_scales_and_zero_points(dtype, cmsis):
    sketches = {}
    for name in OPERATORS:
        if any(inputs[0] == dtype for inputs, _ in accepted(name)):
            for end, change in product((0, -1), ("scale", "zeroPoint")):
                sketch = plain(name, dtype)
                if quantization := sketch.tensors[end].quantization:
                    (value,) = getattr(quantization, change)
                    setattr(quantization, change, [value * 2 if change == "scale" else -1])
                    sketches[name, end, change] = sketch
    assert {case[0] for case in needlessly_refused(sketches)} == cmsis


def test_options_and_tensors_that_the_wheel_refuses():
    options = {
        "CONCATENATION": {"fusedActivationFunction": 1},
        "L2_NORMALIZATION": {"fusedActivationFunction": 1},
        "RESIZE_BILINEAR": {"alignCorners": True, "halfPixelCenters": True},
    }
    sketches = {name: plain(name) for name in (*options, LSTM, "ABS", "ADD", "STRIDED_SLICE")}
    for name, values in options.items():
        vars(sketches[name].operators[0].builtinOptions).update(values)
    sketches[LSTM].operators[0].inputs[9] = sketches[LSTM].operators[0].inputs[12]
    sketches["ABS"].tensor([1], "string")
    sketches["ADD"].operators[0].intermediates = [sketches["ADD"].tensor([1])]
    sketches["STRIDED_SLICE"].operators[0].builtinOptions.newAxisMask = 1
    sketches["STRIDED_SLICE"].tensors[-1].shape.insert(0, 1)
    sketches["inside an IF"] = sketch = Sketch()
    sketch.branch("IF", sketch.input(1, 4), lambda inner, x: inner.unary("EXP", x))
    assert not any(wheel.runs([sketch.content() for sketch in sketches.values()]))
    assert not needlessly_refused(sketches)
