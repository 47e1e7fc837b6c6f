"""The folders and files under a path, on disk or in a zip file, in one order on every system."""

import io
import os
import re
import unicodedata
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from omniflex_edge.datasets.checks import parsing
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import check_file
from omniflex_edge.support.units import format_size

MAX_ZIP_BYTES = 256 * 2**30
MAX_DEPTH = 64
_PICTURE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
    # These cannot be read, but to skip them would lose a phone's photos unnoticed.
    *(".heic", ".heif", ".jxl"),
}
_LITTER = {"thumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir", "$recycle.bin"}
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800


@dataclass(frozen=True, eq=False)
class Zipped:
    """A file in a zip file."""

    archive: zipfile.ZipFile
    entry: zipfile.ZipInfo
    inner: str

    def __str__(self) -> str:
        return f"{self.archive.filename}/{self.inner}"

    @property
    def name(self) -> str:
        return self.inner.rpartition("/")[2]


File = Path | Zipped


def text(name: object) -> str:
    """A file's name or path as valid text: old archives leave bytes that are not UTF-8."""
    escaped = re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", str(name))
    return escaped.encode(errors="surrogateescape").decode(errors="backslashreplace")


def plain(name: str) -> str:
    """A name as it is compared and sorted: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", text(name))


def suffix(file: File) -> str:
    return os.path.splitext(file.name)[1].lower()  # noqa: PTH122 (a tenth of Path's time)


def is_picture(file: File) -> bool:
    return suffix(file) in _PICTURE_SUFFIXES


def size(file: File) -> int:
    return file.stat().st_size if isinstance(file, Path) else file.entry.file_size


def opened(file: File, limit: int) -> IO[bytes]:
    """A stream on a file that is not empty and has at most `limit` bytes."""
    if isinstance(file, Path):
        check_file(file, limit)
        return file.open("rb")
    if (size := file.entry.file_size) == 0:
        raise InputError(f"{file} is empty")
    if size > limit:
        raise InputError(f"{file} is {format_size(size)}; the limit is {format_size(limit)}")
    if file.entry.flag_bits & _ENCRYPTED:
        raise InputError(f"{file} needs a password: unpack the zip file first")
    # zipfile inflates these without a bound, whatever size the entry declares.
    if file.entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{file} is not compressed with Deflate: unpack the zip file first")
    with file.archive.open(file.entry) as stream:
        return io.BytesIO(stream.read(size))


class Folder(ABC):
    """Hidden files, and those that file managers leave behind, are not listed."""

    def __init__(self, path: str, name: str) -> None:
        self.path, self.name = text(path), plain(name)

    def __str__(self) -> str:
        return self.path

    @property
    def identity(self) -> Hashable:
        """Equal for two links to one folder."""
        return self.path

    @property
    def folders(self) -> list["Folder"]:
        return self._sorted[0]

    @property
    def files(self) -> list[File]:
        return self._sorted[1]

    def walk(self, above: "Folder | None" = None) -> Iterator[File]:
        """Its files, then those of each folder in it. No folder is entered twice, nor `above`."""
        visited, waiting = {above and above.identity}, [self]
        while waiting:
            folder = waiting.pop()
            if folder.identity not in visited:
                visited.add(folder.identity)
                yield from folder.files
                waiting += reversed(folder.folders)

    @cached_property
    def with_pictures(self) -> list["Folder"]:
        """Those of its folders that hold a picture, at any depth."""
        return [folder for folder in self.folders if any(map(is_picture, folder.walk(self)))]

    def skip(self, folder: "Folder") -> None:
        """List one of its folders no more."""
        self.folders.remove(folder)
        vars(self).pop("with_pictures", None)

    @cached_property
    def _sorted(self) -> tuple[list["Folder"], list[File]]:
        folders, files = self._entries()
        return (
            sorted((f for f in folders if _is_listed(f.name)), key=lambda f: f.name),
            sorted((f for f in files if _is_listed(f.name)), key=lambda f: plain(f.name)),
        )

    @abstractmethod
    def _entries(self) -> tuple[list["Folder"], list[File]]: ...


class _DiskFolder(Folder):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path), Path(os.path.abspath(path)).name)  # noqa: PTH100 (resolve() would follow a link)
        self._path = path

    @cached_property
    def identity(self) -> Hashable:
        return self._path.resolve()

    def _entries(self) -> tuple[list[Folder], list[File]]:
        with os.scandir(self._path) as scan:
            entries = list(scan)
        return (
            [_DiskFolder(self._path / entry.name) for entry in entries if entry.is_dir()],
            [self._path / entry.name for entry in entries if not entry.is_dir()],
        )


class _ZipFolder(Folder):
    def __init__(self, path: str, name: str) -> None:
        super().__init__(path, name)
        self._folders: dict[str, _ZipFolder] = {}
        self._files: dict[str, File] = {}

    def add(self, file: Zipped) -> None:
        *names, last = file.inner.split("/")
        if len(names) > MAX_DEPTH:
            raise InputError(f"{self} has folders more than {MAX_DEPTH} deep")
        folder = self
        for name in filter(lambda name: name not in ("", ".", ".."), names):
            if name not in folder._folders:
                folder._folders[name] = _ZipFolder(f"{folder}/{name}", name)
            folder = folder._folders[name]
        if last:
            folder._files[last] = file

    def _entries(self) -> tuple[list[Folder], list[File]]:
        return list(self._folders.values()), list(self._files.values())


def is_tree(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".zip"


def root(path: Path) -> Folder:
    """A folder, or a zip file as the folder that it would unpack to."""
    if path.is_dir():
        return _DiskFolder(path)
    check_file(path, MAX_ZIP_BYTES)
    with parsing(path, "a zip file"):
        archive = zipfile.ZipFile(path)
    top = _ZipFolder(str(path), path.stem)
    for entry in archive.infolist():
        top.add(Zipped(archive, entry, _inner_path(entry)))
    return top


def _inner_path(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:
        # macOS and Linux write UTF-8 without saying so, and zipfile then assumes DOS's letters.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _is_listed(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _LITTER
