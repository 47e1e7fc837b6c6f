"""What to train and how: the paper's settings for a dataset, changed by the user's options."""

import hashlib
from dataclasses import dataclass

from omniflex_edge.datasets import Dataset
from omniflex_edge.models import paper
from omniflex_edge.models.recipes import Recipe, RecipeName
from omniflex_edge.models.spec import MODELS, ModelSpec, parse_stem
from omniflex_edge.support.errors import InputError

_TUNED_STEPS = 6000
_TINY_SIDE = 16
_MANY_IMAGES = 5000


@dataclass(frozen=True)
class TrainOptions:
    """None stands for the paper's value."""

    seed: int = 0
    epochs: int | None = None
    width: int | None = None
    heads: int | None = None
    stem: str | None = None
    position: bool = False
    recipe: RecipeName | None = None


def choose_spec(model: str, dataset: Dataset, options: TrainOptions) -> ModelSpec:
    if model not in MODELS:
        raise InputError(f"there is no model {model!r}: choose from {', '.join(MODELS)}")
    setup = _setup(dataset)
    stem = list(parse_stem(options.stem if options.stem is not None else setup.stem))
    if options.width is not None:
        stem[-1] = stem[-1].model_copy(update={"channels": options.width})
    return ModelSpec.create(
        model=model,
        input_shape=dataset.input_shape,
        classes=len(dataset.class_names),
        stem=stem,
        heads=4 if options.heads is None or model == "omnivig" else options.heads,
        position=options.position,
        dropout=setup.dropout,
    )


def choose_recipe(dataset: Dataset, options: TrainOptions) -> Recipe:
    name = options.recipe or ("tuned" if dataset.kind == "folder" else "paper")
    if name not in ("paper", "tuned"):
        raise InputError(f"there is no recipe {name!r}: choose paper or tuned")
    if options.epochs is not None and options.epochs < 1:
        raise InputError(f"epochs must be at least 1, but is {options.epochs}")
    if not 0 <= options.seed < 2**31:
        raise InputError(f"the seed must be between 0 and {2**31 - 1}, but is {options.seed}")
    if name == "paper":
        setup = _setup(dataset)
        return Recipe(
            name=name,
            epochs=options.epochs or setup.epochs,
            batch_size=setup.batch_size,
            learning_rate=paper.LEARNING_RATE,
            seed=options.seed,
        )
    images, side = len(dataset.train), min(dataset.input_shape[:2])
    batch_size = 64 if images >= _MANY_IMAGES else 32
    if side < _TINY_SIDE:
        # A pixel is too far to move these, and their small models take a high rate.
        rate, decay, shift = 8e-3, 0.0, 0
    elif images >= _MANY_IMAGES:
        rate, decay, shift = 5e-3, 0.05, side // 16
    else:
        rate, decay, shift = 3e-3, 0.1, side // 8
    return Recipe(
        name=name,
        epochs=options.epochs or min(max(_TUNED_STEPS * batch_size // images, 8), 60),
        batch_size=batch_size,
        learning_rate=rate,
        seed=options.seed,
        shift=shift,
        mirror=dataset.mirror_safe,
        weight_decay=decay,
    )


def run_key(spec: ModelSpec, recipe: Recipe, dataset: Dataset) -> str:
    """Equal for two trainings only if they would give the same model."""
    # Without defaults, a field that a later release adds leaves stored runs' keys as they are.
    text = "".join(part.model_dump_json(exclude_defaults=True) for part in (spec, recipe))
    return hashlib.sha256((text + dataset.digest).encode()).hexdigest()


def _setup(dataset: Dataset) -> paper.Setup:
    """A user's data borrows the settings of the paper's smallest dataset that is as large."""
    if dataset.setup:
        return dataset.setup
    height, width, channels = dataset.input_shape
    for name in ("digits", "usps", "mnist", "cifar10"):
        rows, columns, colours = paper.SETUPS[name].input_shape
        if height * width <= rows * columns and (channels <= colours or name != "mnist"):
            return paper.SETUPS[name]
    return paper.SETUPS["stl10"]
