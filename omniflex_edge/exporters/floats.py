"""The float formats: one TensorFlow function of the folded model, through three converters."""

import tempfile
from pathlib import Path

from omniflex_edge.backends.tensorflow import forward
from omniflex_edge.backends.tensorflow.framework import tf
from omniflex_edge.exporters.job import ExportJob, Written
from omniflex_edge.graph import Network
from omniflex_edge.runtimes.base import Session
from omniflex_edge.store.manifest import TensorInfo
from omniflex_edge.support import native

ONNX_OPSET = 17


def write_savedmodel(job: ExportJob) -> Written:
    from omniflex_edge.runtimes.savedmodel import SavedModelSession

    path = job.folder / "savedmodel"
    _save(_served(job), None, path)
    return _written(job, path, SavedModelSession(path))


def write_onnx(job: ExportJob) -> Written:
    from omniflex_edge.runtimes.onnx import OnnxSession

    path = job.folder / "model.onnx"
    path.write_bytes(to_onnx(_served(job)))
    return _written(job, path, OnnxSession(path), "tf2onnx", "onnx")


def write_tflite(job: ExportJob) -> Written:
    from omniflex_edge.runtimes.tflite import TfliteSession

    path = job.folder / "model-float32.tflite"
    with tempfile.TemporaryDirectory() as saved:
        # A free batch size would add SHAPE, STRIDED_SLICE and PACK operators.
        _save(_served(job), 1, Path(saved))
        path.write_bytes(_rename_ends(tf.lite.TFLiteConverter.from_saved_model(saved).convert()))
    return _written(job, path, TfliteSession(path))


def to_onnx(model: Network) -> bytes:
    import tf2onnx

    serve = _function(model, None)
    proto, _ = tf2onnx.convert.from_function(serve, serve.input_signature, opset=ONNX_OPSET)
    for end in (proto.graph.input[0], proto.graph.output[0]):
        end.type.tensor_type.shape.dim[0].dim_param = "batch"
    return proto.SerializeToString()


def _served(job: ExportJob) -> Network:
    return job.model.task.served(job.model.folded)


def _function(model: Network, batch: int | None) -> tf.types.experimental.PolymorphicFunction:
    def serve(image: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"probabilities": forward.outputs(model.graph, model.arrays, image)[0]}

    signature = [tf.TensorSpec((batch, *model.graph.input_shape), name="image")]
    return tf.function(serve, signature, autograph=False)


def _save(model: Network, batch: int | None, path: Path) -> None:
    module = tf.Module()
    module.serve = _function(model, batch)
    try:
        with native.utf8_name(path) as name:
            tf.saved_model.save(module, name, signatures=module.serve)
    except tf.errors.OpError as error:
        raise OSError(error.message) from None


def _rename_ends(content: bytes) -> bytes:
    """The converter calls them `serving_default_image:0` and `PartitionedCall:0`."""
    from tensorflow.lite.tools import flatbuffer_utils

    model = flatbuffer_utils.convert_bytearray_to_object(content)
    graph = model.subgraphs[0]
    graph.tensors[graph.inputs[0]].name = "image"
    graph.tensors[graph.outputs[0]].name = "probabilities"
    return flatbuffer_utils.convert_object_to_bytearray(model)


def _written(job: ExportJob, path: Path, session: Session, *packages: str) -> Written:
    spec, batch = job.model.origin, session.fixed_batch
    return Written(
        paths=(path.name,),
        precision="float32",
        input=TensorInfo(name="image", shape=(batch, *spec.input_shape), dtype="float32"),
        output=TensorInfo(name="probabilities", shape=(batch, spec.classes), dtype="float32"),
        session=session,
        packages=("tensorflow", "keras", *packages),
    )
