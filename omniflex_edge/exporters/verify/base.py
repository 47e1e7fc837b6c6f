"""What every task's check of an export shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from omniflex_edge.exporters.job import ExportJob, Written
from omniflex_edge.graph import Floats
from omniflex_edge.runtimes.flat import FlatSession
from omniflex_edge.store.formats import Format
from omniflex_edge.store.manifest import Verification
from omniflex_edge.support.errors import CheckFailedError
from omniflex_edge.support.progress import bar
from omniflex_edge.tasks.classify.empty import EmptyFrames

FLOAT_TOLERANCE = 1e-4
"""As a share of the largest output, or of 1."""
MOST_POINTS_LOST = 2
"""Of accuracy or F1, against the float model."""
REFERENCES = {
    "float": "the float model",
    "litert": "the file on LiteRT",
    "onnxruntime": "the file on onnxruntime",
}


class Verifier(ABC):
    """Float formats answer to stock Keras. Integer ones answer to the same model in NumPy, so
    that they need no TensorFlow, or to the file from which they were imported."""

    def __init__(self, job: ExportJob) -> None:
        self.job, self.inputs = job, job.test.floats()

    def check(self, format: Format, written: Written) -> Verification:
        """Raises `CheckFailedError` if the file is broken. A poor model has `faults`."""
        job, is_float = self.job, written.precision == "float32"
        if format == "c" and job.kept and job.test.labels.min() < 0:
            return job.kept.manifest.artifacts["c"].verification
        expected = self._keras if is_float else job.expected
        found, info = (
            self.predict(f"verifying {format}", written.session.predict),
            written.session.info,
        )
        result = Verification(
            runtime=f"{info.name} {info.version} ({info.provider})",
            images=len(found),
            reference="float" if is_float else job.reference,
            accuracy=None,
            float_accuracy=None,
            agreement=None,
            max_difference=float(np.abs(found - expected).max()),
            passed=True,
        )
        limit = FLOAT_TOLERANCE * max(float(np.abs(expected).max()), 1)
        # Where a model chooses tokens, two that all but tie may swap on a rare input.
        jumps = any(node.op.JUMPS for node in job.model.network.graph.nodes)
        wrong = np.sum(~(np.abs(found - expected).max(1) <= limit))
        if is_float and wrong > jumps * (len(found) // 100):
            raise CheckFailedError(
                f"the {format} export differs from Keras by {result.max_difference:.2g} in "
                f"{result.runtime}, and the limit is {limit:.2g}"
            )
        # For the user's own file, the figures only show how LiteRT's kernels differ.
        is_rounded = not is_float and not (format == "tflite" and job.provenance.tflite)
        result = self.judge(format, written, result, found, expected, is_rounded)
        return result.model_copy(update={"passed": not result.faults})

    @abstractmethod
    def judge(
        self,
        format: Format,
        written: Written,
        result: Verification,
        found: Floats,
        expected: Floats,
        is_rounded: bool,
    ) -> Verification:
        """`result` with the task's figures and faults. `is_rounded`: we chose its integers."""

    def empty_frames(self, written: Written) -> tuple[EmptyFrames, ...]:
        return ()

    @cached_property
    def _keras(self) -> Floats:
        from omniflex_edge.runtimes.keras import KerasSession

        model = self.job.model
        session = FlatSession(KerasSession(model.served, ends=model.ends), model.ends)
        return self.predict("running Keras", session.predict)

    def predict(self, description: str, predict: Callable[[Floats], Floats]) -> Floats:
        parts = []
        with bar(description, len(self.inputs), "sample") as progress:
            for start in range(0, len(self.inputs), 8):
                parts.append(predict(self.inputs[start : start + 8]))
                progress.update(len(parts[-1]))
        return np.concatenate(parts)
