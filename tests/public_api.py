"""The public surface, one line for each name. `python -m tests.public_api` rewrites public_api.txt.

A line of that file may be added, or gain an optional parameter. Any other change breaks programs.
"""

import inspect
import re
from pathlib import Path
from typing import NoReturn

import gnnkit
from gnnkit.runtime.steps import Plan, Step
from gnnkit.storage.store.writer import StoreWriter

PINNED = Path(__file__).with_suffix(".txt")
# What public calls return, of classes that have no public name.
RESULTS = {
    "gnnkit.explain": {"()": Plan, "().steps[i]": Step},
    "gnnkit.loaders.GraphStore": {".writer()": StoreWriter},
}


# Methods of torch.nn.Module that the layers override without changing what they promise.
TORCHS = {"named_children"}


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("gnnkit")


def members(module=gnnkit, prefix="gnnkit"):
    """Each public name with its object, which is None for a plain attribute."""
    for name in module.__all__:
        value, path = getattr(module, name), f"{prefix}.{name}"
        if inspect.ismodule(value):
            yield from members(value, path)
            continue
        yield path, value
        yield from _attributes(value, path)
        for suffix, kind in RESULTS.get(path, {}).items():
            yield from _attributes(kind, path + suffix)


def _attributes(value, path):
    kinds = [kind for kind in getattr(value, "__mro__", ()) if _is_ours(kind)]
    names = {name for kind in kinds for name in (*vars(kind), *inspect.get_annotations(kind))}
    for member in sorted(name for name in names if not name.startswith("_") and name not in TORCHS):
        found = getattr(value, member, None)
        if not (_only_refuses(found) or _builds_a_base(value, member)):
            yield f"{path}.{member}", found if inspect.isroutine(found) else None


def _only_refuses(value):
    """Such a method is there for its error message, and promises nothing."""
    return inspect.isroutine(value) and inspect.signature(value).return_annotation is NoReturn


def _builds_a_base(kind, member):
    """An inherited constructor, such as Data.from_scipy on a Batch, is pinned where it is defined."""
    return member.startswith("from_") and member not in vars(kind)


def signature(value):
    """Of a function or a constructor. A class that only gnnkit builds, or an error, has none."""
    if inspect.isclass(value):
        value = value.__new__ if issubclass(value, tuple) else value.__init__
        if not (_is_ours(value) or value.__name__ == "__new__"):
            return None
        if list(inspect.signature(value).parameters) == ["self", "args", "kwargs"]:
            return None
    return None if value is None else inspect.signature(value)


def _line(path, value):
    if (found := signature(value)) is None:
        return path
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    text = str(inspect.Signature([p for p in parameters if p.name not in ("self", "_cls")]))
    return path + re.sub(r"<built-in method (\w+) [^>]*>", r"\1", text)


def _commands():
    import typer

    from gnnkit.cli import app

    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            spellings = " ".join([*parameter.opts, *parameter.secondary_opts])
            yield f"gnnkit {name} {spellings} = {parameter.default}"


def lines():
    return [*(_line(*member) for member in members()), *_commands()]


if __name__ == "__main__":
    PINNED.write_text("\n".join(lines()) + "\n")
