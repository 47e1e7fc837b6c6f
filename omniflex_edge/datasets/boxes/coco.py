"""COCO: a JSON file for many pictures."""

import json
from collections import defaultdict
from typing import Any

from omniflex_edge.datasets import parts
from omniflex_edge.datasets.boxes import annotations
from omniflex_edge.datasets.boxes.annotations import Annotation, Box, Faults, Labels
from omniflex_edge.datasets.boxes.index import Index, stem
from omniflex_edge.datasets.checks import parsing
from omniflex_edge.datasets.tree import File


def read(index: Index, faults: Faults) -> Labels | None:
    labels, order = Labels("COCO", faults), dict[str, None]()
    for file in index.ending_in(".json"):
        text = "" if index.has_picture(file) else annotations.text(file, "replace")
        if all(f'"{key}"' in text for key in ("images", "annotations", "bbox")):
            with parsing(file, "COCO JSON"), annotations.needing_keys():
                order |= dict.fromkeys(
                    _add(json.loads(annotations.text(file)), file, index, labels)
                )
    # Roboflow lists the project itself as a category.
    used = {box.label for each in labels.pictures.values() for box in each.boxes}
    labels.names = [name for name in order if name in used]
    return labels if order else None


def _add(document: dict[str, Any], file: File, index: Index, labels: Labels) -> list[str]:
    """Returns its classes, in the order of their numbers."""
    shown, faults = index.shown(file), labels.faults
    categories = sorted(document["categories"], key=lambda each: str(each["id"]).zfill(20))
    names = {str(each["id"]): annotations.class_name(each.get("name")) for each in categories}
    boxes = defaultdict(list)
    for row, each in enumerate(document["annotations"], 1):
        place = f"{shown} annotation {each.get('id', row)}"
        try:
            box = Box.sized(names[str(each["category_id"])], each["bbox"], place)
        except (KeyError, TypeError, ValueError):
            faults.add(annotations.UNREADABLE_BOX, place)
            continue
        if each.get("iscrowd") in (1, "1"):
            faults.add("boxes around a crowd, which are left out", place)
        else:
            boxes[str(each.get("image_id"))].append(box)
    part = parts.named(stem(file.name))
    for image in document["images"]:
        own, named = boxes.pop(str(image["id"]), []), str(image["file_name"])
        if picture := index.picture(named, file, faults):
            size = annotations.stated_size(image.get("height"), image.get("width"))
            labels.add(picture, Annotation(own, size, part), f"{named} in {shown}")
    for box in (box for own in boxes.values() for box in own):
        faults.add("boxes of a picture that the file does not list, left out", box.place)
    return list(names.values())
