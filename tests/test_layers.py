"""Each folder says what it uses, in its main header or its `__init__`, and uses nothing else."""

import ast
import re

import pytest

from doc_blocks import ROOT

PACKAGE = ROOT / "python/tokenlane"
PUBLIC = {it.stem for it in PACKAGE.iterdir() if not it.name.startswith("_")}


def what_it_uses(text):
    return re.search(r"It\s+uses\s(.*?)\.(\s|$)", text, re.DOTALL)[1]


def imports_in(node):
    """The package's modules, but for those that only annotations need."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.module.startswith("tokenlane"):
        yield from (f"{node.module}.{it.name}".split(".")[1] for it in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports_in(child)


@pytest.mark.parametrize("name", sorted(it.parent.name for it in PACKAGE.glob("*/__init__.py")))
def test_a_package_uses_only_what_it_says(name):
    said = what_it_uses(ast.get_docstring(ast.parse((PACKAGE / name / "__init__.py").read_text())))
    allowed = {name, "_support", "_config", "errors", "__version__", *re.findall(r"`(\w+)`", said)}
    if "the public modules" in said:
        allowed |= PUBLIC
    files = (PACKAGE / name).rglob("*.py")
    assert {it for file in files for it in imports_in(ast.parse(file.read_text()))} <= allowed


@pytest.mark.parametrize(
    "folder", sorted({it.parent for it in ROOT.glob("ext/**/*.cpp")}), ids=lambda it: it.name
)
def test_a_folder_of_the_extension_uses_only_what_it_says(folder):
    texts = [it.read_text() for it in folder.iterdir() if it.is_file()]
    (main,) = [it for it in texts if it.startswith(f"// {folder.name}/ ")]
    allowed = {folder.name, "support", *re.findall(r"(\w+)/", what_it_uses(main.replace("//", "")))}
    for included in re.findall(r'#include "(.*)/', "\n".join(texts)):
        assert allowed.intersection(included.split("/")), included
