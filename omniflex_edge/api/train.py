"""`train`."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from omniflex_edge.api import teaching
from omniflex_edge.api.options import (
    DataOptions,
    PathLike,
    RunOptions,
    load_dataset,
    load_for_detector,
    load_for_training,
    train_options,
)
from omniflex_edge.api.reading import check_backbone
from omniflex_edge.api.sources import ModelSource
from omniflex_edge.datasets import Dataset, Split, copies, scoring, with_validation
from omniflex_edge.jobs.executor import Executor
from omniflex_edge.models import backbones
from omniflex_edge.models.spec import MODELS, ModelSpec
from omniflex_edge.reports.teaching import files as teacher_files
from omniflex_edge.store import fingerprints, migrations
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.store.fingerprints import Fingerprints
from omniflex_edge.store.manifest import Manifest
from omniflex_edge.store.runs import Run, RunRecord
from omniflex_edge.support.errors import InputError, PoorModelError
from omniflex_edge.support.files import locked, write_report
from omniflex_edge.support.progress import log
from omniflex_edge.teaching.review import Review
from omniflex_edge.teaching.tutor import Source, Tutor
from omniflex_edge.training import sizing, store
from omniflex_edge.training.options import TrainOptions, choose_recipe, fine_tuning
from omniflex_edge.training.plan import Plan
from omniflex_edge.training.start import Start


@dataclass(frozen=True, eq=False)
class _Order(Plan):
    """A training to do, unless it is stored already."""

    inherited: Fingerprints | None = None
    notes: tuple[str, ...] = ()
    tutor: Tutor | None = None

    def path(self, options: RunOptions) -> Path:
        return Path(options.get("runs_dir") or "runs") / self.folder


def train(
    model: str | None = None,
    dataset: PathLike | None = None,
    *,
    weights: PathLike | Run | Bundle | None = None,
    force: bool = False,
    allow_poor: bool = False,
    **options: Unpack[RunOptions],
) -> Run:
    """Train `model`, or go on from the run or bundle `weights`, and store the run under `runs_dir`.

    A dataset with boxes gives a detector, which needs no `model`.
    With `unlabelled` pictures, a classifier learns from a `teacher` too, if that is the better.
    A stored run of the same model, recipe, seed and data is returned as it is, unless `force`
    is set. An interrupted one goes on from its last epoch. Raises `PoorModelError`, with the
    stored run, if the model is no better than guessing.
    """
    train_options(options)
    if weights is not None:
        run = _ensure(_going_on(ModelSource.read(weights), model, dataset, options), options, force)
    else:
        data = load_for_training("digits" if dataset is None else dataset, options)
        if model is None and data.kind != "boxes":
            raise InputError(f"name a --model ({', '.join(MODELS)}), or --weights to go on from")
        run = ensure_run(model or "plain", data, options, force)
    if run.record.test.learnt_nothing and not allow_poor:
        fault = run.record.test.guessing_text
        raise PoorModelError(f"{fault}. It is in {run.path}. --allow-poor accepts it", run)
    return run


def ensure_run(model: str, dataset: Dataset, options: RunOptions, force: bool = False) -> Run:
    chosen = train_options(options)
    check_backbone(chosen.backbone)
    has_boxes, name = dataset.kind == "boxes", chosen.backbone
    if has_boxes and options.get("backbone") is None and chosen.stem is None:
        name = backbones.DEFAULT
    source = None if name is None else backbones.find(name)
    order = _Order.of(model, dataset, chosen, source)
    if has_boxes:
        size, stride = order.spec.input_shape[:2], order.spec.stride
        for sentence in sizing.warnings(dataset, size, stride, "this model", "raise --size"):
            log.warning(sentence)
    is_new = force or source or has_boxes or chosen.unlabelled
    order = _with_fresh_test(order) if is_new else _as_stored(order, options)
    return _ensure(order, options, force)


def _with_fresh_test(order: _Order) -> _Order:
    """Without the test pictures that this model or the earlier one learns, or their near-copies."""
    data, known = order.dataset, order.inherited
    if data.kind != "paper":
        known = Fingerprints.of(data) | known if known else Fingerprints.of(data)
    if known is None:
        return order
    test, note = known.beside(data).unseen(data.test)
    data = dataclasses.replace(data, test=test)
    return dataclasses.replace(order, dataset=data, notes=(note,) if note else ())


def _as_stored(order: _Order, options: RunOptions) -> _Order:
    """Today's form of the order, unless only an earlier one has been begun."""
    new, splits = _with_fresh_test(order), migrations.earlier_splits(order.dataset, order.recipe)
    forms = (new, *(dataclasses.replace(order, dataset=each) for each in splits))
    return next((form for form in forms if form.path(options).exists()), new)


def _going_on(
    earlier: ModelSource, model: str | None, source: PathLike | None, options: RunOptions
) -> _Order:
    if earlier.is_imported:
        raise InputError(f"{earlier.path} was not trained here. A Keras file can be the --backbone")
    path, weights, stored = earlier.path, earlier.model.weights, earlier.stored
    spec, chosen = weights.spec, train_options(options)
    assert stored
    shaping = (
        "stem",
        "width",
        "heads",
        "position",
        "backbone",
        "stride",
        "patch",
        "keep",
        "keep_by",
    )
    for name in (*shaping, "fusion", "window", "depth", "matched"):
        if getattr(chosen, name) != getattr(TrainOptions(), name):
            raise InputError(
                f"--weights decides the model, so --{name.replace('_', '-')} cannot be given too"
            )
    if model not in (None, spec.model):
        raise InputError(f"{path} holds a {spec.model} model, but --model says {model}")
    if source is None:
        raise InputError("--weights needs --dataset: the old pictures and the new ones together")
    data = scoring.extended(_load_for(stored, source, options), stored.class_names)
    _compare_classes(len(stored.class_names), data)
    if chosen.mirror is None and chosen.recipe != "paper" and isinstance(stored, RunRecord):
        # A new class may be an old one's mirror image.
        same = data.class_names == stored.class_names
        chosen = dataclasses.replace(chosen, mirror=(stored.recipe.mirror and same) or None)
    chosen = dataclasses.replace(chosen, recipe=chosen.recipe or "tuned")
    spec = ModelSpec.create(**dict(spec.model_copy(update={"classes": len(data.class_names)})))
    recipe = fine_tuning(choose_recipe(data, chosen), spec, weights.digest, chosen.epochs)
    inherited = fingerprints.recall(path, stored, data)
    if recipe.name == "tuned":
        data = _with_fresh_validation(data, inherited)
    start = partial(Start.from_model, weights, spec.classes)
    return _with_fresh_test(_Order(data, spec, recipe, start, inherited))


def _load_for(stored: RunRecord | Manifest, source: PathLike, options: RunOptions) -> Dataset:
    """The dataset, prepared as the stored model's pictures were."""
    height, width, channels = shape = stored.spec.input_shape
    if getattr(stored.spec, "cells", None):
        return load_for_detector(source, stored.class_names, shape, options)
    prepared = DataOptions(
        data_dir=options.get("data_dir"),
        size=options.get("size") or (height, width),
        gray=options.get("gray") or channels == 1,
        crop=options.get("crop") or bool(stored.preprocessing and stored.preprocessing.crop),
    )
    data = load_dataset(source, prepared)
    if data.input_shape != shape:
        raise InputError(
            f"that model takes {'x'.join(map(str, shape))} images, but {data.name} gives "
            f"{'x'.join(map(str, data.input_shape))}"
        )
    return data


def _compare_classes(old: int, data: Dataset) -> None:
    names = data.class_names
    if added := [f"{name} ({number})" for number, name in enumerate(names) if number >= old]:
        log.info(f"New classes: {', '.join(added)}. The others keep their numbers.")
    if gone := [names[number] for number in np.setdiff1d(range(old), data.train.classes)]:
        log.warning(
            f"Warning: the dataset lacks {', '.join(gone)}. Every class keeps its number, "
            "but the new model will forget what it is not shown."
        )


def _with_fresh_validation(dataset: Dataset, inherited: Fingerprints) -> Dataset:
    """Validation pictures that the earlier model was trained on, or nearly, can judge nothing."""
    data = with_validation(dataset)
    assert data.validation is not None
    known = inherited.trained_on(data.validation)
    groups = copies.ids(data.validation)
    known = np.isin(groups, groups[known | inherited.near(data.validation)])
    return dataclasses.replace(
        data,
        train=Split.joined(data.train, data.validation[np.flatnonzero(known)]),
        validation=data.validation[np.flatnonzero(~known)],
    )


def _ensure(order: _Order, options: RunOptions, force: bool) -> Run:
    if not (source := Source.of(options.get("unlabelled"), options.get("teacher"))):
        return _stored(order, options, force)
    with Executor() as executor, source.tutor(with_validation(order.dataset), executor) as tutor:
        # The student's recipe is known only after the teacher's work, which a stored run spares.
        named = order.recipe.model_copy(
            update={"teacher": f"{tutor.digest} {options.get('epochs')}"}
        )
        return _stored(dataclasses.replace(order, recipe=named, tutor=tutor), options, force)


def _stored(order: _Order, options: RunOptions, force: bool) -> Run:
    key, path = order.key, order.path(options)
    run = None if force else _finished(path, key)
    if run is None:
        with locked(path):
            # Another process may have finished it while this one waited.
            run = (None if force else _finished(path, key, warn=True)) or _train(
                order, path, force, options
            )
    if run.record.teacher:
        log.info(run.record.teacher.verdict)
    for sentence in (*run.record.notes, *run.record.test.warnings):
        log.warning(sentence)
    return run


def _finished(path: Path, key: str, warn: bool = False) -> Run | None:
    if run := store.finished(path, key, warn):
        log.info(f"Using the run in {path}.")
    return run


def _train(order: _Order, path: Path, force: bool, options: RunOptions) -> Run:
    from omniflex_edge.training import loop

    checkpoint, recipe, examples, tutor = (
        path / store.CHECKPOINT_FILE,
        order.recipe,
        None,
        order.tutor,
    )
    pictures = Fingerprints.of(loop.as_trained(order.dataset, order.recipe))
    if tutor and (contest := teaching.contest(order, tutor, order.inherited)).is_won:
        recipe, examples = (
            teaching.student_recipe(order, tutor, train_options(options)),
            tutor.examples,
        )
        pictures |= tutor.fingerprints()
    record, weights = loop.train(
        order.spec,
        recipe,
        order.dataset,
        None if force else Checkpoint.load(checkpoint),
        lambda state: state.save(checkpoint),
        order.start() if order.start else None,
        examples,
    )
    if order.inherited:
        pictures |= order.inherited
    record = record.model_copy(update={"notes": order.notes, "key": order.key})
    if tutor:
        review = Review.of(tutor, contest, slice(None))
        record = record.model_copy(update={"teacher": review.report})
        write_report(path, teacher_files(review, record.accuracy, order.dataset.name))
    run = store.save(path, record, weights, store.keras_file(weights), pictures)
    log.info(f"Stored the run in {path}: test {record.test.text}.")
    for size, accuracy in record.patch_accuracy.items():
        log.info(f"  With --patch {size}, its accuracy is {accuracy:.2f}%.")
    return run
