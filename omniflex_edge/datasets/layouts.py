"""Which pictures of a folder have which class, and which are meant for training or testing."""

import re
from collections.abc import Sequence
from functools import cache

from omniflex_edge.datasets import labels, parts, tree
from omniflex_edge.datasets.labels import Labelled
from omniflex_edge.datasets.parts import PARTS, Part, PartName
from omniflex_edge.datasets.tree import File, Folder
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log

Listing = dict[Part, dict[str, list[File]]]
"""The files of each class in each part. Pictures that are given no part are in "train"."""

_BATCH_FOLDER = re.compile(r"(.*[\W_])?(images?|imgs?|photos|batch|part)[\W_\d]*", re.IGNORECASE)


def listing(root: Folder, known: Sequence[str] = ()) -> Listing:
    """`known` are class names, by which a lone class folder is told from a wrapper."""
    return _Layout(known).read(root)


class _Layout:
    def __init__(self, known: Sequence[str]) -> None:
        self._known = list(known)
        self._listing: Listing = {part: {} for part in PARTS}
        self._tables = cache(labels.from_tables)
        self._sources: set[str] = set()
        """Where labels were found, other than in folder names."""

    def read(self, root: Folder) -> Listing:
        outer = self._unwrapped(root)
        for part, folder in _part_folders(outer[-1]):
            chain = outer if folder is outer[-1] else outer + self._unwrapped(folder)
            if not self._add(part, chain):
                # Competitions publish their test pictures without the labels.
                if part == "train" or not self._sources:
                    raise InputError(_unlabelled(chain[-1]))
                log.warning(f"Skipped {folder}: its pictures have no labels")
            self._known += self._listing["train"]
        if self._sources:
            log.info(f"Taking the labels from {' and '.join(sorted(self._sources))}")
        return {part: dict(sorted(each.items())) for part, each in self._listing.items() if each}

    def _unwrapped(self, folder: Folder) -> list[Folder]:
        """The folder, and those inside it as long as each holds just one more."""
        chain = [folder]
        while len(self._labelled(folder)) == 1 and len(chain) < tree.MAX_DEPTH:
            inner = folder.with_pictures[0]
            beside = any(map(tree.is_picture, folder.files)) and not inner.with_pictures
            if beside or self._is_known_class(folder) or self._is_known_class(inner):
                break
            chain.append(folder := inner)
        return chain

    def _labelled(self, folder: Folder) -> list[Folder]:
        """Its folders of pictures, once those that say they have no labels are skipped."""
        for inner in list(folder.folders):
            if self._is_no_class(inner.name):
                folder.skip(inner)
                log.warning(
                    f"Skipped {inner}: its name says that its pictures have no labels. "
                    "If it is a class, give it another name"
                )
        return folder.with_pictures

    def _is_no_class(self, name: str) -> bool:
        """Unless a trained model has such a class."""
        return labels.means_unlabelled(name) and not self._is_known(name)

    def _is_known(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, self._known)

    def _is_known_class(self, folder: Folder) -> bool:
        """Not so a `cat` that holds `cat` and `dog`, or `train` and `test`."""
        inner = folder.with_pictures
        holds_classes = any(self._is_known(each.name) or parts.named(each.name) for each in inner)
        return self._is_known(folder.name) and not holds_classes

    def _add(self, part: Part, chain: list[Folder]) -> bool:
        """List the pictures of the chain's last folder, unless nothing gives their labels."""
        folder = chain[-1]
        inner = [] if self._is_known_class(folder) else folder.with_pictures
        by_folder = len(inner) > 1 or any(self._is_known(each.name) for each in inner)
        # Such a table is of pictures whose folders mean nothing.
        is_dump = any(labels.MODEL_LABELLED in file.name for each in chain for file in each.files)
        if is_dump or not by_folder or all(_BATCH_FOLDER.fullmatch(each.name) for each in inner):
            files = list(filter(tree.is_picture, folder.walk()))
            if found := self._from_tables(chain, files):
                self._sources.add("the label files")
            elif not by_folder and files and (found := labels.from_names(files, self._known)):
                self._sources.add("the file names")
            elif not inner and files and self._is_class(chain):
                found = dict.fromkeys(files, Labelled(folder.name))
            if found:
                found = {f: each for f, each in found.items() if not self._is_no_class(each.label)}
                for file, (label, own_part) in found.items():
                    self._enter(part if part != "train" else own_part or part, label, [file])
                _report([file for file in files if file not in found], folder, "have no label")
                return True
        if inner:
            self._add_class_folders(part, folder)
        return bool(inner)

    def _from_tables(self, chain: list[Folder], files: list[File]) -> dict[File, Labelled]:
        found: dict[File, Labelled] = {}
        for table in map(self._tables, chain):
            found |= {file: table[file] for file in files if file in table}
        return {file: found[file] for file in files if file in found}

    def _is_class(self, chain: list[Folder]) -> bool:
        """Whether a folder that holds only pictures is named after their class."""
        name = chain[-1].name
        wrapped = len(chain) > 1 and not parts.named(name) and not _BATCH_FOLDER.fullmatch(name)
        return self._is_known(name) or (wrapped and name != chain[-2].name)

    def _add_class_folders(self, part: Part, folder: Folder) -> None:
        skipped = list(folder.files)
        parted = part == "train" and all(map(_holds_only_parts, folder.with_pictures))
        for inner in folder.folders:
            if part == "train":
                self._enter(part, inner.name, [])
            for each in inner.with_pictures if parted else [inner]:
                files = list(each.walk(folder))
                skipped += [file for file in files if not tree.is_picture(file)]
                if pictures := list(filter(tree.is_picture, files)):
                    self._enter((parted and parts.named(each.name)) or part, inner.name, pictures)
        _report(skipped, folder, "are not pictures in a class folder")
        below = {tuple(f.name for f in inner.with_pictures) for inner in folder.with_pictures}
        if not parted and not self._known and len(below) == 1 and len(names := below.pop()) > 1:
            log.warning(
                f"Every class in {folder} has the folders {names[0]} and {names[1]}. If those are "
                "the classes, rename the folders around them to train and test"
            )

    def _enter(self, part: Part, label: str, files: list[File]) -> None:
        self._listing[part].setdefault(label, []).extend(files)


def _part_folders(root: Folder) -> list[tuple[Part, Folder]]:
    """The folder of each part, training first. Without any, `root` is all training data."""
    names = {folder: name for folder in root.with_pictures if (name := parts.parse(folder.name))}

    def is_part(folder: Folder, name: PartName) -> bool:
        """seg_train is a part beside seg_test, but train_station is a class beside test_tube."""
        rests = {other.rest for other in names.values() if other.part != name.part}
        return not name.rest or name.rest in rests or bool(rests and folder.with_pictures)

    found = {folder: name.part for folder, name in names.items() if is_part(folder, name)}
    if list(found.values()).count("test") > 1 and "val" not in found.values():
        found |= {folder: "val" for folder in found if "eval" in folder.name.lower()}
    others = [folder for folder in root.with_pictures if folder not in found]
    training = [folder for folder in found if found[folder] == "train"]
    # Beside "bus" and "car", a "train" without folders or labels of its own is a class.
    if not found or (others and not any(_has_labels(folder, root) for folder in training)):
        return [("train", root)]
    for other in others:
        if (
            (len(found) == 1 and training[0].with_pictures)
            or len(other.with_pictures) > 1
            or _shares_a_folder(other, training)
        ):
            raise InputError(
                f"{root} has {training[0].name}/, and also pictures in "
                f"{other.name}/. Use either a folder per class, or only train, val and test"
            )
        log.warning(f"Skipped {other}: it is not named as training, validation or test data")
    return [(part, folder) for part in PARTS for folder in found if found[folder] == part]


def _has_labels(folder: Folder, root: Folder) -> bool:
    files = list(filter(tree.is_picture, folder.files))
    tables = any(map(labels.is_table, folder.files)) or any(
        labels.is_table(file) and parts.named(file.name) for file in root.files
    )
    return bool(folder.with_pictures or tables or labels.from_names(files, ()))


def _shares_a_folder(folder: Folder, others: list[Folder]) -> bool:
    names = {inner.name for other in others for inner in other.folders}
    return any(inner.name in names for inner in folder.with_pictures)


def _holds_only_parts(folder: Folder) -> bool:
    """As in `cat/train` and `cat/test`."""
    names = [parts.named(inner.name) for inner in folder.with_pictures]
    return "train" in names and all(names) and not any(map(tree.is_picture, folder.files))


def _report(skipped: list[File], folder: Folder, reason: str) -> None:
    if skipped:
        log.warning(
            f"Skipped {len(skipped):,} of the files in {folder}, "
            f"such as {tree.text(skipped[0])}: they {reason}"
        )


def _unlabelled(folder: Folder) -> str:
    zips = [file for file in folder.files if tree.suffix(file) == ".zip"]
    if zips and not any(map(tree.is_picture, folder.files)):
        return f"{folder} holds no pictures: name {tree.text(zips[0].name)}, or unpack it"
    if table := next(filter(labels.is_table, folder.files), None):
        return (
            f"{folder} has no class folders, and {tree.text(table.name)} labels none of its files"
        )
    return (
        f"{folder} has no class folders with pictures: it needs a folder for each class, such as "
        f"{folder}/cat/1.jpg, or names such as cat.1.jpg, or a CSV file of names and labels"
    )
