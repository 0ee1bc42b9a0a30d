"""Making a command's flags from the dataclasses that declare its options."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import Field, fields, is_dataclass
from inspect import Parameter, Signature, getdoc, signature
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin

import typer

from dlsrank.storage.privacy import as_private_as_inputs

Command: TypeAlias = Callable[..., None]
# Keywords for a command's function. A flag that was left at its default is not among them.
Given: TypeAlias = dict[str, Any]


def flag(
    help: str,
    metavar: str | None = None,
    *,
    panel: str | None = None,
    names: Sequence[str] = (),
    **settings: Any,
) -> Any:
    """Marks a parameter as a flag. It takes what `keywords.option` takes, but for the default."""
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, **settings)


class Flags:
    """The flags of a dataclass's options, and of those in the dataclasses that it holds."""

    def __init__(
        self, group: Any, only: Collection[str] = (), without: Collection[str] = ()
    ) -> None:
        self.parameters = [
            _parameter(field)
            for field in _declared(group)
            if field.name not in without and (not only or field.name in only)
        ]


def command(commands: typer.Typer, name: str | None = None) -> Callable[[Command], Command]:
    """Add a function to the commands, with a flag for each option in its groups of options.

    A group is a parameter like `job: Job`, whose type is a dataclass. One of the type
    `Annotated[Given, Flags(...)]` gets the values as a dict, or as whatever stands for `Given`.
    """
    return lambda function: commands.command(name)(_with_flags(function))


def _with_flags(function: Command) -> Command:
    single, groups = [], {}
    for name, parameter in signature(function).parameters.items():
        holder, *marks = get_args(parameter.annotation) or [parameter.annotation]
        if marks and isinstance(marks[0], Flags):
            groups[name] = holder, marks[0].parameters
        elif is_dataclass(holder):
            groups[name] = holder, Flags(holder).parameters
        else:
            single.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))

    @functools.wraps(function)
    def run(**values: Any) -> None:
        for name, (holder, members) in groups.items():
            typed = [(member, values.pop(member.name)) for member in members]
            values[name] = holder(
                **{member.name: value for member, value in typed if value != member.default}
            )
        as_private_as_inputs(function)(**values)

    parameters = single + [member for _, members in groups.values() for member in members]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    # Typer would keep the line ends inside a paragraph, whatever the terminal's width.
    run.__doc__ = re.sub(r"(?<=\S)\n(?=\S)", " ", getdoc(function) or "")
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _declared(group: Any) -> Iterator[Field[Any]]:
    for field in fields(group):
        if field.metadata:
            yield field
        elif is_dataclass(field.default_factory):
            yield from _declared(field.default_factory)


def _parameter(field: Field[Any]) -> Parameter:
    settings = dict(field.metadata)
    kind = settings.pop("type", None) or _flag_type(field.type)
    default = None if isinstance(field.default, tuple) else field.default
    if default is False:  # a switch needs no --no- form
        settings.setdefault("names", [f"--{field.name.replace('_', '-')}"])
    annotation: Any = Annotated[kind | None, flag(**settings, show_default=default is not None)]
    return Parameter(field.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _flag_type(declared: Any) -> Any:
    """An option that takes several values may repeat. One of mixed types is given as text."""
    is_union = get_origin(declared) in (Union, UnionType)
    kinds = [kind for kind in (get_args(declared) if is_union else [declared]) if kind != NoneType]
    for kind in kinds:
        if get_origin(kind) in (Iterable, Sequence, list, tuple):
            return list[int] if int in get_args(kind) else list[str]
    is_plain = kinds[0] in (bool, int, float) or get_origin(kinds[0]) is Literal
    return kinds[0] if len(kinds) == 1 and is_plain else str
