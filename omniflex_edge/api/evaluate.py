"""`evaluate`."""

from pathlib import Path

from omniflex_edge import datasets
from omniflex_edge.api.options import PathLike
from omniflex_edge.datasets import Dataset
from omniflex_edge.evaluation import answers, gates, inputs, scoring
from omniflex_edge.evaluation.comparison import compare
from omniflex_edge.evaluation.results import Evaluation
from omniflex_edge.reports.evaluation import page
from omniflex_edge.store.bundle import MANIFEST_FILE, Bundle
from omniflex_edge.store.formats import Format
from omniflex_edge.support.errors import CheckFailedError, InputError
from omniflex_edge.support.files import write_report
from omniflex_edge.tasks.classify import conventions


class EvaluationFailedError(CheckFailedError):
    """A gate of `evaluate` was missed. `report` holds the whole evaluation, with its `failures`."""

    def __init__(self, report: Evaluation) -> None:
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
    baseline: PathLike | Bundle | None = None,
    data_dir: PathLike | None = None,
    out: PathLike | None = None,
) -> Evaluation:
    """Score one format of a bundle on a folder of class folders, or on a dataset's test split.

    `unknown` holds pictures of none of the classes. `baseline` is another bundle, or the JSON of
    an earlier evaluation. Writes JSON, Markdown, CSV and HTML to `out` if it is given. Raises
    `EvaluationFailedError` if a gate is missed; both are in per cent.
    """
    least_accuracy = gates.parse_percent("--min-accuracy", min_accuracy)
    least_recall = gates.parse_percent("--min-recall", min_recall)
    if out is not None and Path(out).is_file():
        raise InputError(f"{out} is a file, and --out names a folder")
    opened = _opened(bundle)
    format = answers.choose_format(opened, format)
    threshold = answers.choose_threshold(opened, threshold)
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
