"""GraphML and GEXF. NetworkX reads their attributes, from a tree that knows its line numbers."""

import functools
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

from ._edges import MAX_DEPTH, Fault, Records

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_DIRECTIONS = {"directed": True, "undirected": False, "mutual": False} | _TRUTHS
_TYPES: dict[str, Any] = {
    "boolean": lambda text: _TRUTHS[text.strip().lower()],
    **dict.fromkeys(("int", "integer", "long", "short", "byte", "biginteger"), int),
    **dict.fromkeys(("float", "double", "bigdecimal"), float),
}
_LEFT_OUT = {
    **dict.fromkeys(("size", "position", "color", "shape", "thickness"), "Drawing instructions"),
    **dict.fromkeys(("spells", "slices"), "The periods in which nodes and edges exist"),
    "parents": "The parents of nodes",
}


class _Element(ElementTree.Element):
    __slots__ = ("line",)


def _tree(text: str, tag: str) -> tuple[Any, Any]:
    """The root, and the one graph in it. Tags lose their prefixes, and no entity is expanded or fetched."""
    parser, builder, path = expat.ParserCreate(), ElementTree.TreeBuilder(_Element), list[Any]()

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(path) == MAX_DEPTH:
            raise Fault(parser.CurrentLineNumber, f"elements are nested over {MAX_DEPTH} deep")
        path.append(builder.start(tag.rpartition(":")[2], attributes))
        path[-1].line, path[-1].text = parser.CurrentLineNumber, ""

    def refuse(*_: Any) -> None:
        problem = "XML entities and default attributes are not read, as they can expand without limit"
        raise Fault(parser.CurrentLineNumber, f"{problem}. Remove the DOCTYPE")

    parser.StartElementHandler, parser.CharacterDataHandler = start, builder.data
    parser.EndElementHandler = lambda _: builder.end(path.pop().tag)
    parser.EntityDeclHandler = parser.AttlistDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        problem = f"it is not well-formed XML at column {error.offset + 1}: {expat.ErrorString(error.code)}"
        raise Fault(error.lineno, problem) from None
    root: Any = builder.close()
    if root.tag != tag:
        raise Fault(root.line, f"the root element is {root.tag!r:.60}; expected {tag!r}")
    if len(graphs := root.findall("graph")) != 1:
        raise Fault((graphs or [root])[-1].line, f"the file holds {len(graphs)} graphs; expected one")
    return root, graphs[0]


def _required(item: Any, name: str) -> str:
    if (text := item.get(name)) is None:
        raise Fault(item.line, f"<{item.tag}> has no {name}")
    return text


def _typed(name: str, kind: str, text: str) -> Any:
    """An empty number is missing, and an unknown type is text. NetworkX refuses both."""
    convert = _TYPES.get(kind.lower())
    try:
        return text if convert is None else convert(text) if text.strip() else None
    except (ValueError, KeyError):
        raise Fault(None, f"{name!r:.60} is {text!r:.60}, but it is declared as {kind:.60}") from None


def _declare(reader: Any, items: list[Any], name_key: str, type_key: str) -> dict[str, tuple[str, str]]:
    """The name and type behind each id. NetworkX needs both stated, and is told to convert by `_typed`."""
    known: dict[str, tuple[str, str]] = {}
    for item in items:
        key = _required(item, "id")
        own = item.get(name_key, key), item.get(type_key, "string")
        if known.setdefault(key, own) != own:
            raise Fault(item.line, f"the {item.tag} {key!r:.60} is declared twice")
        reader.python_type[own] = functools.partial(_typed, *own)
        item.attrib = {"id": key, "for": item.get("for", "all"), name_key: own[0], type_key: own}
    return known


def _check_values(items: list[Any], known: dict[str, Any], link: str) -> None:
    """NetworkX would keep the last of several values."""
    names = set()
    for item in items:
        if (key := _required(item, link)) not in known:
            raise Fault(item.line, f"the key {key!r:.60} is not declared")
        if (name := known[key][0]) in names:
            raise Fault(item.line, f"{name!r:.60} has a second value; only one can be kept")
        names.add(name)


def _walk(records: Records, item: Any, fields_of: Callable, keys: dict[str, str], is_directed: bool) -> None:
    """Add `item` and all that is in it. `keys` names the attribute that gives a tag's direction."""
    if (word := item.get(keys.get(item.tag))) is not None:
        if word.lower() not in _DIRECTIONS:
            raise Fault(item.line, f"{keys[item.tag]} is {word!r:.60}; expected directed or undirected")
        is_directed = _DIRECTIONS[word.lower()]
    try:
        if item.tag == "node":
            records.nodes.append((item.line, _required(item, "id"), fields_of(item)))
        elif item.tag == "edge":
            ends = _required(item, "source"), _required(item, "target")
            records.edges.append((item.line, *ends, is_directed, fields_of(item)))
    except Fault as fault:
        raise Fault(fault.args[0] or item.line, fault.args[1]) from None
    for inner in item:
        if inner.tag in ("hyperedge", "locator") and item.tag == "graph":
            raise Fault(inner.line, f"a <{inner.tag}> cannot be read; list plain nodes and edges")
        if inner.tag in ("graph", "nodes", "edges", "node", "edge"):
            if item.tag in ("node", "edge"):
                records.notes.append("Nested graphs are merged into one, without their graph attributes.")
            _walk(records, inner, fields_of, keys, is_directed)


def graphml(text: str, records: Records) -> None:
    from networkx.readwrite.graphml import GraphMLReader

    (root, graph), reader = _tree(text, "graphml"), GraphMLReader()
    reader.NS_GRAPHML = ""
    known = _declare(reader, root.findall("key"), "attr.name", "attr.type")
    for level, shared in records.shared.items():
        group = _Element("graphml")
        group.extend([key for key in root.findall("key") if key.get("for") in (level, "all")])
        shared |= {known[key][0]: value for key, value in reader.find_graphml_keys(group)[1].items()}
    keys = reader.find_graphml_keys(root)[0]

    def fields_of(item: Any) -> dict[str, Any]:
        for drawing in [value for value in item.findall("data") if len(value)]:
            records.notes.append("Attributes that hold XML, such as drawing instructions, are left out.")
            drawing.tag = "drawing"
        _check_values(item.findall("data"), known, "key")
        own = {"id": item.get("id")} if item.tag == "edge" and "id" in item.attrib else {}
        return own | reader.decode_data_elements(keys, item)

    records.shared["graph"] |= fields_of(root) | fields_of(graph)
    _walk(records, graph, fields_of, {"graph": "edgedefault", "edge": "directed"}, False)


def gexf(text: str, records: Records) -> None:
    from networkx.readwrite.gexf import GEXFReader

    graph, reader, known, keys = _tree(text, "gexf")[1], GEXFReader(), {}, {}
    reader.NS_GEXF = ""
    for level in ("node", "edge"):
        group = _Element("attributes")
        for own in graph.findall("attributes"):
            group.extend(own.findall("attribute") if own.get("class", "node").lower() == level else [])
        known[level] = _declare(reader, list(group), "title", "type")
        keys[level], records.shared[level] = reader.find_gexf_attributes(group)

    def fields_of(item: Any) -> dict[str, Any]:
        records.notes += [f"{_LEFT_OUT[child.tag]} are left out." for child in item if child.tag in _LEFT_OUT]
        values, weights = _Element("attvalues"), dict[str, str]()
        for value in item.findall("attvalues/attvalue"):
            value.set("for", key := value.get("id") or _required(value, "for"))  # "id" in GEXF 1.0
            content = _required(value, "value")
            if (item.tag, key) != ("edge", "weight") or key in known["edge"]:
                values.append(value)
                continue
            if weights:
                records.notes.append("An edge with several weights over time has the last.")
            weights = {"weight": content}  # Gephi does not declare it
        _check_values(list(values), known[item.tag], "for")
        structure = ("id",) if item.tag == "node" else ("source", "target", "type")
        own = weights | {name: word for name, word in item.items() if name not in structure}
        if "weight" in own:
            own["weight"] = _typed("weight", "double", own["weight"])
            if item.tag == "edge":
                records.shared["edge"].setdefault("weight", 1.0)
        (holder := _Element(item.tag)).append(values)
        declared = reader.decode_attr_elements(keys[item.tag], holder)
        for name in sorted(own.keys() & declared):
            records.notes.append(f"The declared {item.tag} attribute {name!r} replaces the built-in one.")
        return own | declared

    records.shared["graph"] = {"name": graph.get("name")} if graph.get("name") else {}
    _walk(records, graph, fields_of, {"graph": "defaultedgetype", "edge": "type"}, False)
