"""The README and the pages under docs/, as a Markdown renderer sees them."""

import re
import shlex
from functools import cache
from itertools import pairwise

from markdown_it import MarkdownIt

from tests.harness import REPOSITORY

README, DOCS = REPOSITORY / "README.md", REPOSITORY / "docs"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]

_COMMAND = re.compile(r"(?:^|-m |&& )seqexp(?: +(.*))?$")


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def blocks(page):
    """Each fenced code block's language and text."""
    return [(token.info, token.content) for token in _tokens(page) if token.type == "fence"]


def code_spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    """The targets of its links and images."""
    return [t.attrs[key] for t in _inline(page) for key in ("href", "src") if key in t.attrs]


def anchors(page):
    """Those that GitHub gives its headings."""
    found = set()
    for opening, heading in pairwise(_tokens(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children).lower()
            anchor = name = re.sub(r"[^\w\- ]", "", text).replace(" ", "-")
            repeats = 0
            while anchor in found:
                repeats += 1
                anchor = f"{name}-{repeats}"
            found.add(anchor)
    return found


def shell_lines(block):
    return block.replace("\\\n", " ").splitlines()


def arguments(line):
    """What a line of shell passes to seqexp, or None if it does not start seqexp."""
    match = _COMMAND.search(line.strip())
    if match is None:
        return None
    words = shlex.split(match[1] or "", comments=True)
    return words[: next((i for i, w in enumerate(words) if w in (">", "|", "&&")), None)]


def file_name(block):
    """A block that the reader is to save has its path in a comment at the top."""
    match = re.match(r"(?:# @package.*\n)?# ([\w/]+\.(?:py|yaml))\n", block)
    return match and match[1]
