"""GEXF, the format of Gephi."""

from typing import Any

from ._records import Records
from ._source import Source, shown
from ._xml import Element, chosen, parse, required, store, typed

_DIRECTIONS = {"directed": True, "undirected": False, "mutual": False}
_STRUCTURE = {"node": ("id",), "edge": ("source", "target", "type")}
_LEFT_OUT = {
    **dict.fromkeys(
        ("size", "position", "color", "shape", "thickness"), "Drawing instructions are left out."
    ),
    **dict.fromkeys(("spells", "slices"), "The periods in which nodes and edges exist are left out."),
    "parents": "The parents of nodes are left out.",
}


def read(source: Source) -> Records:
    graph = parse(source, "gexf")[1]
    records = Records(source)
    declared: dict[tuple[str, str], tuple[str, str]] = {}
    for group in graph.all("attributes"):
        level = "node" if chosen(source, group, "class", {"node": True, "edge": False}, True) else "edge"
        for item in group.all("attribute"):
            identifier = required(source, item, "id")
            name, kind = item.attributes.get("title", identifier), item.attributes.get("type", "string")
            if declared.setdefault((level, identifier), (name, kind)) != (name, kind):
                raise source.error(item.line, f"the attribute {shown(identifier)} is declared twice")
            for default in item.all("default"):
                records.defaults[level][name] = typed(source, default.line, name, kind, default.text)

    def fields_of(element: Element) -> dict[str, Any]:
        level = element.tag
        fields: dict[str, Any] = {
            name: typed(source, element.line, name, "double", text) if name == "weight" else text
            for name, text in element.attributes.items()
            if name not in _STRUCTURE[level]
        }
        if "weight" in fields and level == "edge":
            records.defaults[level].setdefault("weight", 1.0)
        for child in element.children:
            if child.tag in _LEFT_OUT:
                source.assume(_LEFT_OUT[child.tag])
        values: dict[str, Any] = {}
        for item in (item for group in element.all("attvalues") for item in group.all("attvalue")):
            identifier = item.attributes.get("id") or required(source, item, "for")  # "id" in GEXF 1.0
            if (level, identifier) not in declared:
                raise source.error(item.line, f"the {level} attribute {shown(identifier)} is not declared")
            name, kind = declared[level, identifier]
            value = typed(source, item.line, name, kind, required(source, item, "value"))
            if name in fields:
                source.assume(f"The declared {level} attribute {name!r} replaces the built-in one.")
            store(source, item.line, values, name, value)
        return fields | values

    def walk(parent: Element) -> None:
        for node in (node for group in parent.all("nodes") for node in group.all("node")):
            records.add_node(node.line, required(source, node, "id"), fields_of(node))
            if any(node.all("nodes")):
                source.assume("Nested nodes are merged into one graph.")
            walk(node)
        for edge in (edge for group in parent.all("edges") for edge in group.all("edge")):
            start, end = required(source, edge, "source"), required(source, edge, "target")
            one_way = chosen(source, edge, "type", _DIRECTIONS, is_directed)
            records.add_edge(edge.line, start, end, one_way, fields_of(edge))

    is_directed = chosen(source, graph, "defaultedgetype", _DIRECTIONS, False)
    if graph.attributes.get("name"):
        records.globals["name"] = graph.attributes["name"]
    walk(graph)
    return records
