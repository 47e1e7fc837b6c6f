import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from omniflex_edge.profiling import work


def count(tmp_path, node, image, kernel):
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("x", ["batch", *image]), ("y", None))
    ]
    constant = numpy_helper.from_array(np.ones(kernel, np.float32), "w")
    graph = helper.make_graph([node], "graph", *ends, [constant])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ours", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), tmp_path / "model.onnx")
    return work.of_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("kind", "options", "image", "kernel", "macs"),
    [
        ("Conv", {"group": 2, "strides": [2, 2]}, (4, 9, 9), (6, 2, 3, 3), 4 * 4 * 6 * 18),
        ("ConvTranspose", {}, (4, 5, 5), (4, 3, 2, 2), 4 * 25 * 12),
        ("Gemm", {"transB": 1}, (7,), (3, 7), 21),
        ("MatMul", {}, (5, 7), (7, 3), 105),
        ("Einsum", {"equation": "bij,jk->bik"}, (5, 7), (7, 3), 105),
        ("Mystery", {"domain": "ours"}, (5, 7), (7, 3), None),
    ],
)
def test_macs_of_any_onnx_file(tmp_path, kind, options, image, kernel, macs):
    node = helper.make_node(kind, ["x", "w"], ["y"], **options)
    assert count(tmp_path, node, image, kernel) == (macs, np.prod(kernel))
