"""`evaluate`."""

from pathlib import Path

from omniflex_edge import datasets
from omniflex_edge.api.options import PathLike, required_boxes
from omniflex_edge.datasets import Dataset
from omniflex_edge.evaluation import answers, detection, gates, inputs, scoring
from omniflex_edge.evaluation.comparison import compare
from omniflex_edge.evaluation.detection import DetectionEvaluation
from omniflex_edge.evaluation.results import Evaluated, Evaluation
from omniflex_edge.reports.detection import page as detection_page
from omniflex_edge.reports.evaluation import page
from omniflex_edge.store.bundle import MANIFEST_FILE, Bundle
from omniflex_edge.store.formats import Format
from omniflex_edge.support.errors import CheckFailedError, InputError
from omniflex_edge.support.files import write_report
from omniflex_edge.tasks.classify import conventions


class EvaluationFailedError(CheckFailedError):
    """A gate of `evaluate` was missed. `report` holds the whole evaluation, with its `failures`."""

    def __init__(self, report: Evaluated) -> None:
        first, *others = report.failures
        super().__init__(
            f"a gate was missed: {first}" + f" (and {len(others):,} more)" * bool(others)
        )
        self.report = report


def evaluate(
    bundle: PathLike | Bundle,
    dataset: PathLike,
    *,
    format: Format | None = None,
    unknown: PathLike | None = None,
    threshold: float | None = None,
    min_accuracy: float | str | None = None,
    min_recall: float | str | None = None,
    min_precision: float | str | None = None,
    min_f1: float | str | None = None,
    min_map: float | str | None = None,
    max_count_error: float | None = None,
    baseline: PathLike | Bundle | None = None,
    data_dir: PathLike | None = None,
    out: PathLike | None = None,
) -> Evaluation | DetectionEvaluation:
    """Score one format of a bundle on a folder of class folders, or on a dataset's test split.

    `unknown` holds pictures of none of the classes. `baseline` is another bundle, or the JSON of
    an earlier evaluation. Writes JSON, Markdown, CSV and HTML to `out` if it is given. Raises
    `EvaluationFailedError` if a gate is missed; those on shares are in per cent.

    A detector is scored on pictures with boxes. It has the gates `min_f1`, `min_map` and
    `max_count_error`, and for each class `min_precision` and `min_recall`.
    """
    least_accuracy = gates.parse_percent("--min-accuracy", min_accuracy)
    least_recall = gates.parse_percent("--min-recall", min_recall)
    if out is not None and Path(out).is_file():
        raise InputError(f"{out} is a file, and --out names a folder")
    opened = _opened(bundle)
    format = answers.choose_format(opened, format)
    threshold = answers.choose_threshold(opened, threshold)
    if max_count_error is not None and not max_count_error >= 0:
        raise InputError(f"--max-count-error is a number of objects, not {max_count_error:g}")
    for_boxes = gates.DetectionGates(
        gates.parse_percent("--min-f1", min_f1),
        gates.parse_percent("--min-map", min_map),
        gates.parse_percent("--min-precision", min_precision),
        least_recall,
        max_count_error,
    )
    if opened.manifest.task.kind == "detect":
        if (unknown, min_accuracy, baseline) != (None,) * 3:
            raise InputError(
                "--unknown, --min-accuracy and --baseline are for classifiers, not detectors"
            )
        return _of_detector(opened, dataset, format, threshold, for_boxes, out)
    if for_boxes._replace(min_recall=None) != gates.DetectionGates():
        raise InputError(
            "--min-f1, --min-map, --min-precision and --max-count-error need a detector"
        )
    earlier = None if baseline is None else _baseline(baseline)
    data, others = _load(opened, dataset, data_dir), _unknown(opened, unknown)
    source = str(Path(dataset).expanduser())
    report = scoring.score(opened, data, source, format, threshold, others)
    if isinstance(earlier, Bundle):
        its_format = format if format in earlier.manifest.artifacts else None
        earlier = scoring.score(earlier, _load(earlier, dataset, data_dir), source, its_format)
    report = report.model_copy(
        update={
            "baseline": earlier and compare(report, earlier),
            "failures": gates.missed(report, least_accuracy, least_recall),
        }
    )
    if out is not None:
        kept = None if baseline is None or isinstance(baseline, Bundle) else Path(baseline)
        write_report(Path(out), page.files(report, data.test.pixels(), others.pixels), kept)
    if report.failures:
        raise EvaluationFailedError(report)
    return report


def _of_detector(
    bundle: Bundle,
    dataset: PathLike,
    format: Format,
    threshold: float,
    wanted: gates.DetectionGates,
    out: PathLike | None,
) -> DetectionEvaluation:
    names, shape = bundle.manifest.class_names, bundle.manifest.spec.input_shape
    found = required_boxes(dataset, {}, names)
    data = found.resized(found.for_scoring(names), shape)
    report = detection.score(bundle, data, str(Path(dataset).expanduser()), format, threshold)
    report = report.model_copy(
        update={"failures": wanted.missed(report), "label_faults": found.faults}
    )
    if out is not None:
        write_report(Path(out), detection_page.files(report, data.test.pixels()))
    if report.failures:
        raise EvaluationFailedError(report)
    return report


def _opened(bundle: PathLike | Bundle) -> Bundle:
    return bundle if isinstance(bundle, Bundle) else Bundle.open(Path(bundle))


def _baseline(baseline: PathLike | Bundle) -> Bundle | Evaluation:
    if isinstance(baseline, Bundle) or not (path := Path(baseline)).is_file():
        return _opened(baseline)
    return Bundle.open(path.parent) if path.name == MANIFEST_FILE else Evaluation.load(path)


def _load(bundle: Bundle, dataset: PathLike, data_dir: PathLike | None) -> Dataset:
    data = datasets.load_for_scoring(
        dataset if isinstance(dataset, str) else Path(dataset),
        bundle.manifest.classifier.preprocessing,
        bundle.manifest.class_names,
        Path(data_dir) if data_dir else None,
    )
    if bundle.manifest.has_names:
        return data
    return conventions.in_fitting_order(data, bundle.model().folded)


def _unknown(bundle: Bundle, path: PathLike | None) -> scoring.UnknownPictures:
    if path is None:
        return scoring.NO_UNKNOWN
    files, pixels = inputs.read([Path(path)], bundle.manifest.classifier.preprocessing)
    return scoring.UnknownPictures(inputs.shown(files, [Path(path)]), pixels)
