"""Fetching a dataset's files from their publishers, or from `OMNIFLEX_EDGE_MIRROR`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from omniflex_edge.support.download import fetch, mirrored
from omniflex_edge.support.errors import UnavailableError
from omniflex_edge.support.progress import log

PAUSE_SECONDS = 1.0


class Remote(NamedTuple):
    """A published file."""

    name: str
    sites: tuple[str, ...]
    checksum: str
    """SHA-256, or `md5:...`, of the file as it is served."""
    size: int = 0
    md5: str | None = None
    """With `size`, of the unpacked bytes, so that a copy is known however it was compressed."""

    def addresses(self, dataset: str) -> list[str]:
        mirror = mirrored(dataset, self.name)
        return [mirror] if mirror else [f"{site}/{self.name}" for site in self.sites]


def download(wanted: Sequence[Sequence[Remote]], folder: Path) -> None:
    """Put one form of each wanted file in `folder`. A file appears only whole and verified."""

    def failure(reason: str, left: Sequence[Sequence[Remote]]) -> UnavailableError:
        listing = "".join(f"\n  {forms[0].addresses(folder.name)[0]}" for forms in left)
        return UnavailableError(
            f"cannot download {left[0][0].name}: {reason}. Fetch what is missing by hand and "
            f"put it in {folder}, or name another folder with --data-dir:{listing}"
        )

    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Whoever comes second waits, and then finds the files in place.
        with FileLock(folder / ".download.lock"):
            for index, forms in enumerate(wanted):
                if reason := _fetch_any(forms, folder):
                    raise failure(reason, wanted[index:])
    except OSError as error:
        raise failure(f"the folder cannot be written ({error.strerror or error})", wanted) from None


def _fetch_any(forms: Sequence[Remote], folder: Path) -> str | None:
    """Try each address in turn, and then each once more. If all fail, return why the first did."""
    if any((folder / remote.name).is_file() for remote in forms):
        return None
    reasons = []
    for pause in (0, PAUSE_SECONDS):
        time.sleep(pause)
        for remote in forms:
            for address in remote.addresses(folder.name):
                log.info(f"Downloading {address}" + " again" * bool(pause))
                if (reason := fetch(address, folder / remote.name, remote.checksum)) is None:
                    return None
                reasons.append(reason)
    return reasons[0]
