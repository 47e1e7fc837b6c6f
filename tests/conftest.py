import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's cache and data folders."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMNIFLEX_EDGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("OMNIFLEX_EDGE_DATA", raising=False)
        # A closed port, so that no test can reach a dataset's publisher.
        patch.setenv("OMNIFLEX_EDGE_MIRROR", "http://127.0.0.1:9")
        yield


@pytest.fixture(scope="session")
def shared():
    """The reference material: trained models, real datasets and TFLite Micro measurements."""
    folder = os.environ.get("OMNIFLEX_EDGE_SHARED")
    if not folder:
        pytest.skip("OMNIFLEX_EDGE_SHARED does not name the reference material")
    return Path(folder).resolve()
