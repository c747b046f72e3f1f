"""GraphML."""

from typing import Any

from ._records import Records
from ._source import Source, shown
from ._xml import Element, chosen, parse, required, store, typed

_DEFAULTS = {"directed": True, "undirected": False}
_FLAGS = {"true": True, "false": False, "1": True, "0": False}


def read(source: Source) -> Records:
    root, top = parse(source, "graphml")
    records = Records(source)
    keys: dict[str, tuple[str, str]] = {}
    defaults: dict[str, dict[str, Any]] = {**records.defaults, "graph": records.globals}
    for key in root.all("key"):
        identifier, scope = required(source, key, "id"), key.attributes.get("for", "all")
        name, kind = key.attributes.get("attr.name", identifier), key.attributes.get("attr.type", "string")
        if keys.setdefault(identifier, (name, kind)) != (name, kind):
            raise source.error(key.line, f"the key {shown(identifier)} is declared twice")
        for default in key.all("default"):
            for level in defaults.keys() & (defaults if scope == "all" else {scope}):
                defaults[level][name] = typed(source, default.line, name, kind, default.text)

    def fields_of(element: Element) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for item in element.all("data"):
            if (identifier := required(source, item, "key")) not in keys:
                raise source.error(item.line, f"the key {shown(identifier)} is not declared")
            name, kind = keys[identifier]
            if item.children:
                source.assume("Attributes that hold XML, such as drawing instructions, are left out.")
            else:
                store(source, item.line, fields, name, typed(source, item.line, name, kind, item.text))
        return fields

    def walk(graph: Element, is_directed: bool) -> None:
        is_directed = chosen(source, graph, "edgedefault", _DEFAULTS, is_directed)
        for item in graph.children:
            if item.tag == "node":
                records.add_node(item.line, required(source, item, "id"), fields_of(item))
            elif item.tag == "edge":
                start, end = required(source, item, "source"), required(source, item, "target")
                own = {"id": item.attributes["id"]} if "id" in item.attributes else {}
                one_way = chosen(source, item, "directed", _FLAGS, is_directed)
                records.add_edge(item.line, start, end, one_way, own | fields_of(item))
            elif item.tag in ("hyperedge", "locator"):
                raise source.error(item.line, f"a <{item.tag}> cannot be read; list plain nodes and edges")
            for inner in item.all("graph"):
                source.assume("Nested graphs are merged into one, without their graph attributes.")
                walk(inner, is_directed)

    records.globals.update(fields_of(root) | fields_of(top))
    walk(top, False)
    return records
