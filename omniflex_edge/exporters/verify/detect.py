"""Judging a detector's export by the objects that it keeps."""

from omniflex_edge.exporters.job import Written
from omniflex_edge.exporters.verify import diagnosis
from omniflex_edge.exporters.verify.base import MOST_POINTS_LOST, Verifier
from omniflex_edge.graph import Floats
from omniflex_edge.runtimes.c import CSession
from omniflex_edge.store.formats import Format
from omniflex_edge.store.manifest import Verification
from omniflex_edge.support.errors import CheckFailedError
from omniflex_edge.support.progress import log
from omniflex_edge.tasks import Detect
from omniflex_edge.tasks.detect.matching import standard_error
from omniflex_edge.tasks.detect.scores import DetectionScores

_LEAST_AGREEMENT = 80
_DECODED_IMAGES = 8


class DetectVerifier(Verifier):
    def judge(
        self,
        format: Format,
        written: Written,
        result: Verification,
        found: Floats,
        expected: Floats,
        is_rounded: bool,
    ) -> Verification:
        task, test, options = self.job.model.task, self.job.test, self.job.options
        assert isinstance(task, Detect)
        if isinstance(written.session, CSession):
            _check_decoding(written.session, task, self.inputs[:_DECODED_IMAGES])
        agreement, faults = task.agreement(found, expected), []
        facts: dict[str, object] = {"agreement": agreement}
        if test.boxes is not None:
            matches = task.matches(found, test)
            scores = DetectionScores.of(matches, task.threshold, task.class_names)
            ours, shares = matches.f1(task.threshold)
            theirs, their_shares = task.matches(expected, test).f1(task.threshold)
            facts |= {"f1": ours, "float_f1": theirs}
            facts |= {"interval": scores.interval, "warnings": scores.warnings}
            faults += [scores.guessing_text] * scores.learnt_nothing
            if theirs - ours > max(MOST_POINTS_LOST, 2 * standard_error(their_shares - shares)):
                faults.append(
                    f"the {format} export has an F1 of {ours:.1f}% on {result.images} test images, "
                    f"where the float model has {theirs:.1f}%"
                )
        least = _LEAST_AGREEMENT if options.min_agreement is None else options.min_agreement
        if is_rounded and agreement < (limit := max(least, options.warn_agreement)):
            fault = (
                f"the {format} export and the float model agree on {agreement:.1f}% of the objects "
                f"in {result.images} test images, which is below "
                f"{least if agreement < least else limit:g}%"
            )
            faults += [fault] * (agreement < least)
            layers = diagnosis.layer_lines(written.layer_errors()) if agreement < least else []
            log.warning("\n".join([f"Warning: {fault}.", *layers]))
        return result.model_copy(update=facts | {"faults": tuple(faults)})


def _check_decoding(session: CSession, task: Detect, images: Floats) -> None:
    """The scores come from the maps, so the compiled C must make the same objects of them."""
    samples = session.program.encode(images)
    pairs = zip(session.results(samples), task.results(session.program, samples), strict=True)
    if any((ours != theirs).any() for ours, theirs in pairs):
        raise CheckFailedError("the compiled C finds other objects than its integer reference")
