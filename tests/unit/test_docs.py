"""Links in the manual, and the pages that the source names, lead somewhere."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCE_FOLDERS = ".ci benchmarks client deploy examples scripts service tests".split()


def prose(page):
    """The page without its code blocks, in which a comment would look like a heading."""
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text("utf-8"))


def anchors(page):
    """The anchors that GitHub gives to the page's headings. It numbers those that repeat."""
    seen = Counter()
    for heading in re.findall(r"(?m)^#+ +(.*)", prose(page)):
        anchor = re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def resolves(link, origin):
    path, _, anchor = link.partition("#")
    target = origin.parent / path if path else origin
    return target.exists() and (not anchor or anchor in anchors(target))


def source_files():
    yield from (path for path in ROOT.iterdir() if path.is_file() and path not in PAGES)
    for folder in SOURCE_FOLDERS:
        for path in (ROOT / folder).rglob("*"):
            # An installed package's metadata holds the README as it was then.
            is_built = any(part.endswith(("__pycache__", ".egg-info")) for part in path.parts)
            if path.is_file() and not is_built:
                yield path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    links = re.findall(r"\]\((?![a-z]+:)([^)\s]+)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_pages_that_the_source_names_exist():
    # A slash before "docs" means another project's address.
    mention = re.compile(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?")
    broken = [
        f"{path.relative_to(ROOT)}: {link}"
        for path in source_files()
        for link in mention.findall(path.read_text("utf-8", errors="replace"))
        if not resolves(link, ROOT / "README.md")
    ]
    assert broken == []
