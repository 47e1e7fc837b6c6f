"""The names that people give to training, validation and test data."""

import re
from typing import Literal, NamedTuple

Part = Literal["train", "val", "test"]
PARTS: tuple[Part, ...] = ("train", "val", "test")

_WORDS: dict[Part, str] = {
    "train": "train|training|trn|trainval",
    "val": "val|valid|validate|validation|validating|dev",
    "test": "test|tests|testing|tst|eval|evaluation|holdout",
}
_FILLER = "(?:sets?|data|datasets?|split|images?|imgs?|pics|pictures|photos|samples|files|dir)"


class PartName(NamedTuple):
    part: Part
    rest: tuple[str, ...]
    """Its other words, such as "seg" of `seg_train`, but not "set" of `training_set`."""


def parse(name: str) -> PartName | None:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    found = {
        word: part
        for word in words
        for part, spellings in _WORDS.items()
        if re.fullmatch(f"{_FILLER}?(?:{spellings}){_FILLER}?", word)
    }
    # A `train_test_split` holds the parts, and is none of them.
    if len(set(found.values())) != 1:
        return None
    rest = (word for word in words if word not in found and not re.fullmatch(_FILLER, word))
    return PartName(next(iter(found.values())), tuple(rest))


def named(name: str) -> Part | None:
    parsed = parse(name)
    return parsed and parsed.part
