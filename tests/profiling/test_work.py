import numpy as np
import pytest
from onnx import numpy_helper

from omniflex_edge.profiling import work
from tests.runtimes.onnx_files import node, save


@pytest.mark.parametrize(
    ("kind", "options", "image", "kernel", "macs"),
    [
        ("Conv", {"group": 2, "strides": [2, 2]}, (4, 9, 9), (6, 2, 3, 3), 4 * 4 * 6 * 18),
        ("ConvTranspose", {}, (4, 5, 5), (4, 3, 2, 2), 4 * 25 * 12),
        ("Gemm", {"transB": 1}, (7,), (3, 7), 21),
        ("MatMul", {}, (5, 7), (7, 3), 105),
        ("Einsum", {"equation": "bij,jk->bik"}, (5, 7), (7, 3), 105),
        ("DeformConv", {}, (4, 5, 5), (4, 4, 2, 2), None),
        ("DFT", {}, (8, 1), (1,), None),
        ("Mystery", {"domain": "ours"}, (5, 7), (7, 3), None),
    ],
)
def test_macs_of_any_onnx_file(tmp_path, kind, options, image, kernel, macs):
    nodes, constant = [node(kind, ["x", "w"], ["y"], **options)], np.ones(kernel, np.float32)
    path = save(tmp_path / "model.onnx", nodes, {"x": [-1, *image]}, w=constant)
    assert work.of_onnx(path, {"x": (2, *image)}, 2) == (macs, np.prod(kernel))


def test_weights_in_constant_nodes_count(tmp_path):
    weights = node("Constant", [], ["w"], value=numpy_helper.from_array(np.ones((7, 3), "f")))
    nodes = [weights, node("MatMul", ["x", "w"], ["y"])]
    path = save(tmp_path / "model.onnx", nodes, {"x": [1, "length", 7]})
    assert work.of_onnx(path, {"x": (1, 5, 7)}, 1) == (105, 21)
