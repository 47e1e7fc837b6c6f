"""Fetching one file, from its publisher or from `OMNIFLEX_EDGE_MIRROR`."""

import logging
import os
from pathlib import Path

from omniflex_edge.support.progress import bar

_CONNECT_SECONDS, _READ_SECONDS = 10, 30


def mirrored(folder: str, name: str) -> str | None:
    """The file's address on the user's mirror, if there is one."""
    mirror = os.environ.get("OMNIFLEX_EDGE_MIRROR")
    return f"{mirror.rstrip('/')}/{folder}/{name}" if mirror else None


def fetch(address: str, path: Path, checksum: str | None = None) -> str | None:
    """`path` appears only whole, and with that checksum. If it does not, this returns why."""
    import pooch
    import requests

    pooch.get_logger().setLevel(logging.WARNING)
    try:
        # pooch tests the bar's truth, which tqdm takes from its total.
        with bar(address.rpartition("/")[2], 1, "B") as progress:
            progress.unit_scale = True
            timeout = _CONNECT_SECONDS, _READ_SECONDS
            get = pooch.HTTPDownloader(progressbar=progress, chunk_size=2**16, timeout=timeout)
            pooch.retrieve(address, checksum, path.name, path.parent, downloader=get)
    except requests.HTTPError as error:
        return str(error).partition(" for url")[0]
    except requests.RequestException as error:
        return f"the connection failed ({type(error).__name__})"
    except ValueError:
        return f"what arrived does not match the checksum {checksum}"
    return None
