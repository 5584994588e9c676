"""Print docs/reference.md, from the docstrings. `make format` writes it.

It reads the source and imports only the specs, so it needs none of the trainers.
"""

import ast
import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).parents[1] / "python"
FIRST = ["Loader", "Source", "FillInTheMiddle", "Batch", "Stats", "Piece", "Pieces", "Dataset"]
OPENING = """\
<!-- Made by tools/reference.py. Change the docstrings, and run `make format`. -->
# Reference

Every public name, as `help()` describes it. The [glossary](glossary.md) explains the terms, and
`tokenlane COMMAND --help` has each command's options."""


@functools.cache
def statements_of(module: str) -> list[ast.stmt]:
    path = SOURCE.joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(file.read_text()).body


def summary_of(module: str) -> str:
    return text_of(statements_of(module)[0]).partition("\n")[0]


def text_of(statement: ast.stmt) -> str:
    assert isinstance(statement, ast.Expr), f"line {statement.lineno} is no docstring"
    return str(ast.literal_eval(statement.value))


def public_names(module: str) -> list[str]:
    """Its `__all__`, and the names that it imports when they are first used."""
    return [
        name
        for it in statements_of(module)
        if isinstance(it, ast.Assign) and ast.unparse(it.targets[0]) in ("__all__", "_MODULE_OF")
        for name in ast.literal_eval(it.value)
    ]


def definition(module: str, name: str) -> tuple[str, ast.stmt] | None:
    """With the module that has it. None if that is another library's."""
    for statement in statements_of(module):
        target = statement.targets[0] if isinstance(statement, ast.Assign) else statement
        if name in (getattr(target, "name", None), getattr(target, "id", None)):
            return module, statement
        for it in ast.walk(statement):
            is_ours = isinstance(it, ast.ImportFrom) and str(it.module).startswith("tokenlane")
            if is_ours and name in [alias.name for alias in it.names]:
                return definition(it.module, name)
    return None


def members(module: str, of: ast.ClassDef) -> dict[str, ast.FunctionDef | ast.ClassDef]:
    """With those of its bases in this package."""
    found = {it.name: it for it in of.body if isinstance(it, ast.FunctionDef | ast.ClassDef)}
    for base in of.bases:
        if known := definition(module, ast.unparse(base).partition("[")[0]):
            found |= {name: it for name, it in members(*known).items() if name not in found}
    return found


def signature(name: str, function: ast.FunctionDef) -> str:
    """Without annotations, which would bury the names."""
    for it in ast.walk(function.args):
        if isinstance(it, ast.arg):
            it.annotation = None
    arguments = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(function.args))
    is_property = any("property" in ast.unparse(it) for it in function.decorator_list)
    return name if is_property else f"{name}({arguments})".replace("'", '"')


def as_markdown(docstring: str) -> str:
    """A section of names and their meanings becomes a list."""
    paragraphs = []
    for paragraph in docstring.split("\n\n"):
        heading, _, rest = paragraph.partition(":\n    ")
        if rest and "\n" not in heading:
            entries = (" ".join(it.split()).split(": ", 1) for it in re.split(r"\n {4}(?! )", rest))
            lines = [f"- `{names.replace(', ', '`, `')}`: {meaning}" for names, meaning in entries]
            paragraph = "\n".join([f"{'Arguments' if heading == 'Args' else heading}:", *lines])
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def fields_of(of: ast.ClassDef) -> Iterator[str]:
    """Those of a dataclass or a tuple, each with the text under it, if any."""
    for field, after in zip(of.body, [*of.body[1:], None], strict=True):
        if isinstance(field, ast.AnnAssign) and (name := ast.unparse(field.target))[0] != "_":
            yield f"`{name}`" + (f" ({text_of(after)})" if isinstance(after, ast.Expr) else "")


def spec_of(module: str, it: ast.stmt) -> Any:
    """The spec that a class is, or that a class or a function takes its arguments from."""
    text = ast.unparse(it)
    found = re.search(r"@(?:constructor|function)_of\((\w+)\)|^class (\w+)\(Spec\)", text)
    if not found:
        return None
    home, _ = definition(module, name := found[1] or found[2])
    return getattr(importlib.import_module(home), name)


def describe(module: str, name: str) -> Iterator[str]:
    home, it = definition(module, name)
    yield f"### {module}.{name}"
    if isinstance(it, ast.Assign):
        yield text_of(statements_of(home)[statements_of(home).index(it) + 1])
        return
    docstring = ast.get_docstring(it)
    assert docstring, f"{module}.{name} has no docstring"
    inside = members(home, it) if isinstance(it, ast.ClassDef) else {"__init__": it}
    call = ""
    if spec := spec_of(home, it):
        taken = [it for it in inspect.signature(spec).parameters.values() if it.name[0] != "_"]
        call = f"{name}{inspect.Signature([it.replace(annotation=it.empty) for it in taken])}"
        opening, raises, errors = docstring.partition("\n\nRaises:")
        docstring = f"{opening}\n\n{spec.__init__.__doc__}{raises}{errors}"
    elif "__init__" in inside:
        is_the_loaders_to_make = "_core." in ast.unparse(inside["__init__"].args)
        call = "" if is_the_loaders_to_make else signature(name, inside["__init__"])
    elif "Args:" in docstring and any(fields_of(it)):  # A dataclass.
        fields = (ast.unparse(field) for field in it.body if isinstance(field, ast.AnnAssign))
        call = re.sub(r": .*? = ", "=", f"{name}({', '.join(fields)})".replace("_: KW_ONLY", "*"))
    if call:
        lines = textwrap.fill(call.replace("'", '"'), 100, subsequent_indent="    ")
        yield f"```text\n{lines}\n```"
    yield as_markdown(docstring)
    if isinstance(it, ast.ClassDef) and not all(it[1:-1] in docstring for it in fields_of(it)):
        yield f"Fields: {', '.join(fields_of(it))}."
    for key, member in inside.items():
        if key.startswith("_"):
            continue
        if isinstance(member, ast.ClassDef):
            yield f"**`{key}`** has {', '.join(fields_of(member))}."
        elif docstring := ast.get_docstring(member):  # One with none only overrides a library's.
            yield f"**`{signature(key, member)}`**: {as_markdown(docstring)}"


def page() -> Iterator[str]:
    paths = (it.relative_to(SOURCE).with_suffix("").parts for it in SOURCE.rglob("*.py"))
    modules = [".".join(it).removesuffix(".__init__") for it in paths]
    modules = sorted(it for it in modules if "._" not in it)
    yield OPENING
    commands = [it for it in modules if it.startswith("tokenlane.cli.")]
    rows = [f"| `tokenlane {it.rpartition('.')[2]}` | {summary_of(it)} |" for it in commands]
    yield "\n".join(["## Commands", "", "| Command | Does |", "|---|---|", *rows])
    seen = []
    for module in modules:
        names = [it for it in public_names(module) if definition(module, it) not in seen]
        seen += [definition(module, it) for it in names]
        if names:
            yield f"## {module}\n\n{summary_of(module)}"
        for name in sorted(names, key=lambda it: ([*FIRST, it].index(it), "Error" in it, it)):
            yield from describe(module, name)


if __name__ == "__main__":
    print("\n\n".join(page()))
