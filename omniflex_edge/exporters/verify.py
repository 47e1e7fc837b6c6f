"""Running an export in its real runtime, and judging it against the float model."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from omniflex_edge.exporters import diagnosis
from omniflex_edge.exporters.images import is_labelled
from omniflex_edge.exporters.job import ExportJob, Written
from omniflex_edge.models.weights import Floats
from omniflex_edge.store.formats import Format
from omniflex_edge.store.manifest import Verification
from omniflex_edge.store.scores import Scores
from omniflex_edge.support.errors import CheckFailedError
from omniflex_edge.support.progress import bar, log

FLOAT_TOLERANCE = 1e-4


class Verifier:
    """Float formats answer to stock Keras. Integer ones answer to the same model in NumPy, so
    that they need no TensorFlow, or to the int8 file from which they were imported."""

    def __init__(self, job: ExportJob) -> None:
        self._job, self._images = job, job.test.floats()
        self._warned = False

    def check(self, format: Format, written: Written) -> Verification:
        """Raises `CheckFailedError` if the export must not be shipped."""
        if format == "c" and self._job.kept and not is_labelled(self._job.test):
            return self._job.kept.manifest.artifacts["c"].verification
        is_float = written.precision == "float32"
        expected = self._keras if is_float else self._job.expected
        found = self._predict(f"verifying {format}", written.session.predict)
        labels, info = self._job.test.labels, written.session.info
        ours, theirs = (
            Scores.of(labels, each.argmax(1), self._job.class_names)
            if is_labelled(self._job.test)
            else None
            for each in (found, expected)
        )
        agrees = found.argmax(1) == expected.argmax(1)
        if self._job.provenance.tflite:
            # Where the file's int8 probabilities tie for the best, each of those is its answer.
            agrees = expected[np.arange(len(found)), found.argmax(1)] == expected.max(1)
        result = Verification(
            runtime=f"{info.name} {info.version} ({info.provider})",
            images=len(labels),
            reference="litert" if self._job.provenance.tflite else "float",
            accuracy=ours.accuracy if ours else None,
            float_accuracy=theirs.accuracy if theirs else None,
            interval=ours.interval if ours else None,
            warnings=ours.warnings if ours else (),
            agreement=100 * float(agrees.mean()),
            max_difference=float(np.abs(found - expected).max()),
            passed=True,
        )
        if ours and ours.learnt_nothing and not self._warned:
            log.warning(ours.warnings[0])
            self._warned = True
        if format == "tflite" and self._job.provenance.tflite:
            return result  # The user's own file: the figure only shows how LiteRT's kernels differ.
        if not is_float:
            self._judge_integer(format, written, result)
        elif not result.max_difference <= FLOAT_TOLERANCE:
            raise CheckFailedError(
                f"the {format} export differs from Keras by {result.max_difference:.2g} in "
                f"{result.runtime}, and the limit is {FLOAT_TOLERANCE:g}"
            )
        return result

    def _judge_integer(self, format: Format, written: Written, result: Verification) -> None:
        options = self._job.options
        failed = result.agreement < options.min_agreement
        if failed or result.agreement < options.warn_agreement:
            limit = options.min_agreement if failed else options.warn_agreement
            other = "the float model" if result.reference == "float" else "the file on LiteRT"
            message = (
                f"the {format} export agrees with {other} on {result.agreement:.1f}% of "
                f"{result.images} test images, which is below {limit:g}%.\n"
                + diagnosis.explain(written, self._job.expected)
            )
            if failed:
                raise CheckFailedError(message)
            log.warning(f"Warning: {message}")
        for colour, level in (("black", 0), ("grey", 0.5), ("white", 1)):
            image = np.full((1, *self._images.shape[1:]), level, np.float32)
            total = float(written.session.predict(image).sum())
            # Each int8 probability can be off by half a step.
            if not abs(total - 1) <= 0.05 + self._job.weights.spec.classes / 512:
                raise CheckFailedError(
                    f"the {format} export's probabilities for a {colour} image sum to {total:.2f}"
                )

    @cached_property
    def _keras(self) -> Floats:
        from omniflex_edge.runtimes.keras import KerasSession

        return self._predict("running Keras", KerasSession(self._job.weights).predict)

    def _predict(self, description: str, predict: Callable[[Floats], Floats]) -> Floats:
        parts = []
        with bar(description, len(self._images), "image") as progress:
            for start in range(0, len(self._images), 8):
                parts.append(predict(self._images[start : start + 8]))
                progress.update(len(parts[-1]))
        return np.concatenate(parts)
