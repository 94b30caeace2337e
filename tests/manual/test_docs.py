"""The manual's links lead somewhere, and its commands name keys and options that exist."""

import re
import shutil
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

import seqexp
from seqexp.commands.main import COMMANDS
from seqexp.config.compose import compose, quoted
from tests.harness import REPOSITORY
from tests.manual import pages

each_page = pytest.mark.parametrize(
    "page", pages.PAGES, ids=lambda page: page.relative_to(REPOSITORY).as_posix()
)

# Launchers and sweepers are plug-ins that may not be installed. NAME stands for any name.
UNCHECKED = re.compile(r"hydra[./](launcher|sweeper)|\w+=[A-Z]+$")


def local_links(page):
    """Each relative link, with the file and the anchor that it names."""
    for link in pages.links(page):
        url = urlsplit(link)
        if not url.scheme:
            path = (page.parent / unquote(url.path)).resolve() if url.path else page
            yield link, path, unquote(url.fragment)


def broken_links(page):
    return [
        link
        for link, path, anchor in local_links(page)
        if not path.exists()
        or (anchor and path.suffix == ".md" and anchor not in pages.anchors(path))
    ]


def own_configs(page, folder):
    """The example's config folder, with the files that the page tells its reader to write."""
    shutil.copytree(REPOSITORY / "examples/own_backbone/conf", folder / "conf")
    files = {pages.file_name(text): text for _, text in pages.blocks(page)}
    spans = pages.code_spans(page)
    for text, name in pairwise(spans):
        if text.startswith("_target_: ") and re.fullmatch(r"conf/.*\.yaml", name):
            files[name] = text
    for name in filter(None, files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(files[name], encoding="utf-8")
    return folder / "conf"


def jobs(words):
    """Few lists of overrides that between them have every option that a command sweeps over."""
    sweeps = bool({"-m", "--multirun", "plan"} & set(words))
    choices = []
    for word in words:
        if "=" not in word or word.startswith("-") or UNCHECKED.match(word):
            continue
        (override,) = OverridesParser.create().parse_overrides([quoted(word, sweeps)])
        key = override.get_key_element()
        if override.is_interval_sweep():
            choices.append([f"{key}={override.value().start}"])
        elif override.is_sweep_override() and (sweeps or "experiment=" in " ".join(words)):
            values = [f"{key}={value}" for value in override.sweep_string_iterator()]
            choices.append(values[:1] if "." in key or key == "seed" else values)
        else:
            choices.append([word])
    count = max(map(len, choices), default=0)
    return [[values[job % len(values)] for values in choices] for job in range(count)]


def refused_commands(page, folder):
    """Each command that takes a config and does not compose, with the reason."""
    conf, refused = own_configs(page, folder), {}
    for line in (line for _, text in pages.blocks(page) for line in pages.shell_lines(text)):
        words = pages.arguments(line)
        if not words or words[0] in ("evaluate", "predict", "export", "report"):
            continue
        if words[0].isalpha() and words[0] not in COMMANDS:
            refused[line] = "There is no such command."
        elif not any(word.startswith("resume=") for word in words):
            try:
                for overrides in jobs(words):
                    compose(overrides, conf if "--config-dir" in words else None)
            except seqexp.SeqexpError as error:
                refused[line] = str(error)
    return refused


@each_page
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_every_page_can_be_reached_from_the_readme():
    reached = [pages.README]
    for page in reached:
        reached += {path for _, path, _ in local_links(page) if path in pages.PAGES} - {*reached}
    assert [page for page in pages.PAGES if page not in reached] == []


def test_the_readme_has_the_scoreboard_of_the_results():
    readme, results = (
        re.search(r"\| corpus \| metric .*?\n\n", (REPOSITORY / name).read_text("utf-8"), re.S)[0]
        for name in ("README.md", "docs/results.md")
    )
    assert readme == results


def test_pages_that_the_source_names_exist():
    sources = [*REPOSITORY.glob("seqexp/**/*.py"), *REPOSITORY.glob("conf/**/*.yaml")]
    text = "\n".join(source.read_text(encoding="utf-8") for source in sources)
    named = set(re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text))
    assert named
    assert [name for name in named if not (REPOSITORY / name).is_file()] == []


@pytest.mark.slow
@each_page
def test_commands_compose(page, tmp_path):
    assert refused_commands(page, tmp_path) == {}


@pytest.mark.slow
def test_the_glossary_names_keys_and_classes_that_exist():
    spans = set(pages.code_spans(pages.DOCS / "glossary.md"))
    classes = {span.removeprefix("seqexp.") for span in spans if span.startswith("seqexp.")}
    settings = [span.split() for span in spans if re.match(r"[\w.]+=\S", span)]
    assert classes and classes <= set(seqexp.__all__)
    assert settings
    for overrides in settings:
        compose(overrides)


def test_planted_faults_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `key`, twice\n# A `key`, twice\n"
        "[ok](#a-key-twice) [ok](page.md#a-key-twice-1) [no](#gone) ![no](gone.png)\n"
        "```\n"
        "python -m seqexp dataset=ptb  # trainer.fine=1\n"
        "python -m seqexp dataset=ptb \\\n  trainer.epoks=1\n"
        "seqexp -m model=lstm,gone\n"
        "seqexp trane\n"
        "```\n"
    )
    assert broken_links(page) == ["#gone", "gone.png"]
    faults = [line.split()[-1] for line in refused_commands(page, tmp_path)]
    assert faults == ["trainer.epoks=1", "model=lstm,gone", "trane"]
