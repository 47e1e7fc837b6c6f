from pathlib import Path

import pytest

from omniflex_edge.support.documents import Record
from omniflex_edge.support.files import shown_path
from omniflex_edge.support.sharing import without_paths


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "alice"
    (home / "project").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home / "project")
    return home


def test_a_path_in_the_working_directory_is_shown_from_there(home):
    assert shown_path(home / "project/export/hand/c") == "export/hand/c"
    assert shown_path("export/hand/c") == "export/hand/c"
    assert shown_path(Path.cwd()) == "."
    (home / "link").symlink_to(home / "project")
    assert shown_path(home / "link/export/hand/c") == "export/hand/c"


def test_any_other_path_is_shown_by_its_end(home):
    assert shown_path("/srv/models/hand/model.tflite") == "hand/model.tflite"
    both = ["/srv/v1/hand/c", "/srv/v2/hand/c"]
    assert [shown_path(path, both) for path in both] == ["v1/hand/c", "v2/hand/c"]


def test_the_home_folder_is_never_named(home, monkeypatch):
    assert shown_path(home / "model.tflite") == shown_path("../model.tflite") == "model.tflite"
    assert shown_path(home) == "~"
    monkeypatch.chdir(home.parent)
    assert shown_path(home / "model.tflite") == "model.tflite"


def test_a_file_at_home_is_told_from_one_of_its_name_here(home):
    both = [home / "model.tflite", "model.tflite"]
    assert [shown_path(path, both) for path in both] == ["~/model.tflite", "model.tflite"]


def test_paths_leave_every_text_of_a_report_and_other_slashes_stay(home):
    class Part(Record):
        texts: tuple[str, ...]

    class Report(Record):
        parts: tuple[Part, ...]

    given = home / "my models/a (1).onnx"
    texts = {
        f"{given}: node /stem/Conv failed": "my models/a (1).onnx: node /stem/Conv failed",
        f"cannot write '{home}/.cache/zig/tmp'.": "cannot write 'zig/tmp'.",
        "GMAC/s, https://example.org/tmp/a": "GMAC/s, https://example.org/tmp/a",
    }
    report = without_paths(Report(parts=[Part(texts=list(texts))]), [given])
    assert report.parts[0].texts == tuple(texts.values())
