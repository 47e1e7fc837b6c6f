"""Named arrays in `.npz` files that we write."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from omniflex_edge.support.errors import InputError, NewerFormatError
from omniflex_edge.support.files import check_file, replacing

_MAX_BYTES = 2**30


def save_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as temporary:
        np.savez(temporary, **arrays)


@contextmanager
def reading_arrays(path: Path, what: str) -> Iterator[dict[str, np.ndarray]]:
    """Whatever the arrays cause in the block becomes an `InputError`. Nothing is unpickled."""
    check_file(path, _MAX_BYTES)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
                raise ValueError("it unpacks to more than any model needs")
        with np.load(path, allow_pickle=False) as stored:
            yield {name: np.asarray(stored[name]) for name in stored.files}
    except NewerFormatError:
        raise
    except KeyError as error:
        raise InputError(f"{path} does not hold {what}: it lacks {error}") from None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} does not hold {what}: {error}") from None
