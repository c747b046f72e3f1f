"""GML, the Graph Modelling Language. NetworkX parses it, with stand-ins for what it would misread."""

import html
import re
from typing import Any

from ._edges import MAX_DEPTH, Fault, Records

_TOKEN = re.compile(r'\n|#.*|([^\W\d][\w.-]*)(?![^\s\[\]"])(?:\s*#.*)*\s*(\[|"[^"]*"|[^\s\[\]"]+)?|[^\s\]]+')
# NetworkX refuses keys with other characters, and makes a graph of the four that are named here.
_PLAIN_KEY = re.compile(r"(?!(node|edge|directed|multigraph)$)[A-WYZa-z]\w*", re.ASCII)
# It takes the ids 007 and 7 for one, igraph's 1e-05 for two values, and "[]" for a list.
_PLAIN_VALUE = re.compile(r'\[|0|-?[1-9][0-9]{0,99}|"[^&\n(\[]*"')


def _key(key: str) -> str:
    """A stand-in is X and the key in hexadecimal. X alone holds the line on which a list starts."""
    return key if _PLAIN_KEY.fullmatch(key) else f"X{key.encode().hex()}"


def _parse(text: str) -> dict[str, Any]:
    import networkx

    line = 1

    def respelled(match: re.Match[str]) -> str:
        nonlocal line
        (key, value), start, ends = match.groups(), line, match[0].count("\n")
        line += ends
        if match[0][0] in "\n#":
            return "\n" * ends
        if not key:
            raise Fault(start, f"found {match[0]!r:.60}; expected a key such as node or id")
        if not value:
            raise Fault(start, f"{key!r:.60} has no value, or a quotation mark is never closed")
        value = value if _PLAIN_VALUE.fullmatch(value) else f'"&{value.encode().hex()}"'
        return f"{_key(key)} {f'[ X {start}' if value == '[' else value} " + "\n" * ends

    try:
        return networkx.parse_gml(_TOKEN.sub(respelled, text).split("\n")).graph
    except networkx.NetworkXError as error:
        problem, _, place = str(error).partition(" at (")
        raise Fault(place and min(int(place.split(",")[0]), line), problem) from None
    except AttributeError:
        raise Fault(None, "graph is not followed by [") from None
    except RecursionError:
        raise Fault(None, f"lists are nested over {MAX_DEPTH} deep") from None


def _text(value: Any) -> str:
    if not (text := str(value)).startswith("&"):
        return text
    if (token := bytes.fromhex(text[1:]).decode())[0] != '"':
        return token
    return re.sub(r"&#?\w{1,32};", lambda entity: html.unescape(entity[0]), token[1:-1])


def _value(value: Any, depth: int = 1) -> Any:
    if isinstance(value, dict):
        if depth >= MAX_DEPTH:
            raise Fault(value["X"], f"lists are nested over {MAX_DEPTH} deep")
        names = {key: bytes.fromhex(key[1:]).decode() if key[0] == "X" else key for key in value}
        return {name: _value(value[key], depth + 1) for key, name in names.items() if name}
    if isinstance(value, list):
        return [_value(item, depth) for item in value]
    if not isinstance(value, str) or value[:1] != "&":
        return value
    try:
        token = bytes.fromhex(value[1:]).decode().replace("_", "?")
        return int(token) if re.fullmatch("[+-]?[0-9]{1,100}", token) else float(token)
    except ValueError:
        return _text(value)


def _take(parent: dict[str, Any], key: str) -> list[Any]:
    return found if isinstance(found := parent.pop(_key(key), []), list) else [found]


def _word(parent: dict[str, Any], key: str) -> str:
    if len(words := [word for word in _take(parent, key) if not isinstance(word, dict)]) != 1:
        raise Fault(parent["X"], f"the list has {len(words)} values of {key}; expected one")
    return _text(words[0])


def read(text: str, records: Records) -> None:
    graph = _parse(text)
    direction = _word(graph, "directed") if _key("directed") in graph else "0"
    if direction not in ("0", "1"):
        raise Fault(graph["X"], f"directed is {direction!r:.60}; expected 0 or 1")
    nodes, edges, _ = (_take(graph, key) for key in ("node", "edge", "multigraph"))
    if odd := [item for item in nodes + edges if not isinstance(item, dict)]:
        raise Fault(graph["X"], f"a node or an edge of the graph is {_text(odd[0])!r:.60}; expected [")
    labels = [_text(node["label"]) for node in nodes if isinstance(node.get("label"), str | int)]
    if is_labelled := len(set(labels)) == len(nodes):
        records.labels = labels
        records.notes.append("Every node has a label of its own, so the labels are the node ids.")
    else:
        records.notes.append("Labels are missing or repeated, so each node's id is its node id.")
    for node in nodes:
        name, fields = _word(node, "id"), _value(node, 2)
        if is_labelled:
            fields = {"id": name} | {key: value for key, value in fields.items() if key != "label"}
        records.nodes.append((node["X"], name, fields))
    for edge in edges:
        start, end = _word(edge, "source"), _word(edge, "target")
        records.edges.append((edge["X"], start, end, direction == "1", _value(edge, 2)))
    records.shared["graph"] = _value(graph)
