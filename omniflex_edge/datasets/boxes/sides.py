"""Which labelled pictures are meant for training, validation and testing."""

from omniflex_edge.datasets import parts
from omniflex_edge.datasets.boxes import annotations
from omniflex_edge.datasets.boxes.annotations import Labels
from omniflex_edge.datasets.boxes.index import Index, stem
from omniflex_edge.datasets.parts import Part
from omniflex_edge.datasets.tree import File


def of(index: Index, labels: Labels) -> dict[File, Part]:
    """By a list of pictures, else by folder, else by what the labels say. The rest train."""
    listed, folders = _listed(index), {file: index.folder_part(file) for file in labels.pictures}
    # A lone `test_tubes` is no test set.
    are_several = len({name.part for name in folders.values() if name}) > 1
    found: dict[File, Part] = {}
    for file, name in folders.items():
        by_folder = name.part if name and (are_several or not name.rest) else None
        found[file] = listed.get(file) or by_folder or labels.pictures[file].part or "train"
    return found if len(set(found.values())) > 1 else dict.fromkeys(found, "train")


def _listed(index: Index) -> dict[File, Part]:
    """From VOC's `ImageSets` or Darknet's `train.txt`. A picture in two is kept from training."""
    found: dict[File, Part] = {}
    for part in parts.PARTS[::-1]:
        for file in index.ending_in(".txt"):
            is_list = parts.parse(stem(file.name)) == (part, ()) and not index.has_picture(file)
            if is_list and not {"Segmentation", "Layout", "Action"} & {*index.steps(file)}:
                for line in annotations.text(file, "replace").splitlines():
                    if len(named := index.matching(line, file)) == 1:
                        found.setdefault(named[0], part)
    return found
