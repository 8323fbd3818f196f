"""The examples in the documentation and in docstrings run, and the documentation's links
resolve."""

import doctest
import re
import shutil
from importlib import import_module
from pathlib import Path

import pytest

import stream_nb
from stream_nb.sklearn import NaiveBayesClassifier

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```pycon\n(.*?)^```", re.MULTILINE | re.DOTALL)
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
LOCAL_LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}
WITH_EXAMPLES = [path for path, text in PAGES.items() if "```pycon" in text]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("stream_nb/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda path: path.name)
def test_the_examples_of_a_page(page, tmp_path, monkeypatch):
    """A page's examples share one namespace, in a temporary directory with a copy of configs/."""
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    text, names = PAGES[page], {}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start(1))
        examples = doctest.DocTestParser().get_doctest(block[1], names, page.name, str(page), line)
        runner.run(examples, clear_globs=False)
        names = examples.globs
    assert runner.tries > 0
    assert runner.failures == 0


@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_the_examples_in_docstrings(module):
    results = doctest.testmod(import_module(module))
    assert results.attempted > 0
    assert results.failed == 0


def test_every_public_model_class_has_an_example():
    exported = [getattr(stream_nb, name) for name in stream_nb.__all__]
    models = [cls for cls in exported if not issubclass(cls, Exception)]
    assert [cls for cls in (*models, NaiveBayesClassifier) if ">>> " not in cls.__doc__] == []


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", PAGES[page]), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_and_anchors_resolve():
    links = [
        (page.name, (page.parent / path).resolve() if path else page, anchor)
        for page, text in PAGES.items()
        for path, anchor in LOCAL_LINK.findall(FENCED.sub("", text))
    ]
    assert any(anchor for _, _, anchor in links)
    broken = [
        f"{name}: {target.name}#{anchor}"
        for name, target, anchor in links
        if not target.exists() or (anchor and anchor not in get_anchors(target))
    ]
    assert broken == []


def test_no_page_installs_by_name_what_is_not_on_pypi():
    by_name = re.compile(r"(install|uv add|uvx) ['\"]?stream.nb")
    assert [page.name for page, text in PAGES.items() if by_name.search(text)] == []
