"""XML as a tree that knows its line numbers. No entity is expanded and nothing is fetched."""

import dataclasses
from collections.abc import Iterator
from typing import Any
from xml.parsers import expat

from ._source import MAX_DEPTH, Source, shown

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_PARSERS: dict[str, Any] = {
    "boolean": lambda text: _TRUTHS[text.strip().lower()],
    **dict.fromkeys(("int", "integer", "long", "short", "byte", "biginteger"), int),
    **dict.fromkeys(("float", "double", "bigdecimal"), float),
}


@dataclasses.dataclass(slots=True)
class Element:
    tag: str
    attributes: dict[str, str]
    line: int
    children: list["Element"]
    pieces: list[str]

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def all(self, tag: str) -> Iterator["Element"]:
        return (child for child in self.children if child.tag == tag)


def parse(source: Source, root_tag: str) -> tuple[Element, Element]:
    """The root, and the one graph in it. Tags lose their namespace prefixes."""
    parser, path = expat.ParserCreate(), [Element("", {}, 0, [], [])]

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(path) > MAX_DEPTH:
            raise source.error(parser.CurrentLineNumber, f"elements are nested over {MAX_DEPTH} deep")
        path.append(Element(tag.rpartition(":")[2], attributes, parser.CurrentLineNumber, [], []))
        path[-2].children.append(path[-1])

    def refuse(*_: Any) -> None:
        problem = "XML entities and default attributes are not read, as they can expand without limit"
        raise source.error(parser.CurrentLineNumber, f"{problem}. Remove the DOCTYPE")

    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: path.pop()
    parser.CharacterDataHandler = lambda text: path[-1].pieces.append(text)
    parser.EntityDeclHandler = parser.AttlistDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(source.content, True)
    except expat.ExpatError as error:
        problem = f"it is not well-formed XML at column {error.offset + 1}: {expat.ErrorString(error.code)}"
        raise source.error(error.lineno, problem) from None
    except (ValueError, LookupError) as error:
        raise source.error(1, f"its encoding cannot be read ({error}). Save it as UTF-8") from None
    root = path[0].children[0]
    if root.tag != root_tag:
        raise source.error(root.line, f"the root element is {shown(root.tag)}; expected {root_tag!r}")
    if len(graphs := list(root.all("graph"))) != 1:
        line = graphs[1].line if graphs else root.line
        raise source.error(line, f"the file holds {len(graphs)} graphs; expected one")
    return root, graphs[0]


def required(source: Source, element: Element, name: str) -> str:
    if name not in element.attributes:
        raise source.error(element.line, f"<{element.tag}> has no {name}")
    return element.attributes[name]


def chosen(source: Source, element: Element, name: str, choices: dict[str, bool], default: bool) -> bool:
    if (text := element.attributes.get(name)) is not None and text.lower() not in choices:
        raise source.error(element.line, f"{name} is {shown(text)}; expected {' or '.join(choices)}")
    return default if text is None else choices[text.lower()]


def typed(source: Source, line: int, name: str, kind: str, text: str) -> Any:
    """The value of an attribute. An empty number is missing, and any other type is text."""
    if (convert := _PARSERS.get(kind.lower())) is None:
        return text
    try:
        return convert(text) if text.strip() else None
    except (ValueError, KeyError):
        raise source.error(line, f"{shown(name)} is {shown(text)}, but it is declared as {kind}") from None


def store(source: Source, line: int, fields: dict[str, Any], name: str, value: Any) -> None:
    if name in fields:
        raise source.error(line, f"{shown(name)} has a second value; only one can be kept")
    fields[name] = value
