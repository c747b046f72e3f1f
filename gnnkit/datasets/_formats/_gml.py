"""GML, the Graph Modelling Language."""

import html
import re
from typing import Any, NamedTuple

from ._records import Records
from ._source import MAX_DEPTH, Source, shown

_TOKEN = re.compile(r'\n|#[^\n]*|"[^"]*"?|[\[\]]|[^\s\[\]"]+')
_KEY = re.compile(r"[^\W\d][\w.-]*")
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_ENTITY = re.compile(r"&#?\w{1,32};")
# NetworkX writes a list as a repeated key, and puts this before a list of one.
_LIST_START = "_networkx_list_start"


class _Item(NamedTuple):
    key: str
    value: Any  # the token as it is written, or a list of items
    line: int


def _parse(source: Source) -> list[_Item]:
    path, key, line = [_Item("", [], 0)], None, 1
    for match in _TOKEN.finditer(source.text()):
        token = match[0]
        if token[0] in "\n#":
            pass
        elif key is None and token == "]" and len(path) > 1:
            path.pop()
        elif key is None:
            if not _KEY.fullmatch(token):
                raise source.error(line, f"found {shown(token)}; expected a key such as node or id")
            key = _Item(token, None, line)
        elif token == "]":
            raise source.error(key.line, f"{shown(key.key)} has no value")
        elif token[0] == '"' and token.count('"') == 1:
            raise source.error(line, "a quotation mark is never closed")
        else:
            item, key = key._replace(value=[] if token == "[" else token), None
            path[-1].value.append(item)
            if token == "[":
                path.append(item)
            if len(path) > MAX_DEPTH:
                raise source.error(line, f"lists are nested over {MAX_DEPTH} deep")
        line += token.count("\n")
    if key or len(path) > 1:
        unfinished = key or path[-1]
        raise source.error(unfinished.line, f"the file ends inside {shown(unfinished.key)}")
    return path[0].value


def _text(token: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), token[1:-1]) if token[0] == '"' else token


def _value(value: Any) -> Any:
    if isinstance(value, list):
        return _fields(value)
    try:
        return int(value) if _INTEGER.fullmatch(value) else float(value.replace("_", "?"))
    except ValueError:
        return _text(value)


def _fields(items: list[_Item], without: tuple[str, ...] = ()) -> dict[str, Any]:
    found: dict[str, list[Any]] = {}
    for item in items:
        if item.key not in without:
            found.setdefault(item.key, []).append(_value(item.value))
    return {key: v[0] if len(v) == 1 else v[v[0] == _LIST_START :] for key, v in found.items()}


def _words(parent: _Item, key: str) -> list[str]:
    return [_text(item.value) for item in parent.value if item.key == key and isinstance(item.value, str)]


def _only(source: Source, parent: _Item, key: str) -> str:
    if len(words := _words(parent, key)) != 1:
        raise source.error(parent.line, f"the {parent.key} has {len(words)} values of {key}; expected one")
    return words[0]


def _lists(source: Source, items: list[_Item], key: str) -> list[_Item]:
    found = [item for item in items if item.key == key]
    for item in found:
        if not isinstance(item.value, list):
            raise source.error(item.line, f"{key} is followed by {shown(item.value)}; expected [")
    return found


def read(source: Source) -> Records:
    if len(graphs := _lists(source, _parse(source), "graph")) != 1:
        line = graphs[1].line if graphs else None
        raise source.error(line, f"the file holds {len(graphs)} graphs; expected one")
    graph, records = graphs[0], Records(source)
    direction = _only(source, graph, "directed") if _words(graph, "directed") else "0"
    if direction not in ("0", "1"):
        raise source.error(graph.line, f"directed is {shown(direction)}; expected 0 or 1")

    nodes = _lists(source, graph.value, "node")
    labels = [words[0] for node in nodes if len(words := _words(node, "label")) == 1]
    if is_labelled := len(set(labels)) == len(nodes):
        records.labels = labels
        source.assume("Every node has a label of its own, so the labels are the node ids.")
    else:
        source.assume("Labels are missing or repeated, so each node's id is its node id.")
    for node in nodes:
        name = _only(source, node, "id")
        fields = _fields(node.value, ("id", "label") if is_labelled else ("id",))
        records.add_node(node.line, name, {"id": name, **fields} if is_labelled else fields)
    for edge in _lists(source, graph.value, "edge"):
        start, end = _only(source, edge, "source"), _only(source, edge, "target")
        records.add_edge(edge.line, start, end, direction == "1", _fields(edge.value, ("source", "target")))
    records.globals = _fields(graph.value, ("node", "edge", "directed", "multigraph"))
    return records
