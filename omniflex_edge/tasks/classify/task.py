"""The task of a network that gives a logit for each class."""

from typing import Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import Integers
from omniflex_edge.backends.c.program import Program
from omniflex_edge.datasets import Dataset, Preprocessing
from omniflex_edge.graph import IMAGE, PIXELS, Floats, Graph, Network, ops, softmax
from omniflex_edge.graph.draft import Draft
from omniflex_edge.graph.signature import Signature, TensorSpec
from omniflex_edge.quantize import pictures
from omniflex_edge.quantize.calibration import (
    Calibration,
    calibrate,
    calibrate_on_pictures,
    sample_count,
)
from omniflex_edge.support.errors import InputError
from omniflex_edge.tasks.base import Call, Samples, Task
from omniflex_edge.tasks.classify import confidence
from omniflex_edge.tasks.classify.calibration import ScoreCalibration


class Classify(Task):
    """Its input is bytes, which the network takes as values from 0 to 1."""

    CALL = Call("{name}_predict", "{name}_predict", "int32_t", "{NAME}_CLASSES")

    kind: Literal["classify"] = "classify"
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    doubt: ScoreCalibration = ScoreCalibration()

    @classmethod
    def of(cls, data: Dataset, doubt: ScoreCalibration | None = None) -> "Classify":
        return cls(
            class_names=data.class_names,
            preprocessing=data.preprocessing,
            doubt=doubt or ScoreCalibration(),
        )

    @classmethod
    def required(cls, task: Task) -> "Classify":
        if not isinstance(task, Classify):
            raise InputError(
                f"that needs a classifier, and this model's task is {getattr(task, 'kind', '')}"
            )
        return task

    def served_ends(self, graph: Graph) -> Signature:
        image = TensorSpec(name="image", shape=(1, *graph.input_shape))
        return Signature(
            inputs=[image],
            outputs=[TensorSpec(name="probabilities", shape=(1, len(self.class_names)))],
        )

    def results(self, program: Program, inputs: np.ndarray) -> tuple[Integers, Integers]:
        logits = program.run(inputs)
        return logits.argmax(1), logits

    def calibrate(self, network: Network, inputs: Floats) -> Calibration:
        if self.preprocessing.colour == "other" and self.preprocessing.scale != PIXELS.scale:
            return calibrate(network, {IMAGE: PIXELS}, [inputs[: sample_count(network.graph)]])
        return calibrate_on_pictures(network, inputs)

    def made_up(self, network: Network, count: int) -> Samples:
        return pictures.exercising(network, count)

    def finish(self, outputs: Floats) -> Floats:
        return softmax(outputs)

    def served(self, network: Network) -> Network:
        return with_softmax(network)

    def template_values(self, program: Program) -> dict[str, object]:
        (classes,), (shape,) = program.graph.output_sizes, program.graph.inputs.values()
        if classes != len(self.class_names):
            raise InputError(
                f"the model has {classes} classes, but {len(self.class_names)} class names"
            )
        scale = program.outputs[0].scale
        own = {"shape": shape, "class_names": self.class_names, "preprocessing": self.preprocessing}
        return own | {"logit_scale": scale, **confidence.template_values(scale, self.doubt)}


def with_softmax(network: Network) -> Network:
    draft = Draft.of(network)
    draft.outputs = [draft.add(ops.Softmax(), draft.outputs, name="probabilities").name]
    return draft.network()
