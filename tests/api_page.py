"""docs/api.md, from the signatures and the docstrings of the public names."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import kit
import kit.sklearn
from kit._checks.verdict import Diagnostics

PATH = Path(__file__).parents[1] / "docs" / "api.md"
HEAD = """\
# API

This page has every public name. It is made from the docstrings by `uv run python -m tests.pages`.
"""
BRIEFLY = "These are summaries, and `help()` on a name gives the rest."
# The classes whose methods users call, with what the manual names an instance.
INSTANCES = {kit.Fit: "fit", kit.Genotypes: "genotypes"}
SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Warns):\n((?:    .*\n?)+)", re.MULTILINE)


def text() -> str:
    names = {name: getattr(kit, name) for name in kit.__all__}
    modules = [each for each in names.values() if inspect.ismodule(each)]
    first = [name for name in names if name.lower().startswith("fit")]
    first.sort(key=lambda name: (name[0].isupper(), name))
    parts = [HEAD]
    for name in first:
        parts += _entry(f"kit.{name}", names[name], "##")
    parts.append("## Other names\n")
    for name, each in names.items():
        if name not in first and each not in modules:
            parts += _entry(f"kit.{name}", each)
    for module in modules:
        parts += _summaries(module)
    parts.append(f"## kit.sklearn\n\n{kit.sklearn.__doc__}\n")
    for name in reversed(kit.sklearn.__all__):
        parts += [f"### {name}\n", _markdown(getattr(kit.sklearn, name))]
    return "\n".join(parts)


def _entry(name: str, thing: object, heading: str = "###") -> Iterator[str]:
    yield f"{heading} {name}\n"
    is_error = inspect.isclass(thing) and issubclass(thing, BaseException)
    if not (isinstance(thing, property) or is_error or thing in INSTANCES):
        yield _wrapped(f"`{name}{_signature(thing)}`")
    yield _markdown(thing)
    if thing is kit.Fit.diagnostics:
        yield _markdown(Diagnostics).partition("\n\n")[2]
    if thing in INSTANCES:
        for member, each in vars(thing).items():
            if not member.startswith("_") and (isinstance(each, property) or callable(each)):
                yield from _entry(f"{INSTANCES[thing]}.{member}", each, heading + "#")


def _summaries(module: ModuleType) -> Iterator[str]:
    yield f"## {module.__name__}\n\n{inspect.getdoc(module)}\n\n{BRIEFLY}\n"
    items = []
    for name in module.__all__:
        function = getattr(module, name)
        summary = inspect.getdoc(function).partition("\n\n")[0]
        items.append(_wrapped(f"- `{name}{_signature(function)}`: {summary}", "  "))
    yield "".join(items)


def _signature(function) -> str:
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(plain))


def _markdown(thing: object) -> str:
    def section(found: re.Match) -> str:
        body = textwrap.dedent(found[2])
        if found[1] == "Returns":
            return _wrapped(f"Returns: {body}")
        verb = f"{found[1]} " if found[1] in ("Raises", "Warns") else ""
        items = re.findall(r"^(\S+): (.*(?:\n .*)*)", body, re.MULTILINE)
        return "".join(_wrapped(f"- {verb}`{name}`: {words}", "  ") for name, words in items)

    return SECTION.sub(section, inspect.getdoc(thing)).rstrip() + "\n"


def _wrapped(words: str, indent: str = "") -> str:
    flat = " ".join(words.split())
    return textwrap.fill(flat, 100, subsequent_indent=indent, break_on_hyphens=False) + "\n"
