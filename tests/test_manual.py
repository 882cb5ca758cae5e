"""The manual's examples run, its links lead somewhere, and every public name is documented."""

import inspect
import re
from pathlib import Path

import pytest

import fbgemm_py as fb

from optional import require

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def as_parameter(page):
    return pytest.param(page, id=page.name, marks=[pytest.mark.models] if page.name == "pytorch.md" else [])


@pytest.mark.parametrize("page", [as_parameter(page) for page in PAGES if examples_in(page)])
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    if page.name == "pytorch.md":
        require("torch")
        require("transformers")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples_in(page):
        exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


@pytest.mark.parametrize("module_name", ["fbgemm_py", "fbgemm_py.torch"])
def test_every_public_name_has_a_docstring(module_name):
    if module_name != "fbgemm_py":
        require("torch")
    module = fb if module_name == "fbgemm_py" else require(module_name)
    public = [getattr(module, name) for name in module.__all__ if name != "__version__"]
    for cls in list(filter(inspect.isclass, public)):
        members = [getattr(cls, name) for name in vars(cls) if not name.startswith("_")]
        public += [member for member in members if callable(member) or isinstance(member, property)]
    assert [thing for thing in public if not inspect.getdoc(thing)] == []
