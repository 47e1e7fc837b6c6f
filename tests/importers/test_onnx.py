"""ONNX files against onnxruntime, on other inputs than those of the importer's own proof."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper

from omniflex_edge import InputError
from omniflex_edge.graph import passes
from omniflex_edge.importers.onnx import translate
from tests import helpers
from tests.importers import onnx_graphs as graphs
from tests.importers.onnx_graphs import Sketch


@pytest.fixture
def read(tmp_path):
    def run(model, **options):
        onnx.save(model, tmp_path / "m.onnx", **options)
        return helpers.read(tmp_path / "m.onnx")

    return run


def error(source, model):
    inputs = graphs.inputs_for(model, 8, seed=1)
    found = passes.fold(source.network).predict(graphs.end_to_end(inputs))
    return graphs.share_of_spread(found, graphs.outputs_of(model, inputs))


def kinds(source):
    return [node.op.kind for node in passes.fold(source.network).graph.nodes]


def small(opset=18, batch=1):
    s = Sketch(0, opset, x=(3, 8, 6))
    x = s.add("Relu", s.conv("x", 4, 3))
    rows = s.add("Gather", s.add("Shape", x), [0]) if isinstance(batch, str) else [batch]
    flat = s.add("Reshape", x, s.add("Concat", rows, [-1], axis=0))
    return s.model(s.add("Gemm", flat, s.weights(5, 192), np.ones(5), transB=1), batch=batch)


@pytest.mark.parametrize("seed", range(24))
def test_random_files(read, seed):
    model = graphs.random_model(seed)
    assert error(read(model), model) < 1e-3


@pytest.mark.parametrize(
    ("form", "signed"), [("QDQ", True), ("QDQ", False), ("QOperator", False), ("QOperator", True)]
)
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 5])
def test_quantized_files_keep_their_scales(read, tmp_path, seed, form, signed):
    model = graphs.quantized(graphs.random_model(seed), tmp_path / "q.onnx", form, signed)
    source = read(model)
    given = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    assert next(iter(source.network.quantization.values())).scale in [
        value.item() for name, value in given.items() if name.endswith("scale") and value.size == 1
    ]
    assert error(source, model) < 0.1


@pytest.mark.parametrize(("zero", "scale"), [(-128, 0.05), (-128, 6 / 255), (0, 1 / 127.5)])
def test_a_partly_quantized_file_keeps_the_clamps_that_its_roundings_stood_for(read, zero, scale):
    s, grid = Sketch(0, x=(3, 5, 5)), (scale, np.int8(zero))
    x = s.add("Mul", s.conv("x", 4), 4.0)
    x = s.add("DequantizeLinear", s.add("QuantizeLinear", x, *grid), *grid)
    source = read(model := s.model(s.conv(x)))
    assert not source.network.quantization and error(source, model) < 0.02


@pytest.mark.parametrize("batch", [1, 4, "batch"])
@pytest.mark.parametrize("opset", [8, 11, 13, 21])
def test_opsets_and_batches(read, opset, batch):
    source = read(small(opset, batch))
    assert [end.shape for end in source.ends.inputs + source.ends.outputs] == [(1, 3, 8, 6), (1, 5)]
    assert error(source, small(opset)) < 1e-4


def test_transposes_cancel_and_a_spelt_out_activation_is_one_table(read):
    s = Sketch(0, x=(6, 7, 3))
    x = s.conv(s.add("Transpose", "x", perm=[0, 3, 1, 2]), 4, 3)
    x = s.add("Mul", x, s.add("Div", s.add("Clip", s.add("Add", x, 3.0), 0.0, 6.0), 6.0))
    source = read(s.model(s.add("Transpose", s.conv(x), perm=[0, 2, 3, 1])))
    assert kinds(source) == ["conv", "table", "conv"]


def test_a_detectors_anchors_lie_as_positions(read):
    """As channels, each would have a scale of its own, and they would pass the C's limit."""
    s = Sketch(0, x=(3, 60, 60))
    heads = (s.add("Transpose", s.conv("x", n), perm=[0, 2, 3, 1]) for n in (6, 4))
    joined = s.add("Concat", *(s.add("Reshape", y, [1, -1, 2]) for y in heads), axis=1)
    source = read(model := s.model(s.add("Softmax", joined)))
    assert max(shape[2] for shape in source.network.graph.shapes.values()) == 60
    assert error(source, model) < 1e-4


def test_a_wrong_translation_is_not_kept(read, monkeypatch):
    monkeypatch.setitem(translate._FUNCTIONS, "Relu", "tanh")
    with pytest.raises(InputError, match="differ from onnxruntime's"):
        read(small())


def test_everything_unsupported_is_named_at_once(read):
    s = Sketch(0, x=(4, 4))
    s.add("NonMaxSuppression", "x", "x")
    cells = s.add("LSTM", "x", s.weights(1, 8, 4), s.weights(1, 8, 2), hidden_size=2)
    with pytest.raises(InputError) as refusal:
        read(s.model(s.add("GRU", cells), s.add("Cast", "x", to=onnx.TensorProto.INT32)))
    assert [line.strip() for line in str(refusal.value).splitlines()[1:]] == [
        *("NonMaxSuppression (node 0)", "LSTM (node 1)", "GRU (node 2)"),
        "Cast to int32 (node 3)",
    ]


def test_weights_in_a_data_file_beside_it(read, tmp_path):
    source = read(small(), save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    assert error(source, small()) < 1e-4
    (data := tmp_path / "m.onnx.data").write_bytes(data.read_bytes()[:-8])
    with pytest.raises(InputError, match=r"m\.onnx\.data is cut short"):
        helpers.read(tmp_path / "m.onnx")
    data.unlink()
    with pytest.raises(InputError, match="not beside it"):
        helpers.read(tmp_path / "m.onnx")


@pytest.mark.parametrize("place", ["../w.data", "{}/w.data", "deep/w.data", "link.data", "w.txt"])
def test_weights_anywhere_else_are_not_read(tmp_path, place):
    model, folder = small(), tmp_path / "models"
    (folder / "deep").mkdir(parents=True)
    tensor = model.graph.initializer[0]
    for path in (tmp_path / "w.data", folder / "deep/w.data", folder / "w.txt"):
        path.write_bytes(tensor.raw_data)
    (folder / "link.data").symlink_to(tmp_path / "w.data")
    onnx.external_data_helper.set_external_data(tensor, place.format(tmp_path))
    tensor.ClearField("raw_data")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match=r"not a \.data file beside it"):
        helpers.read(folder / "m.onnx")


def cyclic():
    model = small()
    model.graph.node[0].input[0] = model.graph.node[1].output[0]
    return model


def recursive():
    model, call = small(), helper.make_node("Again", ["x"], ["y"], domain="own")
    model.graph.node.append(call)
    model.functions.append(helper.make_function("own", "Again", ["x"], ["y"], [call], []))
    return model


def huge(kind, *arguments):
    s = Sketch(0, x=(1, 4, 4))
    return s.model(s.add(kind, "x", *arguments))


def of_any_size():
    model = small()
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "height"
    return model


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (cyclic, "has a cycle"),
        (recursive, "in a cycle"),
        (of_any_size, r"\(1, 3, height, 6\): export it with every size fixed"),
        (lambda: small(opset=6), "has opset 6"),
        (lambda: huge("Tile", [1, 1, 10**6, 10**6]), "the limit is"),
        (lambda: huge("Pad", [0, 0, 10**9, 10**9] * 2), "the limit is"),
        (lambda: huge("Resize", "", [1, 1, 1e6, 1e6]), "the limit is"),
        (lambda: huge("Expand", [1, 10**12, 4, 4]), "the limit is"),
    ],
)
def test_what_could_not_run_is_refused_with_the_cause(read, model, cause):
    with pytest.raises(InputError, match=cause):
        read(model())


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_damaged_files_are_imported_or_refused(tmp_path, seed):
    """Nothing else may go wrong. The weights are left alone, as any value will do there."""
    model, rng, refused = graphs.random_model(seed), random.Random(seed), 0
    content = model.SerializeToString()
    places = set(range(len(content)))
    for raw in (each.raw_data for each in model.graph.initializer if len(each.raw_data) > 64):
        places -= set(range(at := content.index(raw), at + len(raw)))
    for _ in range(100):
        damaged = bytearray(content)
        for place in rng.sample(sorted(places), rng.randint(1, 2)):
            damaged[place] = rng.choice([0, 1, 2, 3, 9, 127, 255])
        (tmp_path / "m.onnx").write_bytes(damaged)
        try:
            helpers.read(tmp_path / "m.onnx")
        except InputError as refusal:
            assert "m.onnx" in str(refusal) and len(str(refusal)) < 2000
            refused += 1
    assert 50 < refused < 100
