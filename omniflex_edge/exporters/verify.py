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
from omniflex_edge.support.errors import CheckFailedError
from omniflex_edge.support.progress import bar, log
from omniflex_edge.tasks.classify.scores import Scores, clearly_better, wilson_interval

FLOAT_TOLERANCE = 1e-4
_MOST_POINTS_LOST = 2
_LEAST_AGREEMENT, _LEAST_LABELLED_AGREEMENT = 95, 90


class Verifier:
    """Float formats answer to stock Keras. Integer ones answer to the same model in NumPy, so
    that they need no TensorFlow, or to the int8 file from which they were imported."""

    def __init__(self, job: ExportJob) -> None:
        self._job, self._images = job, job.test.floats()

    def check(self, format: Format, written: Written) -> Verification:
        """Raises `CheckFailedError` if the file is broken. A poor model has `faults`."""
        if format == "c" and self._job.kept and not is_labelled(self._job.test):
            return self._job.kept.manifest.artifacts["c"].verification
        is_float = written.precision == "float32"
        expected = self._keras if is_float else self._job.expected
        found = self._predict(f"verifying {format}", written.session.predict)
        labels, info = self._job.test.labels, written.session.info
        ours, theirs = (
            Scores.of(labels, each.argmax(1), self._job.model.task.class_names)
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
        faults = [ours.guessing_text] if ours and ours.learnt_nothing else []
        if is_float and not result.max_difference <= FLOAT_TOLERANCE:
            raise CheckFailedError(
                f"the {format} export differs from Keras by {result.max_difference:.2g} in "
                f"{result.runtime}, and the limit is {FLOAT_TOLERANCE:g}"
            )
        # For the user's own file, the figures only show how LiteRT's kernels differ.
        if not is_float and not (format == "tflite" and self._job.provenance.tflite):
            self._check_flat_images(format, written)
            worse = clearly_better(expected.argmax(1) == labels, found.argmax(1) == labels)
            faults += self._losses(format, written, result, worse)
        return result.model_copy(update={"passed": not faults, "faults": tuple(faults)})

    def _losses(
        self, format: Format, written: Written, result: Verification, clearly_worse: bool
    ) -> list[str]:
        options, least = self._job.options, self._job.options.min_agreement
        other = "the float model" if result.reference == "float" else "the file on LiteRT"
        if least is None:
            least = _LEAST_AGREEMENT if result.accuracy is None else _LEAST_LABELLED_AGREEMENT
            strays = wilson_interval(result.agreement, result.images)[1] < least
        else:
            strays = result.agreement < least
        limit = least if strays else options.warn_agreement
        fault = (
            f"the {format} export agrees with {other} on {result.agreement:.1f}% of "
            f"{result.images} test images, which is below {limit:g}%"
        )
        lost = (result.float_accuracy or 0) - (result.accuracy or 0)
        if worse := clearly_worse and lost > _MOST_POINTS_LOST:
            fault = (
                f"the {format} export scores {result.accuracy:.1f}% on {result.images} test "
                f"images, where {other} scores {result.float_accuracy:.1f}%"
            )
        if strays or worse or result.agreement < options.warn_agreement:
            log.warning(f"Warning: {fault}.\n{diagnosis.explain(written, self._job.expected)}")
        return [fault] if strays or worse else []

    def _check_flat_images(self, format: Format, written: Written) -> None:
        for colour, level in (("black", 0), ("grey", 0.5), ("white", 1)):
            image = np.full((1, *self._images.shape[1:]), level, np.float32)
            total = float(written.session.predict(image).sum())
            # Each int8 probability can be off by half a step.
            if not abs(total - 1) <= 0.05 + len(self._job.model.task.class_names) / 512:
                raise CheckFailedError(
                    f"the {format} export's probabilities for a {colour} image sum to {total:.2f}"
                )

    @cached_property
    def _keras(self) -> Floats:
        from omniflex_edge.runtimes.keras import KerasSession

        return self._predict("running Keras", KerasSession(self._job.model.served).predict)

    def _predict(self, description: str, predict: Callable[[Floats], Floats]) -> Floats:
        parts = []
        with bar(description, len(self._images), "image") as progress:
            for start in range(0, len(self._images), 8):
                parts.append(predict(self._images[start : start + 8]))
                progress.update(len(parts[-1]))
        return np.concatenate(parts)
