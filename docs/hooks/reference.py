"""Generate the reference from the docstrings and from --help, and link every public name in code to it."""

import html
import inspect
import re
import sys
from pathlib import Path

import torch
import typer
from mkdocs.plugins import get_plugin_logger
from mkdocs.structure.files import File

sys.path.insert(0, str(Path(__file__).parents[2]))
import gnnkit
from gnnkit.cli import app
from tests import public_api

MEMBERS = dict(public_api.members())
MODULES = [name for name in gnnkit.__all__ if inspect.ismodule(getattr(gnnkit, name))]
PAGES = {
    "graphs": ("Graphs and data", "Graph Data Batch HeteroData HeteroBatch"),
    "messages": ("Message passing", "propagate attend edgewise edge_softmax explain"),
    "accelerate": ("Accelerate and deploy", "accelerate acceleration_report deploy"),
    "jobs": ("Train and predict", "train predict"),
    "files": ("Files and errors", "save load InputError FileError"),
}
AMBIGUOUS = {"train", "predict", "load", "save", *MODULES}  # without "gk.", these mean other things too
CODE = re.compile(
    r"(?s:<(pre|a|h\d|autoref)\b.*?</\1>)|<code>(?:gk\.|gnnkit\.)?(?P<name>[\w.]+)(?:\(\))?</code>"
)


def _members(path, kind):
    """Those that get a heading: all but torch's own, and plain attributes that the docstring lists."""
    names = [name[len(path) + 1 :] for name in MEMBERS if name.rpartition(".")[0] == path]
    is_module = issubclass(kind, torch.nn.Module)
    listed = re.findall(r"^ +(\w+):", (inspect.getdoc(kind) or "").partition("Attributes:")[2], re.MULTILINE)
    if gnnkit.layers.MessagePassing in kind.__mro__[1:]:  # whose entry describes these
        listed += ["aggr", "message", "propagate", "reset_parameters"]
    names = [name for name in names if name not in listed]
    return [name for name in names if name == "forward" or not (is_module and hasattr(torch.nn.Module, name))]


def _entry(path, value, home=None):
    members = f"    options:\n      members: {_members(path, value)}\n" if inspect.isclass(value) else ""
    results = [
        _entry(path + suffix, kind, f"{kind.__module__}.{kind.__name__}")
        for suffix, kind in public_api.RESULTS.get(path, {}).items()
    ]
    return "\n".join([f"::: {home or path}\n{members}", *results])


def _module(name):
    module = getattr(gnnkit, name)
    entries = [_entry(f"gnnkit.{name}.{member}", getattr(module, member)) for member in module.__all__]
    return "\n".join([f"# gnnkit.{name} {{#gnnkit.{name}}}\n\n{inspect.getdoc(module)}\n", *entries])


def _commands():
    lines = ["# Command line\n"]
    group = typer.main.get_command(app)
    for name, command in group.commands.items():
        lines.append(f"## gnnkit {name}\n\n{inspect.cleandoc(command.help)}")
        for section, rows in command.sections(typer.Context(command)).items():
            lines.append(f"\n### {section}\n")
            lines += [f"- **`{usage}`** {html.escape(text)}" for usage, text in rows]
        lines.append("")
    return "\n".join(lines)


def _pages():
    for stem, (title, names) in PAGES.items():
        entries = [_entry(f"gnnkit.{name}", getattr(gnnkit, name)) for name in names.split()]
        yield f"reference/{stem}.md", "\n".join([f"# {title}\n", *entries])
    for name in MODULES:
        yield f"reference/{name}.md", _module(name)
    yield "reference/command-line.md", _commands()


def on_config(config):
    next(entry["Reference"] for entry in config.nav if "Reference" in entry)[:] = dict(_pages())


def on_files(files, config):
    for name, content in _pages():
        files.append(File.generated(config, name, content=content))


def _targets():
    """For each way to write a name, its full path. A class or a name with an underscore needs no module."""
    paths = [path for path in MEMBERS if "(" not in path]
    targets = {path.removeprefix("gnnkit."): path for path in paths}
    targets |= {name: f"gnnkit.{name}" for name in MODULES}
    for path in paths:
        _, module, *rest = path.split(".")
        if module in MODULES and (rest[0][0].isupper() or "_" in rest[0]):
            targets.setdefault(".".join(rest), path)
    return targets


TARGETS = _targets()


def on_page_content(content, **_):
    def linked(match):
        name = match["name"] or ""
        if name not in TARGETS or re.sub("</?code>", "", match[0]) in AMBIGUOUS:
            return match[0]
        return f'<autoref identifier="{TARGETS[name]}" optional>{match[0]}</autoref>'

    return CODE.sub(linked, content)


def on_post_build(config):
    """A public name with no entry fails the build."""
    classes = {path: kind for path, kind in MEMBERS.items() if inspect.isclass(kind)}
    for path in MEMBERS:
        owner, _, name = path.rpartition(".")
        if "(" not in path and (owner not in classes or name in _members(owner, classes[owner])):
            try:
                config.plugins["autorefs"].get_item_url(path)
            except KeyError:
                get_plugin_logger("reference").warning(f"{path} has no entry")
