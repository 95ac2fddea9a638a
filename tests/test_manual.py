"""The manual's links, anchors and pictures lead somewhere, and the README lists every page."""

import re
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from bootstrap import ROOT
from markdown_it import MarkdownIt

README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


@cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def addresses_in(tokens):
    """Of links and pictures in the repository. What only looks like one, in code, is left out."""
    spans = [span for token in tokens for span in token.children or []]
    addresses = [urlsplit(address) for span in spans if (address := span.attrGet("href") or span.attrGet("src"))]
    return [address for address in addresses if not address.scheme]


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens = tokens_of(page)
    headings = [tokens[index + 1] for index, token in enumerate(tokens) if token.type == "heading_open"]
    titles = ["".join(span.content for span in heading.children) for heading in headings]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(page, address):
    target = page.parent / unquote(address.path) if address.path else page
    return target.exists() and (not address.fragment or unquote(address.fragment) in anchors_of(target))


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md", *PAGES], ids=lambda page: page.name)
def test_every_link_anchor_and_picture_resolves(page):
    assert [address.geturl() for address in addresses_in(tokens_of(page)) if not resolves(page, address)] == []


def test_only_a_missing_file_or_heading_is_a_fault(tmp_path):
    page = tmp_path / "page.md"
    good = "[a](#wan-22s-rank) [b](page.md) [c](https://example.org) `[d](in-code.md)`"
    page.write_text(f"# Wan 2.2's `rank`\n\n{good} [e](page.md#gone) ![f](gone.png)", "utf-8")
    faults = [address.geturl() for address in addresses_in(tokens_of(page)) if not resolves(page, address)]
    assert faults == ["page.md#gone", "gone.png"]


def test_the_readme_has_every_page_in_its_table():
    tokens = tokens_of(README)
    cells = [tokens[index + 1] for index, token in enumerate(tokens) if token.type == "td_open"]
    listed = {ROOT / address.path for address in addresses_in(cells)}
    assert listed == set(PAGES)
