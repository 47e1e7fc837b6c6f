"""`train`."""

from pathlib import Path
from typing import Unpack

from omniflex_edge.api.options import PathLike, RunOptions, load_dataset, train_options
from omniflex_edge.datasets import Dataset
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.store.runs import Run
from omniflex_edge.support.files import locked
from omniflex_edge.support.progress import log
from omniflex_edge.training import store
from omniflex_edge.training.options import choose_recipe, choose_spec, run_key


def train(
    model: str, dataset: PathLike = "digits", *, force: bool = False, **options: Unpack[RunOptions]
) -> Run:
    """Train `model`, and store the run under `runs_dir`.

    A stored run of the same model, recipe, seed and data is returned as it is, unless `force`
    is set. An interrupted one goes on from its last epoch.
    """
    train_options(options)
    return ensure_run(model, load_dataset(dataset, options), options, force)


def ensure_run(model: str, dataset: Dataset, options: RunOptions, force: bool = False) -> Run:
    chosen = train_options(options)
    spec, recipe = choose_spec(model, dataset, chosen), choose_recipe(dataset, chosen)
    key = run_key(spec, recipe, dataset)
    path = Path(options.get("runs_dir") or "runs") / store.folder_name(model, dataset, key)
    if not force and (run := _finished(path, key)):
        return run
    with locked(path):
        # Another process may have finished it while this one waited.
        if not force and (run := _finished(path, key, warn=True)):
            return run
        return _train(spec, recipe, dataset, path, force)


def _finished(path: Path, key: str, warn: bool = False) -> Run | None:
    if run := store.finished(path, key, warn):
        log.info(f"Using the run in {path}.")
    return run


def _train(spec: ModelSpec, recipe: Recipe, dataset: Dataset, path: Path, force: bool) -> Run:
    from omniflex_edge.training import loop

    checkpoint = path / store.CHECKPOINT_FILE
    resume = None if force else Checkpoint.load(checkpoint)
    record, weights = loop.train(
        spec, recipe, dataset, resume, lambda state: state.save(checkpoint)
    )
    run = store.save(path, record, weights, store.keras_file(weights))
    log.info(f"Stored the run in {path}: test accuracy {record.test.accuracy:.1f}%.")
    return run
