"""Labels that are not folder names: in a CSV file, Edge Impulse's `info.labels` or file names."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from omniflex_edge.datasets import parts, tree
from omniflex_edge.datasets.checks import parsing
from omniflex_edge.datasets.parts import Part
from omniflex_edge.datasets.tree import File, Folder
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log

MAX_TABLE_BYTES = 64 * 2**20
MODEL_LABELLED = "model-labelled"
"""Marks the rows that a model labelled, and begins the name of their file."""
# Column headings in lower case without punctuation. Of several, the first here is taken.
_LABEL_HEADINGS = (
    *("classname", "labelname", "categoryname", "label", "labels", "class", "classes"),
    *("category", "choice", "target", "classid", "labelid", "categoryid", "tag", "tags"),
)
_PART_HEADINGS = ("split", "set", "subset", "dataset", "partition", "usage", "part")
_UNLABELLED = re.compile(
    r"[\W_\d]*(un|non?|not|without)[\W_]*label(s|l?ed)?"
    r"[\W_]*(data|images?|imgs?|photos|pics|pictures|set)?[\W_\d]*",
    re.IGNORECASE,
)
_ONE_OR_ZERO = re.compile(r"(?:(?P<one>1|true)|0|false|)(?:[.,]0*)?(?:e[+-]?0+)?", re.IGNORECASE)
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


class _Column(NamedTuple):
    heading: str
    cells: list[str]

    @property
    def key(self) -> str:
        return re.sub(r"[\W_]", "", self.heading.lower())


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


def means_unlabelled(name: str) -> bool:
    return bool(_UNLABELLED.fullmatch(name))


def is_table(file: File) -> bool:
    return tree.suffix(file) in (".csv", ".tsv", ".labels")


def from_tables(folder: Folder) -> dict[File, Labelled]:
    """What the label files in `folder` say of the pictures under it."""
    finders: dict[Folder, _Finder] = {}
    labelled: dict[File, Labelled] = {}
    for table in filter(is_table, folder.files):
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
        if not (files := find(row.file)):
            absent.append(row.file)
            continue
        tidy = (re.sub(r"[\s\0-\x1f]+", " ", tree.plain(label)).strip() for label in row.labels)
        if not (labels := [label for label in tidy if label and not means_unlabelled(label)]):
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
        if count := len(re.findall(rf'[,;\t]"?{MODEL_LABELLED}\b', text)):
            log.warning(
                f"Warning: {count:,} rows of {table} are {MODEL_LABELLED}. A score on those "
                "shows only agreement with that model. Check each label, and then delete its mark"
            )
        return _csv_rows(text, find)


def _edge_impulse_rows(text: str) -> Iterator[_Row]:
    # bounding_boxes.labels, beside it in a detection project, has no such list.
    for entry in json.loads(text).get("files", ()):
        label = (entry.get("label") or {}).get("label") or ""
        yield _Row(str(entry["path"]), [str(label)], parts.named(entry.get("category") or ""))


def _csv_rows(text: str, find: _Finder) -> list[_Row]:
    """No rows if the table names no picture, as it is then about something else."""
    lines = _lines(text)
    columns = list(zip(*lines, strict=True))
    # With files called 0.jpg and 1.jpg, a column of labels 0 and 1 also names two.
    named = [{cell for cell in set(column) if cell and find(cell)} for column in columns]
    if not any(named):
        return []
    key = max(range(len(named)), key=lambda i: (any("." in c for c in named[i]), len(named[i])))
    first = next(number for number, line in enumerate(lines) if line[key] in named[key])
    # Above the first picture there may be a title, the headings, and pictures that are gone.
    above = [line for line in lines[:first] if not re.search(r"\.\w{3,4}$", line[key])]
    headings = max(above, key=lambda line: sum(map(bool, line)), default=[""] * len(columns))
    body = lines[lines.index(headings) + 1 :] if above else lines
    present = [line for line in body if line[key] in named[key]]
    others = [
        _Column(heading, cells)
        for index, (heading, *cells) in enumerate(zip(headings, *present, strict=True))
        if index != key and any(cells)
    ]
    row_parts = _take_parts(others) or [None] * len(present)
    if not others:
        return []
    rows = map(_Row, (line[key] for line in present), _labels(others), row_parts)
    absent = (line[key] for line in body if line[key] and line[key] not in named[key])
    return [*rows, *(_Row(file, [], None) for file in absent)]


def _lines(text: str) -> list[list[str]]:
    """The cells of the lines that have any, padded to one length."""
    sample = text[: 2**16].splitlines()
    delimiter = max("\t;|,", key=lambda mark: sum(mark in line for line in sample))
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    # A quotation mark keeps a spreadsheet from taking a name for a formula.
    stripped = ([re.sub(r"^'(?=[-+=@])", "", cell.strip()) for cell in line] for line in reader)
    lines = [line for line in stripped if any(line)]
    width = max(map(len, lines), default=0)
    if width * len(lines) > 4 * len(text):
        raise ValueError("its lines have very different numbers of columns")
    return [line + [""] * (width - len(line)) for line in lines]


def _take_parts(columns: list[_Column]) -> list[Part | None] | None:
    """Remove the column that says which pictures are for training, and return what it says."""
    for column in columns:
        found = {cell: parts.named(cell) for cell in set(column.cells) - {""}}
        strange = sorted(cell for cell, part in found.items() if not part)
        if not strange and column.key not in ("label", "class"):
            columns.remove(column)
            return [found.get(cell) for cell in column.cells]
        if column.key in _PART_HEADINGS and any(found.values()):
            raise ValueError(f"its {column.heading} {strange[0]!r} is not train, val or test")
    return None


def _labels(columns: list[_Column]) -> list[list[str]]:
    """Each row's labels, from the one column that holds them or from a column for each class."""
    flags = {c.heading: marks for c in columns if c.heading and (marks := _marks(c.cells))}
    by_key = {column.key: column for column in columns}
    if len(flags) > 1 and not by_key.keys() & {"label", "class"}:
        rows = [list(compress(flags, row)) for row in zip(*flags.values(), strict=True)]
        if len(flags) == len(columns) or all(len(row) == 1 for row in rows):
            return rows
    # pandas writes the rows' numbers under an empty heading.
    headed = [column for column in columns if column.heading] or columns
    chosen = [by_key[key] for key in _LABEL_HEADINGS if key in by_key]
    if not chosen and len(headed) > 1:
        raise ValueError(
            "it does not say which column holds the labels. Head that one 'label', or give each "
            "class a column with nothing but 0 and 1"
        )
    return [[cell] for cell in (chosen or headed)[0].cells]


def _marks(cells: list[str]) -> list[bool] | None:
    """None unless each cell is a 1 or a 0, as a spreadsheet may write them."""
    found = {cell: _ONE_OR_ZERO.fullmatch(cell) for cell in set(cells)}
    ones = {cell for cell, match in found.items() if match and match["one"]}
    return [cell in ones for cell in cells] if all(found.values()) else None
