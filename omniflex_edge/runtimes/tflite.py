"""LiteRT, or its predecessor tflite-runtime where only that is installed."""

import importlib
import importlib.metadata
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from omniflex_edge.graph import Floats
from omniflex_edge.graph.arrays import split
from omniflex_edge.runtimes.base import RuntimeInfo, Session
from omniflex_edge.runtimes.shapes import Shape, Shapes, check_fits, check_size
from omniflex_edge.support import native
from omniflex_edge.support.errors import InputError, UnavailableError, one_line
from omniflex_edge.tflite import c_array


def package_name() -> str:
    """The module that provides the interpreter."""
    if importlib.util.find_spec("ai_edge_litert"):
        return "ai_edge_litert"
    if not importlib.util.find_spec("tflite_runtime"):
        raise UnavailableError("no TFLite runtime is installed: pip install ai-edge-litert")
    if int(np.__version__.split(".")[0]) >= 2:
        raise UnavailableError("tflite-runtime does not work with NumPy 2: pip install 'numpy<2'")
    return "tflite_runtime"


class TfliteSession(Session):
    """`reference` selects the plain kernels, and `keep_activations` enables `activations`."""

    def __init__(
        self,
        model: Path | bytes,
        threads: int = 1,
        reference: bool = False,
        keep_activations: bool = False,
        shapes: Shapes | None = None,
    ) -> None:
        package = package_name()
        with native.importing(package, "pip install ai-edge-litert"):
            module = importlib.import_module(f"{package}.interpreter")
        kernels = module.OpResolverType.BUILTIN_REF if reference else module.OpResolverType.AUTO
        try:
            self._interpreter = module.Interpreter(
                model_content=_content(model) if isinstance(model, Path) else model,
                num_threads=threads,
                experimental_op_resolver_type=kernels,
                experimental_preserve_all_tensors=keep_activations,
            )
            self._resize(shapes or {})
            self._interpreter.allocate_tensors()
        except InputError:
            raise
        except (ValueError, RuntimeError) as error:
            name = f"{model}: " if isinstance(model, Path) else ""
            raise InputError(f"{name}{package} cannot run it: {_first_fault(error)}") from None
        if not (self._interpreter.get_input_details() and self._interpreter.get_output_details()):
            raise InputError("the model has no inputs or no outputs")
        self._input, *others = self._interpreter.get_input_details()
        self._output = self._interpreter.get_output_details()[0]
        self._zeros = {item["index"]: np.zeros(item["shape"], item["dtype"]) for item in others}
        shape = [int(size) for size in self._input["shape"]]
        self.fixed_batch, *rest = shape if len(shape) > 1 else [1, *shape]
        self.input_shape = tuple(rest)
        self.info = RuntimeInfo(
            name=package.replace("_", "-"),
            version=importlib.metadata.version(package),
            device="cpu",
            provider="reference kernels" if reference else self._kernels(),
            threads=threads,
        )

    def inputs(self, batch: int) -> dict[str, Shape]:
        details = self._interpreter.get_input_details()
        return {item["name"]: tuple(item["shape"].tolist()) for item in details}

    def prepare(self, images: Floats) -> Callable[[], Any]:
        feed = {self._input["index"]: stored(images, self._input)}
        feed |= self._zeros
        interpreter, output = self._interpreter, self._output["index"]

        def invoke() -> Any:
            for index, values in feed.items():
                interpreter.set_tensor(index, values)
            interpreter.invoke()
            return interpreter.get_tensor(output)

        return invoke

    def run(self, images: Floats) -> Floats:
        return _real(self.prepare(images)(), self._output)

    def run_all(self, *inputs: Floats) -> list[Floats]:
        interpreter = self._interpreter
        for details, values in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], stored(values, details))
        interpreter.invoke()
        return [_real(interpreter.get_tensor(end["index"]), end) for end in self.details[1]]

    @property
    def details(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """The interpreter's details of the inputs, and of the outputs."""
        return self._interpreter.get_input_details(), self._interpreter.get_output_details()

    def activations(self, image: Floats) -> dict[str, tuple[str, Floats]]:
        """The type and real values of every tensor, by name, for one image."""
        self.run_all(*split(image[None], [tuple(end["shape"]) for end in self.details[0]]))
        return {
            item["name"]: (
                np.dtype(item["dtype"]).name,
                _real(self._interpreter.get_tensor(item["index"]), item),
            )
            for item in self._interpreter.get_tensor_details()
            if item["quantization"][0]
        }

    def _resize(self, shapes: Shapes) -> None:
        """An input goes by its tensor's name, and by its name in each signature."""
        details = {item["index"]: item for item in self._interpreter.get_input_details()}
        indices = {item["name"]: index for index, item in details.items()}
        for signature in self._interpreter._get_full_signature_list().values():
            indices |= {n: index for n, index in signature["inputs"].items() if index in details}
        self.shape_names = frozenset(indices)
        self.dynamic_inputs = tuple(
            item["name"] for item in details.values() if -1 in item["shape_signature"][1:]
        )
        for name in indices.keys() & shapes.keys():
            declared = details[indices[name]]["shape_signature"].tolist()
            check_fits(name, [None if size < 0 else size for size in declared], shapes[name])
            self._interpreter.resize_tensor_input(indices[name], shapes[name])
        for item in self._interpreter.get_input_details():
            check_size(item["name"], tuple(item["shape"].tolist()))

    def _kernels(self) -> str:
        """The delegate, and the operators that it left to the builtin kernels."""
        operators = self._interpreter._get_ops_details()
        partitions = [op for op in operators if op["op_name"] == "DELEGATE"]
        if not partitions:
            return "builtin kernels"
        # A delegate is appended to the original operators; those it took are the ones that
        # lie between its inputs and outputs.
        makers = {out: op for op in operators[: -len(partitions)] for out in op["outputs"]}
        taken = set()
        for partition in partitions:
            wanted = list(partition["outputs"])
            while wanted:
                op = makers.get(tensor := wanted.pop())
                if op and tensor not in partition["inputs"] and op["index"] not in taken:
                    taken.add(op["index"])
                    wanted += list(op["inputs"])
        return f"XNNPACK for {len(taken)} of {len(operators) - len(partitions)} operators"


def _content(path: Path) -> bytes:
    content = path.read_bytes()
    is_source = path.suffix.lower() in c_array.SUFFIXES
    return c_array.model_bytes(content, str(path)) if is_source else content


def _first_fault(error: Exception) -> str:
    """LiteRT reports a fault once for every tensor that has it, all in one line."""
    text = one_line(error)
    again = text.find(text[:20], 1)
    return text[:again] if again > 0 else text


def stored(values: Floats, details: dict[str, Any]) -> Any:
    (scale, zero_point), dtype = details["quantization"], details["dtype"]
    if scale and np.issubdtype(dtype, np.integer):
        values = np.clip(
            np.round(values / scale) + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max
        )
    return values.astype(dtype).reshape(details["shape"])


def _real(values: Any, details: dict[str, Any]) -> Floats:
    scale, zero_point = details["quantization"]
    return (values.astype(np.float32) - zero_point) * scale if scale else values
