"""The code keeps to the layers that docs/architecture.md lists, from the top down."""

import ast
import graphlib
import re

import pytest

from doc_blocks import ROOT

PACKAGE = ROOT / "python/tokenlane"


def layers_in(heading):
    """Each name's row in a table. Those of one row do not use each other."""
    table = (ROOT / "docs/architecture.md").read_text().split(heading)[1].split("\n\n")[0]
    cells = [line.split("|")[1] for line in table.splitlines()[2:]]
    return {name: row for row, it in enumerate(cells) for name in re.findall(r"`(\w+)`", it)}


def name_of(file):
    return ".".join(file.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


def imports_in(file):
    """Also those inside functions, and those that only annotations need."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "tokenlane":
            module = node.module.removeprefix("tokenlane").removeprefix(".")
            for name in (f"{module}.{it.name}".removeprefix(".") for it in node.names):
                yield name if name in FILES or name == "_core" else module


FILES = {name_of(it): it for it in PACKAGE.rglob("*.py")}
IMPORTS = {name: set(imports_in(file)) - {""} for name, file in FILES.items()}


def test_python_imports_only_from_lower_layers():
    layers = layers_in("| In `python/tokenlane/` |")
    tops = {name: name.partition(".")[0] for name in [*FILES, "_core"]}
    assert set(tops.values()) - {"__init__", "__main__"} == layers.keys()
    upwards = [
        (name, other)
        for name, others in IMPORTS.items()
        for other in others
        if tops[name] in layers.keys() - {tops[other]} and layers[tops[other]] <= layers[tops[name]]
    ]
    assert upwards == []


def test_no_modules_import_each_other_in_a_circle():
    order = list(graphlib.TopologicalSorter(IMPORTS).static_order())  # Raises CycleError.
    assert order.index("errors") < order.index("loader")


@pytest.mark.parametrize("folder", sorted({it.parts[-2] for it in ROOT.glob("ext/*/*.cpp")}))
def test_the_extension_includes_only_lower_layers(folder):
    layers = layers_in("| In `ext/` |")
    text = "".join(it.read_text() for it in (ROOT / "ext" / folder).rglob("*.[ch]*"))
    included = set(re.findall(r'#include "(\w+)/', text)) & layers.keys() - {folder}
    assert [it for it in included if layers[it] <= layers[folder]] == []
