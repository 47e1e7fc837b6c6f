"""The folder of a named dataset: finding its files, downloading them and unpacking them."""

import bz2
import gzip
import hashlib
import io
import os
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from omniflex_edge.datasets.checks import parsing
from omniflex_edge.datasets.download import Remote, download
from omniflex_edge.support import files
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log
from omniflex_edge.support.units import format_size

MAX_FILE_BYTES = 256 * 2**20
MAX_ARCHIVE_BYTES = 4 * 2**30


class Member(NamedTuple):
    """A file in a published archive, with its length and MD5 where those are known."""

    name: str
    size: int = 0
    md5: str | None = None


class Content(NamedTuple):
    origin: str
    """Where the bytes came from, for messages."""
    data: bytes


@dataclass(frozen=True)
class Store:
    folder: Path

    @classmethod
    def of(cls, name: str, data_dir: Path | None) -> "Store":
        root = data_dir or os.environ.get("OMNIFLEX_EDGE_DATA") or files.cache_dir("datasets")
        root = Path(root).expanduser()
        # People also name the dataset's own folder.
        return cls(root if root.name == name and not (root / name).is_dir() else root / name)

    def read(self, *wanted: Sequence[Remote]) -> list[Content]:
        """The unpacked bytes of each wanted file, given as its interchangeable forms."""
        missing = [forms for forms in wanted if not any(map(self._find, forms))]
        if missing:
            download(missing, self.folder)
        return [
            next(_read(path, remote) for remote in forms if (path := self._find(remote)))
            for forms in wanted
        ]

    def read_archive(self, archive: Remote, inner: str, members: Sequence[Member]) -> list[Content]:
        """The members of a tar archive's folder `inner`, whether or not it has been unpacked."""
        for folder in (self.folder / inner, self.folder):
            if all((folder / member.name).is_file() for member in members):
                return [_read(folder / member.name, member) for member in members]
        if path := self._find(archive):
            return _read_members(path, members)
        download([[archive]], self.folder)
        contents = _read_members(self.folder / archive.name, members)
        # Later loads then need not inflate the archive, which for STL-10 is 2.6 GB.
        for member, content in zip(members, contents, strict=True):
            files.write_bytes(self.folder / inner / member.name, content.data)
        return contents

    def _find(self, remote: Remote) -> Path | None:
        plain = remote.name.removesuffix(".gz").removesuffix(".bz2")
        # MNIST's gzip headers spell the names with a dot, and some unpackers follow them.
        for name in (remote.name, plain, f"{plain}.gz", plain.replace("-idx", ".idx")):
            if (self.folder / name).is_file():
                return self.folder / name
        return None


def _open(path: Path) -> io.BufferedIOBase:
    """Go by the first bytes, as browsers unpack a download and keep its name."""
    with path.open("rb") as stream:
        magic = stream.read(3)
    if magic == b"\x1f\x8b\x08":
        return gzip.open(path)
    return bz2.open(path) if magic == b"BZh" else path.open("rb")


def _read(path: Path, original: Remote | Member) -> Content:
    files.check_file(path, MAX_FILE_BYTES)
    with parsing(path, "a dataset file"), _open(path) as stream:
        return _checked(str(path), stream, original)


def _read_members(path: Path, members: Sequence[Member]) -> list[Content]:
    """Pass through the archive once, holding nothing but the wanted members."""
    files.check_file(path, MAX_ARCHIVE_BYTES)
    log.info(f"Reading {path}")
    wanted = {member.name: member for member in members}
    found: dict[str, Content] = {}
    with parsing(path, "a tar archive"), _open(path) as stream:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            for entry in archive:
                name = PurePosixPath(entry.name).name
                if name in wanted and entry.isfile() and (member := archive.extractfile(entry)):
                    found[name] = _checked(f"{name} in {path}", member, wanted[name])
                if len(found) == len(wanted):
                    break
        # Without checksums of our own, read on to the end, where gzip compares its CRC.
        while not all(member.md5 for member in members) and stream.read(2**20):
            pass
    if missing := [name for name in wanted if name not in found]:
        raise InputError(f"{path} does not hold {', '.join(missing)}")
    return [found[name] for name in wanted]


def _checked(
    origin: str, stream: IO[bytes] | io.BufferedIOBase, original: Remote | Member
) -> Content:
    """A file of the published length must be the published file. Others may be subsets."""
    buffer = io.BytesIO()
    while buffer.write(stream.read(2**20)):
        if buffer.tell() > MAX_FILE_BYTES:
            raise InputError(f"{origin} unpacks to more than {format_size(MAX_FILE_BYTES)}")
    data = buffer.getvalue()
    if original.md5 and len(data) == original.size:
        md5 = hashlib.md5(data, usedforsecurity=False).hexdigest()
        if md5 != original.md5:
            raise InputError(
                f"{origin} is damaged or belongs to another dataset: its unpacked MD5 checksum is "
                f"{md5}, not {original.md5}. Delete it to have it downloaded again"
            )
    return Content(origin, data)
