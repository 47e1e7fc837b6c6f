"""What a user should know of their data before believing a score on it."""

import numpy as np

from omniflex_edge.datasets import fingerprints
from omniflex_edge.datasets.base import Dataset, Split
from omniflex_edge.datasets.parts import Part
from omniflex_edge.support.progress import log

_MOST_LISTED = 20


def reviewed(dataset: Dataset) -> Dataset:
    """Print the classes and their counts, and warn of what would make a score mislead."""
    if dataset.kind == "paper":
        return dataset
    parts = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
    present = {part: split for part, split in parts.items() if split}
    log.info(_counts(dataset, present))
    if (lacking := np.setdiff1d(range(len(dataset.class_names)), dataset.test.classes)).size:
        names = ", ".join(repr(dataset.class_names[label]) for label in lacking[:_MOST_LISTED])
        names += ", ..." * (len(lacking) > _MOST_LISTED)
        score = "score" if dataset.kind == "boxes" else "accuracy"
        log.warning(
            f"Warning: the test set lacks {len(lacking):,} of the {len(dataset.class_names):,} "
            f"classes, so its {score} says nothing of {names}"
        )
    return dataset


def _counts(dataset: Dataset, parts: dict[str, Split]) -> str:
    names = dataset.class_names
    counts = np.array([np.bincount(s.classes, minlength=len(names)) for s in parts.values()])
    totals = counts.sum(0)
    shown = np.sort(np.argsort(totals, kind="stable")[:_MOST_LISTED])
    sizes = ", ".join(f"{len(split):,} {part}" for part, split in parts.items())
    lines = [
        f"{dataset.name} has {sum(map(len, parts.values())):,} pictures"
        + f" with {totals.sum():,} objects" * (dataset.kind == "boxes")
        + f" in {np.count_nonzero(totals):,} classes"
        + f" ({sizes})" * (len(parts) > 1)
        + (f"; the {len(shown)} smallest:" if len(shown) < len(names) else ":")
    ]
    width = max(len(names[label]) for label in shown)
    for label in shown:
        each = ", ".join(f"{n:,} {part}" for part, n in zip(parts, counts[:, label], strict=True))
        lines.append(
            f"  {names[label]:{width}} {totals[label]:7,}" + f"  ({each})" * (len(parts) > 1)
        )
    return "\n".join(lines)


def warn_of_two_labels(parts: dict[Part, Split], names: tuple[str, ...]) -> None:
    """For the parts as they were given, before any copy is left out."""
    first: dict[int, tuple[int, Part, int]] = {}
    clashes: dict[int, str] = {}
    for part, split in parts.items():
        keys = zip(fingerprints.prepared(split).tolist(), split.labels.tolist(), strict=True)
        for index, (key, label) in enumerate(keys):
            other, other_part, other_index = first.setdefault(key, (label, part, index))
            if other != label:
                clashes[key] = (
                    f"{_name(other_part, parts[other_part], other_index)} is {names[other]!r} "
                    f"and {_name(part, split, index)} is {names[label]!r}"
                )
    if clashes:
        log.warning(
            f"Warning: identical pictures have two labels ({len(clashes):,} in all): "
            + next(iter(clashes.values()))
        )


def _name(part: str, split: Split, index: int) -> str:
    return split.files[index] if split.files else f"{part} image {index}"
