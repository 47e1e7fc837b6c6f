"""Messages over a serial port, as templates/runner.c.j2 lays them out. Every wait has an end."""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

import serial
from serial.tools import list_ports

from omniflex_edge.support.errors import InputError, UnavailableError

FLAG = b"\x7e"
_MAX_MESSAGE_BYTES = 2**23
_CHUNK_BYTES = 256
_POLL_S = 0.05
_WRITE_S = 3.0


class Link:
    """Get one from `connect`."""

    def __init__(self, port: serial.Serial) -> None:
        self._port, self._unread = port, b""
        self.name: str = port.name
        self.noise = b""
        """The last bytes that were part of no message."""

    def seconds_for(self, size: int) -> float:
        """The longest that a message of `size` bytes can take on the wire."""
        return float(2 * 10 * size / self._port.baudrate)

    def send(self, kind: bytes, number: int, word: int = 0, image: bytes = b"") -> None:
        body = kind + struct.pack("<BI", number, word) + image
        content = struct.pack("<I", zlib.crc32(body)) + body
        escaped = re.sub(rb"[\x00-\x1f\x7d\x7e]", lambda m: bytes([0x7D, m[0][0] ^ 0x40]), content)
        frame = FLAG + escaped + FLAG
        with self._plugged_in():
            for start in range(0, len(frame), _CHUNK_BYTES):
                self._port.write(frame[start : start + _CHUNK_BYTES])

    def receive(self, seconds: float) -> Iterator[tuple[bytes, int, bytes]]:
        """The kind, number and content of each whole message that comes within `seconds`."""
        deadline = monotonic() + seconds
        while monotonic() < deadline:
            frame, flag, rest = self._unread.partition(FLAG)
            if not flag:
                with self._plugged_in():
                    more = self._port.read(self._port.in_waiting or 1)
                self._unread = (frame + more)[-_MAX_MESSAGE_BYTES:]
                continue
            self._unread = rest
            content = re.sub(rb"(?s)\x7d(.)", lambda m: bytes([m[1][0] ^ 0x40]), frame)
            if len(content) >= 6 and content[-4:] == struct.pack("<I", zlib.crc32(content[:-4])):
                yield content[:1], content[1], content[2:-4]
            else:
                self.noise = (self.noise + frame)[-200:]

    def heard(self) -> bytes:
        """What came that was no message."""
        return (self.noise + self._unread)[-200:]

    @contextmanager
    def _plugged_in(self) -> Iterator[None]:
        try:
            yield
        except serial.SerialTimeoutException:
            raise UnavailableError(
                f"{self.name} takes no more bytes: nothing at its other end is reading"
            ) from None
        except OSError:
            raise UnavailableError(
                f"{self.name} went away: the cable was unplugged, the board's USB port was reset, "
                "or another program is using the port"
            ) from None


@contextmanager
def connect(name: str, baud: int) -> Iterator[Link]:
    if not 300 <= baud <= 12_000_000:
        raise InputError(f"a baud rate of {baud} is not between 300 and 12,000,000")
    waits = {"timeout": _POLL_S, "write_timeout": _WRITE_S + 10 * _CHUNK_BYTES / baud}
    try:
        port = serial.Serial(name, baud, exclusive=True, **waits)
    except (OSError, ValueError) as error:
        raise UnavailableError(f"{name!r} cannot be opened: {_cause(error)}. {_ports()}") from None
    with port:
        yield Link(port)


def _cause(error: Exception) -> str:
    if "configure" in str(error):
        return "it is not a serial port"
    if "lock" in str(error):
        return "another program, such as a serial monitor, has it open"
    number = getattr(error, "errno", None)
    hint = (
        " (on Linux, join the group that owns it)"
        if isinstance(error.__context__, PermissionError)
        else ""
    )
    return os.strerror(number) + hint if number else str(error)


def _ports() -> str:
    found = ", ".join(f"{port.device} ({port.description})" for port in list_ports.comports())
    return f"This machine's serial ports are {found}" if found else "No serial port is plugged in"
