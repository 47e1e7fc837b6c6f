"""Reading within a limit, and writing so that an interrupted command loses nothing."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import filelock
import platformdirs

from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log
from omniflex_edge.support.units import format_size


def check_file(path: Path, limit: int) -> None:
    """Refuse `path` unless it is a plain, non-empty file of at most `limit` bytes."""
    if not path.is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    size = path.stat().st_size
    if size == 0:
        raise InputError(f"{path} is empty")
    if size > limit:
        raise InputError(f"{path} is {format_size(size)}; the limit is {format_size(limit)}")


def read_bytes(path: Path, limit: int) -> bytes:
    check_file(path, limit)
    return path.read_bytes()


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix is kept, because NumPy, Keras and Matplotlib choose the format by it.
    temporary = path.with_name(f".{path.stem}-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, escaped(text).encode())


def write_report(folder: Path, files: Mapping[str, str | bytes], keep: Path | None = None) -> None:
    """Write a report's files by name, and say so. `keep` is a baseline, which must not follow."""
    names = [name for name in files if keep is None or (folder / name).resolve() != keep.resolve()]
    for name in names:
        content = files[name]
        write_bytes(
            folder / name, escaped(content).encode() if isinstance(content, str) else content
        )
    log.info(f"Wrote {', '.join(names)} in {folder}.")


def escaped(text: str) -> str:
    """`text` made fit for UTF-8: the odd bytes of a file name that is not become JSON's escapes."""
    return text.encode(errors="backslashreplace").decode()


def shown_path(path: str | Path, among: Iterable[str | Path] = ()) -> str:
    """How a report that may be passed on names `path`: never in full, nor by the home folder.

    Inside the working directory it is relative to that. Elsewhere it is the last two names, or as
    many more as tell it from the other paths that it stands `among`.
    """
    names = _shareable(path)
    if names[0] == ".":
        return "/".join(names[1:]) or "."
    others, length = {_shareable(other) for other in among} - {names}, 2 if len(names) > 2 else 1
    while any(other[-length:] == names[-length:] for other in others):
        length += 1
    return "/".join(names[-length:])


def _shareable(path: str | Path) -> tuple[str, ...]:
    """Its names from the working directory, the home folder or the root, after a mark for that."""
    full, here, own = Path(os.path.abspath(path)), Path.cwd(), home()  # noqa: PTH100
    for form in (full, Path(os.path.realpath(full))):
        through_home = form.is_relative_to(own) and not here.is_relative_to(own)
        if form.is_relative_to(here) and not through_home:
            return ".", *form.relative_to(here).parts
    if full.is_relative_to(own):
        return "~", *full.relative_to(own).parts
    return "...", *full.parts[1:]


def home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111  # Path.home() raises if there is none.


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create `folder`, and keep other omniflex-edge processes from writing there meanwhile."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        log.info(f"Waiting for another omniflex-edge process to finish with {folder}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def cache_dir(name: str) -> Path:
    """A folder for results that can be made again. `OMNIFLEX_EDGE_CACHE` moves it."""
    root = os.environ.get("OMNIFLEX_EDGE_CACHE") or platformdirs.user_cache_dir("omniflex-edge")
    return Path(root).expanduser().absolute() / name
