"""Pascal VOC: an XML file for each picture."""

from xml.etree.ElementTree import Element

from omniflex_edge.datasets.boxes import annotations
from omniflex_edge.datasets.boxes.annotations import Annotation, Box, Faults, Labels
from omniflex_edge.datasets.boxes.index import Index
from omniflex_edge.datasets.checks import parsing
from omniflex_edge.datasets.tree import File
from omniflex_edge.support.errors import InputError

_EDGES = ("xmin", "ymin", "xmax", "ymax")


def read(index: Index, faults: Faults) -> Labels | None:
    files = index.ending_in(".xml")
    if not any("<bndbox" in annotations.text(file, "replace") for file in files):
        return None
    labels = Labels("Pascal VOC", faults)
    for file in files:
        shown = index.shown(file)
        try:
            root = _parsed(file)
        except InputError as error:
            faults.add(annotations.UNREADABLE_FILE, str(error).replace(str(file), shown))
            labels.skipped.update(index.matching(file.name, file))
            continue
        if root.find("size") is None and root.find("object") is None and root.tag != "annotation":
            continue
        # Files are renamed far more often than the name within them.
        named = file.name if index.has_picture(file) else root.findtext("filename") or file.name
        if picture := index.picture(named, file, faults):
            size = annotations.stated_size(*map(root.findtext, ("size/height", "size/width")))
            labels.add(picture, Annotation(_boxes(root, shown, faults), size), shown)
    return labels


def _parsed(file: File) -> Element:
    from defusedxml.ElementTree import fromstring

    with parsing(file, "XML"):
        return fromstring(annotations.content(file))


def _boxes(root: Element, shown: str, faults: Faults) -> list[Box]:
    boxes = []
    for row, each in enumerate(root.findall("object"), 1):
        place = f"{shown} object {row}"
        try:
            edges = [annotations.number(each.findtext(f"bndbox/{edge}")) for edge in _EDGES]
            boxes.append(Box.of(each.findtext("name"), edges, place))
        except ValueError:
            faults.add(annotations.UNREADABLE_BOX, place)
    return boxes
