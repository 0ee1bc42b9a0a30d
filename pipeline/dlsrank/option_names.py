"""Rewording a message that names flags, for the Python function that the user called.

The same check serves many functions, so the place that raises cannot know their parameters.
"""

import inspect
import re
import traceback
from collections.abc import Callable, Collection, Iterator
from types import TracebackType
from typing import Any, get_args

# A flag that stands alone in a sentence, with any value that plainly belongs to it.
_FLAG = re.compile(
    r"""(?<![^\s(])--([a-z][a-z-]*[a-z])"""
    r"""(?: (none|signed|sum\b|latest|utf-16-le|%\S*%\w|[,.](?=[\s)]|$)|A,B)"""
    r"""| ('[^']*'|-?\d+(?:\.\d+)?|[A-Z]+)(?!\w))?"""
)
_ADVICE_START = re.compile(r"(?<=[.?])(?= [A-Z])|(?=, or )")  # a sentence, or an alternative
_SWITCHES = {
    "overwrite": ("overwrite", True),
    "all-lists": ("all_lists", True),
    "header": ("header", True),
    "no-header": ("header", False),
    "day-first": ("day_first", True),
    "month-first": ("day_first", False),
}
# The parameters that stand for a flag in functions that have none of its name.
_SYNONYMS = {
    "out": ("location", "report", "store"),
    "seed": ("random_state",),
    "group": ("groups",),
    "weight": ("sample_weight",),
    "user": ("users",),
    "id": ("id_column",),
}
# What to say for a flag that no parameter stands for.
_PLAIN_WORDS = {
    "out": "output",
    "scratch": "DLSRANK_SCRATCH",
    "memory-limit": "the workers' memory_limit",
    "workers": "workers",
}


def in_python(message: str, parameters: Collection[str] | None) -> str:
    """The message with each flag as one of `parameters`. `None` stands for any parameter.

    Closing advice that the caller cannot follow is left out. Any other flag without a parameter
    stays a flag, and the message says so.
    """
    parts = _ADVICE_START.split(message)
    while len(parts) > 1 and (flags := list(_FLAG.finditer(parts[-1]))):
        if any(_as_parameter(flag, parameters) for flag in flags):
            break
        if parts.pop().startswith(","):
            parts[-1] += "."
    message = "".join(parts)
    lacking = {
        f"--{flag[1]}" for flag in _FLAG.finditer(message) if not _as_parameter(flag, parameters)
    }
    note = f" (This function has no parameter for {', '.join(sorted(lacking))}.)" if lacking else ""
    return _FLAG.sub(lambda flag: _as_parameter(flag, parameters) or flag[0], message) + note


def parameters_of_call(trace: TracebackType | None) -> set[str] | None:
    """The parameters of the first dlsrank function in a traceback, if it is a public one.

    A method also has those of its class. Public functions are those that document parameters.
    """
    for frame, _ in traceback.walk_tb(trace):
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if not module.startswith("dlsrank.") or "<locals>" in code.co_qualname:  # as in a decorator
            continue
        owner = frame.f_globals.get(code.co_qualname.partition(".")[0])
        owner = type(frame.f_locals["self"]) if "self" in frame.f_locals else owner
        called: list[Any] = list(filter(callable, [owner, getattr(owner, code.co_name, None)]))
        if not any("\nParameters\n" in (inspect.getdoc(function) or "") for function in called):
            return None
        return {name for function in called for name in _parameter_names(function)}
    return None


def _parameter_names(function: Callable[..., Any]) -> Iterator[str]:
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            yield name
        else:  # `**keywords: Unpack[SomeKeywords]`
            for keywords in get_args(parameter.annotation):
                yield from keywords.__annotations__


def _as_parameter(found: re.Match[str], parameters: Collection[str] | None) -> str | None:
    flag, word, literal = found.groups()
    name, value = _SWITCHES.get(flag, (flag.replace("-", "_"), repr(word) if word else literal))
    if parameters is None:
        names = [name] if flag == "out" or flag not in _PLAIN_WORDS else []
    else:
        names = [known for known in (name, *_SYNONYMS.get(name, ())) if known in parameters]
    if not names:
        return _PLAIN_WORDS.get(flag)
    return names[0] if value is None else f"{names[0]}={value}"
