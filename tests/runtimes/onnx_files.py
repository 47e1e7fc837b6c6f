"""Small ONNX files for the tests."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

node = helper.make_node


def save(path, nodes, inputs, **constants):
    """`inputs` has the shape of each float input by name. The last node gives the output."""
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in inputs.items()],
        [helper.make_empty_tensor_value_info(nodes[-1].output[0])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ours", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def endless(path):
    """A loop whose condition stays true."""
    types = {"turn": onnx.TensorProto.INT64, "go": onnx.TensorProto.BOOL}
    body = helper.make_graph(
        [node("Identity", ["go"], ["still"]), node("Neg", ["value"], ["next"])],
        "body",
        [
            *(helper.make_tensor_value_info(name, kind, []) for name, kind in types.items()),
            helper.make_tensor_value_info("value", onnx.TensorProto.FLOAT, None),
        ],
        [helper.make_empty_tensor_value_info(name) for name in ("still", "next")],
    )
    return save(path, [node("Loop", ["", "yes", "x"], ["y"], body=body)], {"x": (1, 4)}, yes=True)


def flattening(path, last="Relu", image=("batch", 1, 8, 8)):
    """A convolution, then a flattening whose shape is worked out as converters do it."""
    nodes = [
        node("Conv", ["x", "kernel"], ["map"]),
        node("Shape", ["map"], ["shape"]),
        node("Gather", ["shape", "first"], ["rows"]),
        node("Concat", ["rows", "rest"], ["flat_shape"], axis=0),
        node("Reshape", ["map", "flat_shape"], ["flat"]),
        node(last, ["flat"], ["y"]),
    ]
    kernel = np.ones((4, 1, 3, 3), np.float32)
    return save(path, nodes, {"x": image}, kernel=kernel, first=[0], rest=[-1])
