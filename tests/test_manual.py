import re

import pytest

from dunnage.assembly.settings import GROUPS
from dunnage.cli.main import COMMANDS
from support.cli import ROOT, dunnage

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_every_setting_is_listed_with_its_default():
    lines = [
        line for page in ("commands", "operations") for line in (ROOT / f"docs/{page}.md").read_text().splitlines()
    ]
    rows = [line.split("|") for line in lines if line.startswith("| `")]
    defaults = {name: default for group in GROUPS for name, default in group.texts({}).items()}
    assert [
        n for n, default in defaults.items() if not any(f"`{n}`" in row[1] and default in row[2] for row in rows)
    ] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_listed_and_its_help_has_an_example(command):
    assert f"`{command}" in (ROOT / "docs/commands.md").read_text()
    assert re.search(rf"Examples?:[^:]*dunnage {command}", dunnage(command, "--help").out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_path_leads_somewhere(page):
    text = page.read_text()
    links = [page.parent / link for link in re.findall(r"\]\((?!https?:)([^)#]+)", text)]
    paths = [
        ROOT / path
        for path in re.findall(r"(?<![\w/])(?:deploy|examples|bench|scripts|libs|tests)/[\w./-]*\w(?![\w*<])", text)
    ]
    assert [str(path) for path in links + paths if not path.exists()] == []
