"""Edge Impulse: `bounding_boxes.labels` in each folder, or `info.labels`."""

import json
from collections.abc import Iterator
from typing import Any

from omniflex_edge.datasets import parts
from omniflex_edge.datasets.boxes import annotations
from omniflex_edge.datasets.boxes.annotations import Annotation, Box, Faults, Labels
from omniflex_edge.datasets.boxes.index import Index
from omniflex_edge.datasets.checks import parsing
from omniflex_edge.datasets.parts import Part

_FIELDS = ("x", "y", "width", "height")


def read(index: Index, faults: Faults) -> Labels | None:
    labels, has_boxes = Labels("Edge Impulse", faults), False
    for file in index.ending_in(".labels"):
        if '"boundingBoxes"' not in annotations.text(file, "replace"):
            continue
        with parsing(file, "Edge Impulse's labels"), annotations.needing_keys():
            for named, entries, part in _pictures(json.loads(annotations.text(file))):
                has_boxes |= bool(entries)
                place = f"{named} in {index.shown(file)}"
                if picture := index.picture(named, file, faults):
                    labels.add(
                        picture, Annotation(_boxes(entries, place, faults), part=part), place
                    )
    return labels if has_boxes else None


def _pictures(document: dict[str, Any]) -> Iterator[tuple[str, list[Any], Part | None]]:
    for named, entries in document.get("boundingBoxes", {}).items():
        yield named, entries, None
    for each in document.get("files", ()):
        yield each["path"], each.get("boundingBoxes") or [], parts.named(each.get("category") or "")


def _boxes(entries: list[Any], where: str, faults: Faults) -> list[Box]:
    boxes = []
    for row, each in enumerate(entries, 1):
        place = f"box {row} of {where}"
        try:
            boxes.append(Box.sized(each["label"], [each[name] for name in _FIELDS], place))
        except (KeyError, TypeError, ValueError):
            faults.add(annotations.UNREADABLE_BOX, place)
    return boxes
