"""The files of a dataset, and which picture a label file means."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from omniflex_edge.datasets import parts, tree
from omniflex_edge.datasets.boxes.annotations import Faults
from omniflex_edge.datasets.parts import Part, PartName
from omniflex_edge.datasets.tree import File, Folder


@dataclass
class Index:
    root: Folder
    path: Path

    @cached_property
    def _files(self) -> list[File]:
        return list(self.root.walk())

    @cached_property
    def pictures(self) -> list[File]:
        return list(filter(tree.is_picture, self._files))

    @cached_property
    def _by_stem(self) -> dict[str, list[File]]:
        found = defaultdict(list)
        for picture in self.pictures:
            found[stem(picture.name)].append(picture)
        return found

    def ending_in(self, *suffixes: str) -> list[File]:
        """A `trainval` file comes last, as it repeats what others say more exactly."""
        found = (file for file in self._files if tree.suffix(file) in suffixes)
        return sorted(found, key=lambda file: "trainval" in file.name.lower())

    def steps(self, file: File) -> tuple[str, ...]:
        """Its path from the root."""
        return PurePath(tree.plain(str(file))).parts[len(PurePath(self.root.path).parts) :]

    def shown(self, file: File) -> str:
        return "/".join(self.steps(file))

    def folder_part(self, file: File) -> PartName | None:
        """What the innermost of its folders that says so is for."""
        return next(filter(None, map(parts.parse, self.steps(file)[-2::-1])), None)

    def has_picture(self, label_file: File) -> bool:
        return stem(label_file.name) in self._by_stem

    def matching(self, named: str, label_file: File) -> list[File]:
        """The pictures that a label file most likely means by a name, or another computer's path.

        The ending may be missing or wrong, as after a conversion.
        """
        *folders, name = tree.plain(named).strip().lower().replace("\\", "/").split("/")
        around = {*folders, *map(str.lower, self.steps(label_file)[:-1])}
        side, hinted = self._side(label_file), parts.named(stem(label_file.name))
        hinted = next(filter(None, map(parts.named, folders[::-1])), hinted)

        def likeness(picture: File) -> tuple[bool, int, int, bool]:
            *own, own_name = map(str.lower, self.steps(picture))
            is_hinted = hinted is not None and self._side(picture) == hinted
            return is_hinted, len(around & {*own}), -len({*own} - around), own_name == name

        found = self._by_stem.get(stem(name)) or self._by_stem.get(name, [])
        found = [each for each in found if not side or self._side(each) in (None, side)]
        if len(found) < 2:
            return found
        best = max(map(likeness, found))
        return [picture for picture in found if likeness(picture) == best]

    def picture(self, named: str, label_file: File, faults: Faults) -> File | None:
        if len(found := self.matching(named, label_file)) == 1:
            return found[0]
        kind = "that may mean several pictures" if found else "of pictures that are missing"
        where = f"{named} in " * (named != label_file.name) + self.shown(label_file)
        faults.add(f"labels {kind}, which are left out", where)
        return None

    def _side(self, file: File) -> Part | None:
        name = self.folder_part(file)
        return name.part if name else None


def stem(name: str) -> str:
    name = tree.plain(name).lower()
    return name.rpartition(".")[0] or name
