"""A Sphinx extension that fills the two reference pages from the code."""

import inspect
import re
from collections import Counter, defaultdict
from pkgutil import resolve_name
from typing import get_args

import typer

from dlsrank.cli.app import JOBS, app

PUBLIC_NAME = re.compile(r"^- `(dlsrank[\w.]*)`$", re.MULTILINE)
COMMANDS = "<!-- The site lists the commands here. -->"
LEAST_SHARERS = 2
OTHER_METHODS = {
    "Ranker": ("feature_importances_",),
    "Evaluation": ("means", "to_dict"),
    "Basis": ("matrix", "apply", "apply_transposed"),
    "Dataset": (
        "in_memory",
        "from_stream",
        "map",
        "flat_map",
        "repartition",
        "shuffle",
        "persist",
        "cache",
        "reduce",
        "apply",
        "stream",
    ),
}


def setup(sphinx):
    sphinx.connect("source-read", fill)
    return {"parallel_read_safe": True}


def fill(sphinx, page, source):
    if page == "reference/python":
        source[0] = PUBLIC_NAME.sub(lambda found: documented(found[1]), source[0])
    elif page == "reference/commands":
        source[0] = source[0].replace(COMMANDS, "\n\n".join(command_sections()))


def documented(name):
    value = resolve_name(name)
    if inspect.isclass(value):
        # Methods from our own base classes count, and those of libraries do not.
        ours = [base for base in value.__mro__ if base.__module__.startswith("dlsrank.")]
        own = dict.fromkeys(key for base in ours for key in vars(base) if key[0] != "_")
        methods = [key for key in own if is_public(value, key)]
        directive = f".. autoclass:: {name}\n"
        if methods:
            directive += f"   :members: {', '.join(methods)}\n"
    else:
        directive = f".. autofunction:: {name}\n"
    return f"```{{eval-rst}}\n{directive}```"


def is_public(owner, key):
    """A public method has an example, which tells it from a helper."""
    member = getattr(owner, key)
    has_example = inspect.isroutine(member) and ">>> " in (inspect.getdoc(member) or "")
    return has_example or key in OTHER_METHODS.get(owner.__name__, ())


def command_sections():
    """An option that several commands have in one panel of their help is described once."""
    program = typer.main.get_command(app)
    jobs = {
        job: dict(found for name in names for found in leaves(name, program.commands[name]))
        for job, names in JOBS.items()
    }
    uses = Counter(
        (parameter.rich_help_panel, entry(parameter))
        for commands in jobs.values()
        for command in commands.values()
        for parameter in command.params
    )
    shared = defaultdict(list)
    for (panel, text), count in uses.items():
        if panel and count >= LEAST_SHARERS:
            shared[title(panel)].append(text)
    for job, commands in jobs.items():
        yield f"## {job}"
        for name, command in commands.items():
            yield from command_section(name, command, shared)
    yield "## Shared options"
    for panel, entries in shared.items():
        yield from (f"### {panel}", *entries)


def leaves(name, command):
    if not hasattr(command, "commands"):
        return [(name, command)]
    return [(f"{name} {word}", inner) for word, inner in command.commands.items()]


def command_section(name, command, shared):
    needed = " ".join(usage(parameter) for parameter in command.params if parameter.required)
    yield from (f"### {name}", f"```text\ndlsrank {name} {needed}\n```", escaped(command.help))
    borrowed = defaultdict(list)
    for parameter in command.params:
        panel = title(parameter.rich_help_panel or "")
        if entry(parameter) in shared.get(panel, ()):
            borrowed[panel].append(f"`{parameter.opts[0]}`")
        else:
            yield entry(parameter)
    for panel, flags in borrowed.items():
        yield f"[{panel}](#{panel.lower().replace(' ', '-')})\n: {', '.join(flags)}"


def title(panel):
    return panel.partition(" (")[0]


def usage(parameter):
    if not parameter.opts[0].startswith("-"):
        return parameter.metavar or parameter.name.upper()
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    choices = [arg for arg in get_args(parameter.type_descriptor.annotation) if type(arg) is str]
    value = parameter.metavar or "|".join(choices) or "VALUE"
    return flags if parameter.is_flag else f"{flags} {value}"


def entry(parameter):
    is_shown = parameter.show_default and str(parameter.default) not in ("None", "False")
    default = f" Default: `{parameter.default}`." if is_shown else ""
    return f"`{usage(parameter)}`\n: {escaped(parameter.help)}{default}"


def escaped(text):
    """Help is plain text, but for its backticks."""
    return re.sub(r"(`[^`]*`)|([*_<\[\\])", lambda found: found[1] or f"\\{found[2]}", text)
