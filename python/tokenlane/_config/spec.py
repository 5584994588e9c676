"""Settings that are declared once, as the fields of a frozen dataclass.

A field has the setting's type, default and check, and says whether it fixes the order. The text
under it is its help. The keyword arguments, a recipe's keys, the flags, the checkpoint and the
reference all come from it.
"""

import ast
import dataclasses
import functools
import inspect
import itertools
import sys
import textwrap
import typing
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

P = ParamSpec("P")
Given = TypeVar("Given")
Value = TypeVar("Value")
Result = TypeVar("Result")
Front = TypeVar("Front")


class Kind(NamedTuple):
    """A kind of value.

    Args:
        check: Takes the setting's name and what was given. It returns the value to keep, which it
            must accept too, or raises ConfigError.
        flag: The arguments of argparse's `add_argument`. None for a Python object, which neither a
            flag nor a recipe can give.
        is_path: Whether a recipe gives it relative to the recipe's folder.
    """

    check: Callable[[str, Any], Any]
    flag: Mapping[str, Any] | None
    is_path: bool = False


class Setting(NamedTuple):
    section: str
    kind: Kind
    default: Any
    fixes_order: bool | Callable[[Any], Any]
    flag: str | None
    help: str = ""


class Converted(Generic[Given, Value]):
    """In annotations only: a setting that is given as one type, and kept as another."""

    if typing.TYPE_CHECKING:

        def __get__(self, spec: object, owner: object) -> Value: ...
        def __set__(self, spec: object, given: Given) -> None: ...


def setting(
    section: str,
    kind: Kind,
    *,
    default: Any = dataclasses.MISSING,
    fixes_order: bool | Callable[[Any], Any] = False,
    flag: str | None = None,
) -> Any:
    """Declares a field of a `Spec`. If its default is None, None needs no check.

    Args:
        section: The heading under which the reference and `--help` show it.
        fixes_order: Whether a checkpoint holds it, so that no resume can change it. A function
            tells that from the whole spec.
        flag: In place of its name with dashes.
    """
    declared = Setting(section, kind, default, fixes_order, flag)
    return dataclasses.field(default=default, metadata={"setting": declared})


# Told that it is frozen, mypy would take an inherited `Converted` for the type that was given.
@typing.dataclass_transform(eq_default=False, field_specifiers=(setting,))
class Spec:
    """A subclass is a frozen dataclass of settings, each checked when it is made.

    Rules that hold between settings go into its own `__post_init__`, after the call of this one.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    settings: ClassVar[dict[str, Setting]]

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("tokenlane."):
            return  # A user's own `Source` declares no setting.
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        helps = {name: it for base in cls.__mro__[-3::-1] for name, it in _help_in(base).items()}
        cls.settings = {
            name: cls.__dataclass_fields__[name]
            .metadata["setting"]
            ._replace(help=helps.get(name, ""))
            for name in inspect.signature(cls).parameters
        }
        cls.__init__.__doc__ = _documentation(cls.settings)

    def __post_init__(self) -> None:
        for name, it in self.settings.items():
            if (value := getattr(self, name)) is not None or it.default is not None:
                object.__setattr__(self, name, it.kind.check(self._spelling(name), value))

    def _spelling(self, name: str) -> str:
        """How messages name a setting."""
        return name


def order_settings(spec: Spec) -> dict[str, Any]:
    """Those that no resume may change."""
    return {
        name: getattr(spec, name)
        for name, it in spec.settings.items()
        if (it.fixes_order(spec) if callable(it.fixes_order) else it.fixes_order)
    }


@functools.cache
def _help_in(spec: type) -> dict[str, str]:
    """The text under each of a class's own fields, which Python itself does not keep."""
    try:
        module = ast.parse(inspect.getsource(sys.modules[spec.__module__]))
    except OSError:  # An install with only bytecode works without help.
        return {}
    classes = (it for it in module.body if isinstance(it, ast.ClassDef))
    body = next(it.body for it in classes if it.name == spec.__name__)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for field, text in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _documentation(settings: Mapping[str, Setting]) -> str:
    sections: dict[str, list[str]] = {}
    for name, it in settings.items():
        entry = textwrap.fill(f"{name}: {it.help}", 96, subsequent_indent="    ")
        sections.setdefault(it.section, []).append(textwrap.indent(entry, "    "))
    return "\n\n".join("\n".join([f"{heading}:", *lines]) for heading, lines in sections.items())


def constructor_of(
    spec: Callable[P, Value],
) -> Callable[[Callable[[Front, Value], None]], Callable[Concatenate[Front, P], None]]:
    """Turns `__init__(self, spec)` into one that takes the spec's settings as flat arguments."""
    return functools.partial(_with_flat_arguments, spec, ["self"])


def function_of(
    spec: Callable[P, Value],
) -> Callable[[Callable[[Value], Result]], Callable[P, Result]]:
    """The same for a function of a spec."""
    return functools.partial(_with_flat_arguments, spec, [])


def _with_flat_arguments(spec: Any, first: list[str], function: Any) -> Any:
    """`function` takes the arguments named `first`, and then a spec."""

    @functools.wraps(function)
    def flat(*args: Any, **kwargs: Any) -> Any:
        return function(*args[: len(first)], spec(*args[len(first) :], **kwargs))

    # So that `help()` and notebooks show the flat arguments.
    parameters = [inspect.Parameter(it, inspect.Parameter.POSITIONAL_ONLY) for it in first]
    for it in inspect.signature(spec).parameters.values():
        is_converted = typing.get_origin(it.annotation) is Converted
        parameters.append(
            it.replace(annotation=typing.get_args(it.annotation)[0]) if is_converted else it
        )
    vars(flat)["__signature__"] = inspect.Signature(parameters)
    flat.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\n{spec.__init__.__doc__}"
    return flat
