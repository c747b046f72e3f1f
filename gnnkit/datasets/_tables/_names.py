"""What people call their columns."""

import re
import unicodedata
from collections.abc import Sequence

_ENDS = re.findall(
    r"(\w+)>(\w+)",
    """source>target source>destination source>dest source>dst src>dst src>dest src>tgt src>trg src>target
    from>to start>end origin>destination origin>dest orig>dest payer>payee
    sender>receiver sender>recipient head>tail subject>object parent>child citing>cited follower>followee""",
)
WEIGHTS = {"weight", "weights", "w", "edge_weight", "edge weight", "edgeweight"}
RELATIONS = r"(relation(ship)?|rel|predicate)(type|name|id)?|(e|edge|link|interaction)type"
LINKS = set(
    """label y class target link linked edge exists connected positive true ground truth match friend
    interaction clicked purchased""".split()
)
_FILLERS = {"id", "node", "n", "nid", "index", "idx", "name", "vertex", "user", "account"}
_IDS = {"id", "uid", "uuid", "guid", "key", "index", "idx"}
_NUMBERS = {"number", "no", "nr", "num", "code", "ref", "serial"}
_NODES = {"id", "node", "nodeid", "vertex", "vertexid", "userid"}
# Words that name another node of the same kind.
_ROLES = {word for pair in _ENDS for word in pair} | set(
    """friend buddy neighbor neighbour contact partner peer other related similar linked following followed
    manager boss supervisor mentor referrer referred inviter reply mentioned cites reference previous prev
    next left right first second orig caller callee payer payee winner loser home away""".split()
)
# Kinds of thing that have ids: people, other nodes, and events, which are mostly one row of a table.
PEOPLE = set(
    """user customer client member person visitor viewer player student teacher employee author actor artist
    reader patient doctor driver""".split()
)
_THINGS = PEOPLE | set(
    """account card device ip merchant store shop vendor supplier company brand item product sku asin isbn
    article movie film video song track album playlist book game app ad post page paper document doc recipe
    restaurant business hotel listing job skill course question tag topic category genre word term group team
    project repo venue city location gene protein drug disease compound molecule graph""".split()
)
_SHORT = {"uid": "user", "iid": "item", "cust": "customer", "prod": "product", "acct": "account"}
_EVENTS = set("order transaction txn purchase payment invoice session event review row edge record".split())
_GRAPHS = {"graph": "graph", "subgraph": "graph", "network": "graph", "gid": "graph", "graphid": "graph"}
_GRAPHS |= dict.fromkeys(("molecule", "mol", "molid", "compound", "smiles"), "molecule")
_GRAPHS |= {word: word for word in ("protein", "structure", "crystal", "mesh", "circuit", "tree", "scene")}


def fold(name: str) -> str:
    """A name as it is compared."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def named_ends(names: Sequence[str]) -> tuple[int, int] | None:
    """The source and destination columns, where their names say so."""
    stems = ["".join(word for word in words(name) if word not in _FILLERS) for name in names]
    stems = [re.sub(r"(?<=..)(node|n)?id$", "", stem) for stem in stems]
    return next(((stems.index(a), stems.index(b)) for a, b in _ENDS if a in stems and b in stems), None)


def numbered_ends(names: Sequence[str]) -> tuple[int, int] | None:
    """Two columns named like ``id_1`` and ``id_2``, or ``u`` and ``v``."""
    parts = [words(name) for name in names]
    for first, second in (("1", "2"), ("a", "b"), ("u", "v"), ("i", "j")):
        for position, part in enumerate(parts):
            if part[-1:] == [first] and part != ["1"] and (other := [*part[:-1], second]) in parts:
                return position, parts.index(other)
    return None


def names_nodes(name: str) -> bool:
    return "".join(words(name)) in _NODES


def is_id_name(name: str) -> bool:
    parts = words(name)
    return names_nodes(name) or is_unnamed(name) or (bool(parts) and (parts[-1] in _IDS or parts[0] == "id"))


def is_unnamed(name: str) -> bool:
    """Whether this is the row counter that pandas, R or a spreadsheet writes."""
    return fold(name) in ("", "#", "unnamed: 0")


def stem(name: str) -> list[str]:
    """The words that say what a column of ids names: "userIds" and "user_1" both give user."""
    bare = ((_SHORT.get(word) or re.sub(r"(id)?s?$", "", word, count=1), word) for word in words(name))
    found = [short if short in _THINGS | _EVENTS | _ROLES | _IDS else word for short, word in bare]
    plain = _IDS | _NUMBERS | {"ids", "node", "nid", "name", "vertex", "unnamed"}
    return [word for word in found if word not in plain and len(word) > 1 and not word.isdecimal()]


def thing(name: str, events: bool = True) -> str | None:
    """The kind of thing whose ids a column holds, if its name is a usual one."""
    found = [word for word in stem(name) if word not in _ROLES]
    return found[0] if len(found) == 1 and (found[0] in _THINGS or (events and found[0] in _EVENTS)) else None


def is_role(name: str) -> bool:
    return not _ROLES.isdisjoint(stem(name))


def graph_word(name: str) -> str | None:
    """The kind of whole graph whose ids a column holds, if it is named like graph_id or molecule."""
    found = [word for word in stem(name) if word != "indicator"]
    return _GRAPHS.get(found[0]) if len(found) == 1 else None


def is_about_an_end(name: str, about: str) -> bool:
    """Whether an edge column is named like a node column of one end, as source_label is like label."""
    rest, marks = words(name), _ROLES | {"node", "of", "1", "2", "a", "b", "u", "v", "x", "y"}
    for word in words(about):
        if word not in rest:
            return False
        rest.remove(word)
    return bool(rest) and marks.issuperset(rest)


def may_be_ids(name: str) -> bool:
    """Whether whole numbers under this name are ids, if they behave like them."""
    last = "".join(words(name)[-1:])
    is_one_thing = bool(thing(name, events=False)) and not last.endswith("s")  # "users" is a count
    return is_id_name(name) or is_one_thing or last in _NUMBERS or last.endswith("number")
