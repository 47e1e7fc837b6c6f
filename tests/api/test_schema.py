import json
import re
from pathlib import Path

import jsonschema
import pytest

import omniflex_edge
from omniflex_edge.api.schema import DOCUMENTS

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("name", DOCUMENTS)
def test_the_published_schemas_are_current(name):
    published = json.loads((DOCS / f"schemas/{name}.json").read_text())
    jsonschema.Draft202012Validator.check_schema(published)
    assert published == omniflex_edge.schema(name), "run `make schemas`"


def test_stored_documents_follow_their_schemas(digits_run, digits_bundle):
    for name, folder in (("run", digits_run.path), ("manifest", digits_bundle.path)):
        document = json.loads((folder / f"{name}.json").read_text())
        jsonschema.validate(document, omniflex_edge.schema(name))
        del document["spec"]
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(document, omniflex_edge.schema(name))


def test_the_example_in_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "api.md").read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    assert names["report"].rows[0].fits
