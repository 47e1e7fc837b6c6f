import re
from pathlib import Path

import pytest

from omniflex_edge.cli import main

ROOT = Path(__file__).parents[1]
FOLDERS = (".", "docs", "firmware_notes", "export", "profiles")
PAGES = [page.relative_to(ROOT) for folder in FOLDERS for page in (ROOT / folder).glob("*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=str)
def test_links_lead_somewhere_and_flags_exist(page):
    text = (ROOT / page).read_text()
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", text):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / (name or page.name)
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
    shell = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    for name, rest in re.findall(r"^omniflex-edge (\w+)(.*)", shell, re.MULTILINE):
        known = {flag for p in main.commands[name].params for flag in (*p.opts, *p.secondary_opts)}
        assert set(re.findall(r"--[\w-]+", rest)) <= known
