"""Pictures with a box around each object, as labelling tools save them.

Each format's module has `read(index, faults)`, which gives None if there are no such labels.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from omniflex_edge.datasets import tree
from omniflex_edge.datasets.boxes import coco, edge_impulse, voc, yolo
from omniflex_edge.datasets.boxes.annotations import Faults
from omniflex_edge.datasets.boxes.collection import BoxedPictures
from omniflex_edge.datasets.boxes.index import Index
from omniflex_edge.support.progress import log

__all__ = ["BoxedPictures", "find"]


def find(path: Path, known: Sequence[str] = ()) -> BoxedPictures | None:
    """None unless the folder or zip file has boxes. `known` are a model's class names."""
    index = Index(tree.root(path), path)
    readers = coco.read, voc.read, edge_impulse.read, partial(yolo.read, known=known)
    found = [labels for read in readers if (labels := read(index, Faults()))]
    if not found:
        return None
    labels = max(found, key=lambda each: len(each.pictures))
    others = "".join(
        f", and not from its {each.format} ones" for each in found if each is not labels
    )
    log.info(f"Taking the boxes of {index.root.name} from its {labels.format} labels{others}")
    return BoxedPictures.of(index, labels)
