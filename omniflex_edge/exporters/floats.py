"""The float formats: one TensorFlow function of the folded model, through three converters."""

import tempfile
from pathlib import Path

from omniflex_edge.backends.tensorflow import forward
from omniflex_edge.backends.tensorflow.framework import tf
from omniflex_edge.exporters.job import ExportJob, Written
from omniflex_edge.graph import Network, Shape
from omniflex_edge.graph.signature import Signature
from omniflex_edge.runtimes.base import Session
from omniflex_edge.support import native
from omniflex_edge.tasks.model import Model

ONNX_OPSET = 17


def write_savedmodel(job: ExportJob) -> Written:
    from omniflex_edge.runtimes.savedmodel import SavedModelSession

    path = job.folder / "savedmodel"
    _save(job.model, None, path)
    return _written(job, path, SavedModelSession(path, job.model.ends))


def write_onnx(job: ExportJob) -> Written:
    from omniflex_edge.runtimes.onnx import OnnxSession

    path = job.folder / "model.onnx"
    path.write_bytes(to_onnx(_served(job.model), job.model.ends))
    return _written(job, path, OnnxSession(path), "tf2onnx", "onnx")


def write_tflite(job: ExportJob) -> Written:
    from omniflex_edge.runtimes.tflite import TfliteSession

    path = job.folder / "model-float32.tflite"
    with tempfile.TemporaryDirectory() as saved:
        # A free batch size would add SHAPE, STRIDED_SLICE and PACK operators.
        _save(job.model, 1, Path(saved))
        path.write_bytes(
            _rename_ends(tf.lite.TFLiteConverter.from_saved_model(saved).convert(), job.model.ends)
        )
    return _written(job, path, TfliteSession(path))


def to_onnx(network: Network, ends: Signature) -> bytes:
    import tf2onnx

    serve = _function(network, ends, None)
    proto, _ = tf2onnx.convert.from_function(serve, serve.input_signature, opset=ONNX_OPSET)
    proto.graph.output.sort(key=lambda end: ends.identifiers[1].index(end.name))
    for end in (*proto.graph.input, *proto.graph.output):
        end.type.tensor_type.shape.dim[0].dim_param = "batch"
    return proto.SerializeToString()


def _served(model: Model) -> Network:
    return model.task.served(model.folded)


def _function(
    network: Network, ends: Signature, batch: int | None
) -> tf.types.experimental.PolymorphicFunction:
    def shaped(x: tf.Tensor, shape: Shape) -> tf.Tensor:
        return x if x.shape[1:] == shape else tf.reshape(x, (-1, *shape))

    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        found = forward.outputs(
            network.graph, network.arrays, *map(shaped, inputs, network.graph.inputs.values())
        )
        return {
            name: shaped(y, end.sample)
            for name, y, end in zip(output_names, found, ends.outputs, strict=True)
        }

    input_names, output_names = ends.identifiers
    signature = [
        tf.TensorSpec((batch, *end.sample), name=name)
        for name, end in zip(input_names, ends.inputs, strict=True)
    ]
    return tf.function(serve, signature, autograph=False)


def _save(model: Model, batch: int | None, path: Path) -> None:
    module = tf.Module()
    module.serve = _function(_served(model), model.ends, batch)
    try:
        with native.utf8_name(path) as name:
            tf.saved_model.save(module, name, signatures=module.serve)
    except tf.errors.OpError as error:
        raise OSError(error.message) from None


def _rename_ends(content: bytes, ends: Signature) -> bytes:
    """The converter shuffles them, and gives them names like `PartitionedCall:0`."""
    from tensorflow.lite.tools import flatbuffer_utils

    model = flatbuffer_utils.convert_bytearray_to_object(content)
    (graph,), (signature,) = model.subgraphs, model.signatureDefs
    places = {end.name.decode(): end.tensorIndex for end in signature.inputs + signature.outputs}
    graph.inputs, graph.outputs = ([places[name] for name in names] for names in ends.identifiers)
    for name, index in places.items():
        graph.tensors[index].name = name
    return flatbuffer_utils.convert_object_to_bytearray(model)


def _written(job: ExportJob, path: Path, session: Session, *packages: str) -> Written:
    return Written.in_float(job, path, session, "tensorflow", "keras", *packages)
