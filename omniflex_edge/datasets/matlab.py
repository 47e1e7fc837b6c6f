"""Numeric arrays from a little-endian MATLAB 5 file, which is all that SVHN needs.

`scipy.io.loadmat` is not used because one damaged byte can make it crash the whole process.
"""

import struct
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_DTYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}


def arrays(data: bytes, limit: int) -> Iterator[tuple[bytes, NDArray[Any]]]:
    """Each variable's name and values, in their stored type. None may inflate past `limit`."""
    if data[_HEADER_BYTES - 4 : _HEADER_BYTES] != b"\0\1IM":
        raise ValueError("it is not in MATLAB's format 5")
    for kind, body in _elements(memoryview(data)[_HEADER_BYTES:]):
        if kind == _COMPRESSED:
            kind, body = next(_elements(memoryview(zlib.decompressobj().decompress(body, limit))))
        if kind == _MATRIX:
            _flags, (_, shape), (_, name), (stored, values) = islice(_elements(body), 4)
            if stored in _DTYPES:
                array = np.frombuffer(values, f"<{_DTYPES[stored]}")
                yield bytes(name), array.reshape(np.frombuffer(shape, "<u4"), order="F")


def _elements(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each element's type and body."""
    while data:
        kind, size = struct.unpack_from("<II", data)
        if kind >> 16:
            # Up to four bytes are packed into the tag itself.
            yield kind & 0xFFFF, data[4 : 4 + (kind >> 16)]
            data = data[8:]
            continue
        if 8 + size > len(data):
            raise ValueError("it is cut short, or unpacks to too much")
        yield kind, data[8 : 8 + size]
        data = data[8 + size + (0 if kind == _COMPRESSED else -size % 8) :]
