"""Labels that are not folder names: in a CSV file, Edge Impulse's `info.labels` or file names."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omniflex_edge.datasets import parts, tree
from omniflex_edge.datasets.checks import parsing
from omniflex_edge.datasets.parts import Part
from omniflex_edge.datasets.tree import File, Folder
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log

MAX_TABLE_BYTES = 64 * 2**20
# Column headings in lower case without punctuation. Of several, the first here is taken.
_LABEL_HEADINGS = (
    *("classname", "labelname", "categoryname", "label", "labels", "class", "classes"),
    *("category", "choice", "target", "classid", "labelid", "categoryid", "tag", "tags"),
)
_PART_HEADINGS = ("split", "set", "subset", "dataset", "partition", "usage", "part", "category")
_NO_LABEL = ("", "unlabeled", "unlabelled")
_CAMERA_PREFIXES = re.compile(
    "(img|image|dsc[a-z]?|dcim|pxl|p|pic|picture|photo|frame|capture|screenshot|scan|sample)s?",
    re.IGNORECASE,
)


class Labelled(NamedTuple):
    label: str
    part: Part | None = None


class _Row(NamedTuple):
    file: str
    labels: list[str]
    part: Part | None


class _Finder:
    """Finds the picture that a table means by a name or path, with or without its extension."""

    def __init__(self, folder: Folder) -> None:
        self._by_ending: dict[tuple[str, ...], list[File]] = {}
        for file in filter(tree.is_picture, folder.walk()):
            *folders, name = self._steps(str(file))
            for last in (name, name.rpartition(".")[0]):
                for start in range(max(len(folders) - 3, 0), len(folders) + 1):
                    self._by_ending.setdefault((*folders[start:], last), []).append(file)

    def __call__(self, path: str) -> list[File]:
        """The pictures whose paths end most like `path`, which may be another computer's."""
        steps = self._steps(path)[-4:]
        endings = (tuple(steps[start:]) for start in range(len(steps)))
        return next(filter(None, map(self._by_ending.get, endings)), [])

    @staticmethod
    def _steps(path: str) -> list[str]:
        return tree.plain(path).lower().replace("\\", "/").split("/")


def from_tables(folder: Folder) -> dict[File, Labelled]:
    """What the label files in `folder` say of the pictures under it."""
    tables = [file for file in folder.files if tree.suffix(file) in (".csv", ".tsv", ".labels")]
    finders: dict[Folder, _Finder] = {}
    labelled: dict[File, Labelled] = {}
    for table in tables:
        if "submission" in table.name.lower():  # Kaggle's example answers, which are made up
            continue
        part = parts.named(table.name.rpartition(".")[0])
        # train.csv speaks of train/1.jpg, though there may be a test/1.jpg too.
        own = [inner for inner in folder.with_pictures if part and parts.named(inner.name) == part]
        scope = own[0] if len(own) == 1 else folder
        if scope not in finders:
            finders[scope] = _Finder(scope)
        _enter(table, _rows(table, finders[scope]), finders[scope], part, labelled)
    return labelled


def from_names(files: Sequence[File], known: Sequence[str]) -> dict[File, Labelled]:
    """The labels in names such as `cat.1.jpg` or `cat_1.jpg`, if all the files have one."""
    names = [tree.plain(file.name).rpartition(".")[0] for file in files]
    for pattern in (r"([^.]+)\..+", r"(.+?)[ _-]+\(?\d+\)?", r"(\D+?)[ _(-]*\d.*"):
        labels = [match[1] for name in names if (match := re.fullmatch(pattern, name))]
        if len(labels) < len(files):
            continue
        counts = Counter(labels)
        repeated = 2 <= len(counts) <= len(files) / 2
        if counts.keys() <= set(known) or (
            repeated and not any(map(_CAMERA_PREFIXES.fullmatch, counts))
        ):
            return dict(zip(files, map(Labelled, labels), strict=True))
    return {}


def _enter(
    table: File, rows: list[_Row], find: _Finder, part: Part | None, labelled: dict[File, Labelled]
) -> None:
    absent = []
    for row in rows:
        labels = [tree.plain(label) for label in row.labels if label.lower() not in _NO_LABEL]
        if not labels:
            continue
        if not (files := find(row.file)):
            absent.append(row.file)
            continue
        if len(files) > 1:
            raise InputError(
                f"{table} names {row.file}, which may be {files[0]} or {files[1]}: "
                "give each picture's path"
            )
        entry = labelled.setdefault(files[0], Labelled(labels[0], row.part or part))
        if other := next((label for label in labels if label != entry.label), None):
            raise InputError(
                f"{table} labels {row.file} both {entry.label!r} and {other!r}, "
                "and a classifier needs one label for each picture"
            )
    if absent:
        log.warning(f"{table} names {len(absent):,} missing pictures, such as {absent[0]}")


def _rows(table: File, find: _Finder) -> list[_Row]:
    with parsing(table, "a label file"), tree.opened(table, MAX_TABLE_BYTES) as stream:
        content = stream.read()
        try:
            text = content.decode(json.detect_encoding(content))
        except UnicodeError:
            raise ValueError("it is not UTF-8 text. Save it as UTF-8") from None
        if tree.suffix(table) == ".labels":
            return list(_edge_impulse_rows(text))
        return _csv_rows(text, find)


def _edge_impulse_rows(text: str) -> Iterator[_Row]:
    document = json.loads(text)
    # bounding_boxes.labels, beside it in a detection project, has no such list.
    for entry in document.get("files", ()):
        label = str(entry.get("label", {}).get("label", "")).strip()
        yield _Row(entry["path"], [label], parts.named(entry.get("category", "")))


def _csv_rows(text: str, find: _Finder) -> list[_Row]:
    """No rows if the table names no picture, as it is then about something else."""
    text = re.sub(r"\A\s*(sep=.\s*\n)?(#.*\n\s*)*", "", text)
    delimiter = max(",;\t|", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    lines = [cells for line in reader if any(cells := [cell.strip() for cell in line])]
    width = max(map(len, lines), default=0)
    if width * len(lines) > 4 * len(text):
        raise ValueError("its lines have very different numbers of columns")
    columns = list(zip(*(line + [""] * (width - len(line)) for line in lines), strict=True))
    columns = [column for column in columns if any(column)]
    # With files called 0.jpg and 1.jpg, a column of labels 0 and 1 also names two.
    named = [len({cell for cell in set(column) if cell and find(cell)}) for column in columns]
    if not any(named):
        return []
    suffixed = [any("." in cell and find(cell) for cell in column[:100]) for column in columns]
    files = columns.pop(max(range(len(columns)), key=lambda i: (suffixed[i], named[i])))
    headed = not find(files[0]) and not re.search(r"\.\w{3,4}$", files[0])
    if headed:
        files, headings = files[1:], [column[0] for column in columns]
        columns = [column[1:] for column in columns]
    else:
        headings = [""] * len(columns)
    row_parts: Sequence[Part | None] = [None] * len(files)
    for index, (heading, column) in enumerate(zip(headings, columns, strict=True)):
        if _bare(heading) in ("", *_PART_HEADINGS) and all(map(parts.named, set(column))):
            row_parts = [parts.named(cell) for cell in columns.pop(index)]
            del headings[index]
            break
    if not columns:
        return []
    return list(map(_Row, files, _labels(headings, columns), row_parts))


def _labels(headings: list[str], columns: list[tuple[str, ...]]) -> list[list[str]]:
    """Each row's labels, from the one column that holds them or from a column for each class."""
    if len(columns) > 1 and all(headings):
        cells = {cell.lower() for column in columns for cell in set(column)}
        ones, zeros = {"1", "1.0", "1,0", "true"}, {"0", "0.0", "0,0", "false", ""}
        if cells <= ones | zeros and not {"label", "class"} & set(map(_bare, headings)):
            return [
                [name for name, cell in zip(headings, row, strict=True) if cell.lower() in ones]
                for row in zip(*columns, strict=True)
            ]
    bare = [_bare(heading) for heading in headings]
    chosen = [bare.index(heading) for heading in _LABEL_HEADINGS if heading in bare]
    # pandas writes the rows' numbers under an empty heading.
    rest = [index for index, heading in enumerate(bare) if heading or not any(headings)]
    if not chosen and len(rest) != 1:
        raise ValueError("it does not say which column holds the labels. Head that one 'label'")
    return [[cell] for cell in columns[(chosen or rest)[0]]]


def _bare(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())
