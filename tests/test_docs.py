"""The manual's examples run, and its links and flags exist."""

import re

import pytest

from streampca.cli import main
from tests.commands import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
WITH_EXAMPLES = [page for page in PAGES if "```python" in page.read_text()]
OTHER_TOOLS = {"--build", "--scale", "--help", "--default-threads"}


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    assert len(names) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            assert re.search(
                f"^#+ {anchor.replace('-', ' ')}$", path.read_text(), re.IGNORECASE | re.MULTILINE
            )
    flags = {
        flag
        for command in main.commands.values()
        for p in command.params
        for flag in p.opts + p.secondary_opts
    }
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text)) <= flags | OTHER_TOOLS
