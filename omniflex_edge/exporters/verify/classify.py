"""Judging a classifier's export by the answers that it keeps."""

import numpy as np

from omniflex_edge.exporters.images import is_labelled
from omniflex_edge.exporters.job import Written
from omniflex_edge.exporters.verify import diagnosis
from omniflex_edge.exporters.verify.base import MOST_POINTS_LOST, REFERENCES, Verifier
from omniflex_edge.models.weights import Floats
from omniflex_edge.store.formats import Format
from omniflex_edge.store.manifest import Verification
from omniflex_edge.support.errors import CheckFailedError
from omniflex_edge.support.progress import log
from omniflex_edge.tasks.classify import empty
from omniflex_edge.tasks.classify.scores import Scores, clearly_better, wilson_interval

_LEAST_AGREEMENT, _LEAST_LABELLED_AGREEMENT = 95, 90


class ClassifyVerifier(Verifier):
    def judge(
        self,
        format: Format,
        written: Written,
        result: Verification,
        found: Floats,
        expected: Floats,
        is_rounded: bool,
    ) -> Verification:
        labels, names = self.job.test.labels, self.job.model.classifier.class_names
        ours, theirs = (
            Scores.of(labels, each.argmax(1), names) if is_labelled(self.job.test) else None
            for each in (found, expected)
        )
        # Where a file's int8 outputs tie for the best, each of those is its answer.
        agrees = expected[np.arange(len(found)), found.argmax(1)] == expected.max(1)
        facts: dict[str, object] = {"agreement": 100 * float(agrees.mean())}
        if ours and theirs:
            facts |= {"accuracy": ours.accuracy, "float_accuracy": theirs.accuracy}
            facts |= {"interval": ours.interval, "warnings": ours.warnings}
        result, faults = (
            result.model_copy(update=facts),
            [ours.guessing_text] if ours and ours.learnt_nothing else [],
        )
        if is_rounded:
            self._check_flat_images(format, written)
            worse = clearly_better(expected.argmax(1) == labels, found.argmax(1) == labels)
            faults += self._losses(format, written, result, worse)
        return result.model_copy(update={"faults": tuple(faults)})

    def empty_frames(self, written: Written) -> tuple[empty.EmptyFrames, ...]:
        model = self.job.model
        return empty.measure(
            written.session.predict, model.origin.input_shape, model.classifier.doubt.threshold
        )

    def _losses(
        self, format: Format, written: Written, result: Verification, clearly_worse: bool
    ) -> list[str]:
        options, least = self.job.options, self.job.options.min_agreement
        other, agreement = REFERENCES[result.reference], result.agreement or 0
        if least is None:
            least = _LEAST_AGREEMENT if result.accuracy is None else _LEAST_LABELLED_AGREEMENT
            strays = wilson_interval(agreement, result.images)[1] < least
        else:
            strays = agreement < least
        limit = least if strays else options.warn_agreement
        fault = (
            f"the {format} export agrees with {other} on {agreement:.1f}% of "
            f"{result.images} test images, which is below {limit:g}%"
        )
        lost = (result.float_accuracy or 0) - (result.accuracy or 0)
        if worse := clearly_worse and lost > MOST_POINTS_LOST:
            fault = (
                f"the {format} export scores {result.accuracy:.1f}% on {result.images} test "
                f"images, where {other} scores {result.float_accuracy:.1f}%"
            )
        if strays or worse or agreement < options.warn_agreement:
            log.warning(f"Warning: {fault}.\n{diagnosis.explain(written, self.job.expected)}")
        return [fault] if strays or worse else []

    def _check_flat_images(self, format: Format, written: Written) -> None:
        for colour, level in (("black", 0), ("grey", 0.5), ("white", 1)):
            image = np.full((1, *self.inputs.shape[1:]), level, np.float32)
            total = float(written.session.predict(image).sum())
            # Each int8 probability can be off by half a step.
            if not abs(total - 1) <= 0.05 + len(self.job.model.classifier.class_names) / 512:
                raise CheckFailedError(
                    f"the {format} export's probabilities for a {colour} image sum to {total:.2f}"
                )
