import re
from functools import cache

from tests.public_data import ROOT

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@cache
def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    found = [(page, path, anchor) for page in PAGES for path, anchor in links(page)]
    assert len(found) > 500
    assert [
        f"{page.name}: {path.name}#{anchor}"
        for page, path, anchor in found
        if not path.exists() or (anchor and anchor not in anchors(path))
    ] == []


def test_the_readme_lists_every_page():
    assert set((ROOT / "docs").glob("*.md")) - {path for path, _ in links(ROOT / "README.md")} == set()


def test_every_page_that_a_message_or_a_comment_names_exists():
    folders = ("apps", "deploy", "examples", "proto", "rackwise", "scripts", "services")
    files = [*ROOT.iterdir(), *(each for name in folders for each in (ROOT / name).rglob("*"))]
    named = {
        (file.name, page)
        for file in files
        if file.is_file() and file.suffix in ("", ".conf", ".js", ".proto", ".py", ".service", ".toml", ".yaml")
        for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text(errors="replace"))
    }
    assert len(named) > 10
    assert [each for each in named if not (ROOT / each[1]).exists()] == []
