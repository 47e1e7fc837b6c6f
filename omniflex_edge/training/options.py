"""What to train and how: the paper's settings for a dataset, changed by the user's options."""

import bisect
import hashlib
import math
from dataclasses import dataclass, replace

from omniflex_edge.datasets import Dataset
from omniflex_edge.models import cells, paper, patches
from omniflex_edge.models.limits import MAX_WIDTH
from omniflex_edge.models.recipes import Recipe, RecipeName
from omniflex_edge.models.spec import MODELS, Backbone, Fusion, KeepBy, ModelSpec
from omniflex_edge.models.stem import StemLayer, parse_stem
from omniflex_edge.support.errors import InputError
from omniflex_edge.training import classes, sizing, traits
from omniflex_edge.training.examples import Examples
from omniflex_edge.training.start import frozen_nodes

_TINY_SIDE = 16
_CROPPED_SIDE = 48
_MANY_IMAGES = 5000
_IMAGES_TO_THAW = 1500  # from which even a backbone's first layers gain by training
_LEAST_STEPS = 10  # in an epoch, however few the images
_DETECTOR_STEPS, _TAUGHT_STEPS = 2500, 6500


@dataclass(frozen=True)
class TrainOptions:
    """None stands for the recipe's value."""

    seed: int = 0
    epochs: int | None = None
    width: int | None = None
    heads: int | None = None
    stem: str | None = None
    position: bool = False
    recipe: RecipeName | None = None
    backbone: str | None = None
    mirror: bool | None = None
    fusion: Fusion = "sum"
    window: int = 3
    depth: int = 1
    matched: bool = False
    stride: int | None = None
    patch: tuple[int, ...] = ()
    keep: int | None = None
    keep_by: KeepBy = "contrast"
    unlabelled: str | None = None
    teacher: str | None = None


def choose_spec(
    model: str, dataset: Dataset, options: TrainOptions, backbone: Backbone | None = None
) -> ModelSpec:
    """`backbone` is the one that the options name."""
    if model not in (*MODELS, "plain"):
        raise InputError(f"there is no model {model!r}: choose from {', '.join(MODELS)}")
    if options.matched:
        return _matched(model, dataset, replace(options, matched=False), backbone)
    if dataset.kind == "boxes":
        if options.patch or options.keep is not None:
            raise InputError(
                f"--patch and --keep are for a classifier, and {dataset.name} has boxes"
            )
        return _detector(model, dataset, options, backbone)
    if options.stride is not None:
        raise InputError(f"--stride is for a detector, and {dataset.name} has no boxes")
    setup, tuned = _setup(dataset), _recipe_name(dataset, options) == "tuned"
    text = setup.stem if options.stem is None and not backbone else options.stem
    stem = [] if text is None else list(parse_stem(text))
    if options.width is not None:
        if stem and stem[-1].kind in ("conv", "dense"):
            stem[-1] = stem[-1].model_copy(update={"channels": options.width})
        else:
            stem.append(StemLayer(channels=options.width, kernel=1, stride=1))
    if options.patch and stem:
        stem[0] = stem[0].as_patch(options.patch[-1])
    spec = ModelSpec.create(
        model=model,
        input_shape=dataset.input_shape,
        classes=len(dataset.class_names),
        stem=stem,
        heads=4 if options.heads is None or model == "omnivig" else options.heads,
        position=options.position,
        dropout=max(setup.dropout, tuned_dropout(dataset) * tuned),
        # Batch statistics would differ from one patch size to the next.
        normalized=tuned and not options.patch,
        backbone=backbone,
        fusion=options.fusion,
        window=options.window,
        depth=options.depth,
        patch=options.patch,
        keep=options.keep,
        keep_by=options.keep_by,
    )
    for size in spec.patch:
        patches.spec_at(spec, size)
    return spec


def _detector(
    model: str, dataset: Dataset, options: TrainOptions, backbone: Backbone | None
) -> ModelSpec:
    text = options.stem or ("" if backbone else cells.stem())
    stride = options.stride or sizing.stride(dataset.train, dataset.preprocessing.shape[:2])  # type: ignore[arg-type]
    return ModelSpec.create(
        model=model,
        input_shape=dataset.input_shape,
        classes=len(dataset.class_names),
        stem=parse_stem(text) if text else (),
        heads=(options.heads or 1) if model in ("flexivit", "hybrid") else 4,
        position=options.position,
        normalized=True,
        backbone=backbone,
        fusion=options.fusion,
        window=options.window,
        depth=options.depth,
        cells={"stride": stride, "width": options.width or cells.USUAL_WIDTH},
    )


def _matched(
    model: str, dataset: Dataset, options: TrainOptions, backbone: Backbone | None
) -> ModelSpec:
    """FLEXIVIT at the width that brings it nearest to the hybrid's number of parameters."""
    if model != "flexivit":
        raise InputError(f"--matched widens flexivit to the hybrid's size, and this is {model}")
    goal = choose_spec("hybrid", dataset, options, backbone).parameters

    def at(width: int) -> ModelSpec:
        return choose_spec(model, dataset, replace(options, width=width), backbone)

    widths = range(1, MAX_WIDTH + 1)
    above = bisect.bisect(widths, goal, key=lambda width: at(width).parameters)
    either_side = map(at, widths[max(above - 1, 0) : above + 1])
    return min(either_side, key=lambda spec: abs(spec.parameters - goal))


def tuned_dropout(dataset: Dataset) -> float:
    few, side = len(dataset.train) < _MANY_IMAGES, min(dataset.input_shape[:2])
    return 0.2 if few and side >= _CROPPED_SIDE else 0.0


def choose_recipe(dataset: Dataset, options: TrainOptions) -> Recipe:
    """The recipe for a model that starts from random weights."""
    name = _recipe_name(dataset, options)
    if options.epochs is not None and options.epochs < 1:
        raise InputError(f"epochs must be at least 1, but is {options.epochs}")
    if not 0 <= options.seed < 2**31:
        raise InputError(f"the seed must be between 0 and {2**31 - 1}, but is {options.seed}")
    if dataset.kind == "boxes":
        return _for_boxes(dataset, options)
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
    photos = side >= _TINY_SIDE and traits.photographic(dataset.train)
    cropped = photos and side >= _CROPPED_SIDE
    # Snapshots gain from rougher treatment. Posed pictures, which face one way, lose by it.
    snapshots = cropped and not traits.has_orientation(dataset.train)
    return Recipe(
        name=name,
        epochs=options.epochs or min(max(6000 * batch_size // images, 8), 60),
        batch_size=batch_size,
        learning_rate=rate,
        seed=options.seed,
        shift=0 if cropped else shift,
        mirror=dataset.mirror_safe if options.mirror is None else options.mirror,
        weight_decay=decay,
        # Whole batches only, since batch statistics from a few left-over images would be noise.
        epoch_images=max(math.ceil(images / batch_size), _LEAST_STEPS) * batch_size,
        zoom=0.4 if snapshots else 0.3 * cropped,
        cutmix=0.5 * snapshots,
        light=0.2 if photos and not traits.told_by_light(dataset.train) else 0.0,
        smoothing=0.1,
        empty_frames=2,
        balance=classes.uneven(dataset.train.labels),
    )


def _for_boxes(dataset: Dataset, options: TrainOptions) -> Recipe:
    if options.recipe == "paper":
        raise InputError("the paper's recipe is for classifiers, and this dataset has boxes")
    images, batch_size = len(dataset.train), 8
    steps = max(math.ceil(images / batch_size), _LEAST_STEPS)
    return Recipe(
        name="tuned",
        epochs=options.epochs or min(max(_DETECTOR_STEPS // steps, 10), 200),
        batch_size=batch_size,
        learning_rate=6e-3,
        seed=options.seed,
        shift=min(dataset.input_shape[:2]) // 12,
        mirror=bool(options.mirror),
        weight_decay=0.05,
        epoch_images=steps * batch_size,
        zoom=0.25,
        light=0.2,
    )


def fine_tuning(recipe: Recipe, spec: ModelSpec, start: str, epochs: int | None = None) -> Recipe:
    """`recipe` for a model that starts from the trained weights whose digest is `start`."""
    if recipe.name == "paper":
        return recipe.model_copy(update={"start": start})
    epochs_enough, rate = (40, 3e-3) if recipe.cutmix else (25, 2e-3)
    if spec.cells:
        epochs_enough, rate = recipe.epochs, recipe.learning_rate
    few = (recipe.epoch_images or 0) < _IMAGES_TO_THAW
    return recipe.model_copy(
        update={
            "start": start,
            "epochs": epochs or min(recipe.epochs, epochs_enough),
            "learning_rate": rate if spec.graph.statistics else 1e-3,
            "weight_decay": min(recipe.weight_decay, 0.05),
            "frozen": frozen_nodes(spec) if few else 0,
        }
    )


def taught(
    recipe: Recipe,
    spec: ModelSpec,
    examples: Examples,
    teacher: str,
    start: str | None,
    epochs: int | None = None,
) -> Recipe:
    """`recipe`, which is for random weights, for a model that learns a teacher's answers too."""
    steps = max(math.ceil(len(examples) / recipe.batch_size), _LEAST_STEPS)
    recipe = recipe.model_copy(
        update={
            "teacher": teacher,
            "epoch_images": steps * recipe.batch_size,
            "balance": classes.uneven(examples.labels),
        }
    )
    recipe = fine_tuning(recipe, spec, start) if start else recipe
    epochs = epochs or min(max(_TAUGHT_STEPS // steps, 3), 80)
    # A student gains more by mixup than by CutMix.
    return recipe.model_copy(update={"epochs": epochs, "cutmix": 0.0, "mixup": recipe.cutmix})


def run_key(spec: ModelSpec, recipe: Recipe, dataset: Dataset) -> str:
    """Equal for two trainings only if they would give the same model."""
    # Without defaults, a field that a later release adds leaves stored runs' keys as they are.
    text = "".join(part.model_dump_json(exclude_defaults=True) for part in (spec, recipe))
    return hashlib.sha256((text + dataset.digest).encode()).hexdigest()


def _recipe_name(dataset: Dataset, options: TrainOptions) -> RecipeName:
    tuned = dataset.kind != "paper" or options.backbone or options.mirror or options.unlabelled
    name = options.recipe or ("tuned" if tuned else "paper")
    if name not in ("paper", "tuned"):
        raise InputError(f"there is no recipe {name!r}: choose paper or tuned")
    if name == "paper" and options.mirror:
        raise InputError("the paper's recipe changes no picture, so --mirror needs --recipe tuned")
    if name == "paper" and options.unlabelled:
        raise InputError("the paper's recipe has no teacher, so --unlabelled needs --recipe tuned")
    return name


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
