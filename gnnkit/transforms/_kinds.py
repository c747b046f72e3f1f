"""Find what tells a link from a random pair without a look at the graph's other links.

That is the kinds of its ends, where users and items are numbered as one set, and the order of its ends,
where links are stored once with the lower number first. Negatives must follow both, or give themselves away.

A pattern is believed if it describes the links in fewer bits, by `_EVIDENCE`, than it takes to state. The
chance of that in a random graph is at most ``2 ** -_EVIDENCE``, however many patterns are tried.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy

from ._rebuild import ascending, is_in, sorted_set

_EVIDENCE, _LEAST_LINKS = 8, 12
_RARE = 0.02  # a pattern's exceptions, or its excess over chance, are worth no AUC to speak of below this
_LEAST_GAIN = 0.1  # in bits a link, for kinds that only the links show
_MOSTLY, _NEARLY_ALL = 0.65, 0.95  # shares of the links, for kinds that the numbering or the direction shows
_CHUNK, _SAMPLED = 1 << 16, 3  # kinds are sought in a chunk of edges, or in so many for each node
_SMOOTHINGS, _VOTES = 8, 8
_HOPEFUL = 0.55  # of the gain that is needed; a guess with less is not worth refining
Read = Callable[[numpy.ndarray], numpy.ndarray]


class Pattern(NamedTuple):
    """`kinds` has the ascending nodes of each of two kinds, or is empty. A node with no link is of neither.

    ``links[a, b, c]`` counts the links whose lower node is of kind a and whose higher is of kind b. c is 1
    if the higher comes first.
    """

    kinds: tuple[numpy.ndarray, ...]
    links: numpy.ndarray

    def sides(self, pairs: numpy.ndarray) -> numpy.ndarray:
        return is_in(pairs, self.kinds[1]).astype(numpy.int64) if self.kinds else numpy.zeros_like(pairs)

    def shares(self) -> numpy.ndarray:
        """Of the links with 0, 1 and 2 ends of the second kind."""
        shares = numpy.bincount([0, 1, 1, 2], self.links.sum(2).ravel())
        shares[shares < _RARE * shares.sum()] = 0
        return shares / shares.sum()

    def ends(self, block: int) -> tuple[numpy.ndarray, numpy.ndarray]:
        """The nodes at either end of a pair that has `block` ends of the second kind."""
        return self.kinds[block // 2], self.kinds[(block + 1) // 2]

    def turned(self, pairs: numpy.ndarray, rng: numpy.random.Generator) -> numpy.ndarray:
        """The pairs, with the higher node first as often as it is in the links of the same kinds."""
        links = self.links
        links = numpy.where(links.any(2, keepdims=True), links, links.transpose(1, 0, 2)[..., ::-1])
        falling = links[..., 1] / links.sum(2).clip(1)
        pairs = ascending(pairs)
        chances = falling[tuple(self.sides(pairs))]
        is_certain = not (chances % 1).any()
        return numpy.where(chances > (0 if is_certain else rng.random(len(chances))), pairs[::-1], pairs)

    def of(self, pairs: numpy.ndarray) -> "Pattern":
        """The pattern of other `pairs` of the same two kinds. A new node is not of its partner's kind."""
        pairs = _without_loops(pairs)
        first, second = (is_in(pairs, nodes) for nodes in self.kinds)
        is_new = ~(first | second)
        firsts = sorted_set(numpy.concatenate([self.kinds[0], pairs[is_new & second[::-1]]]))
        seconds = sorted_set(numpy.concatenate([self.kinds[1], pairs[is_new & first[::-1]]]))
        wider = Pattern((firsts, seconds[~is_in(seconds, firsts)]), self.links)
        pairs = pairs.compress(~is_new.all(0), axis=1)
        return Pattern(wider.kinds, _tally(pairs, wider.sides(pairs))) if pairs.size else wider


def _without_loops(pairs: numpy.ndarray) -> numpy.ndarray:
    return pairs.compress(pairs[0] != pairs[1], axis=1)


def _tally(pairs: numpy.ndarray, sides: numpy.ndarray) -> numpy.ndarray:
    cells = numpy.where(pairs[0] > pairs[1], 4 * sides[1] + 2 * sides[0] + 1, 4 * sides[0] + 2 * sides[1])
    return numpy.bincount(cells, minlength=8).reshape(2, 2, 2)


def _gain(found: numpy.ndarray, expected: numpy.ndarray) -> float:
    """The bits saved by knowing that some outcomes are as common as was `found`, and not as `expected`."""
    is_seen = found > 0
    return float(found[is_seen] @ numpy.log2(found[is_seen] / found.sum() / expected[is_seen]))


def slope(pairs: numpy.ndarray) -> int:
    """1 if every link leads to a higher number, as when each is stored once; -1 if to a lower; or else 0."""
    rising, falling = found.links[0, 0] if (found := order_in(pairs)) else (1, 1)
    return 0 if rising and falling else 1 if rising else -1


def order_in(pairs: numpy.ndarray) -> Pattern | None:
    """The pattern of one kind of node, if one order of the ends is clearly the more common."""
    links = numpy.zeros((2, 2, 2), dtype=numpy.int64)
    links[0, 0] = (pairs[0] < pairs[1]).sum(), (pairs[0] > pairs[1]).sum()
    is_clear = _gain(links[0, 0], numpy.full(2, 0.5)) >= _LEAST_LINKS
    return Pattern((), links) if is_clear and numpy.ptp(links[0, 0]) >= 4 * _RARE * links.sum() else None


def pattern_in(pairs: numpy.ndarray, size: int) -> Pattern | None:
    """`find_pattern` for edges in memory, at a cost that does not grow with the nodes that have none."""
    if size <= 2 * pairs.size:
        return find_pattern(lambda positions: pairs.take(positions, 1), pairs.shape[1], size)
    nodes, numbers = numpy.unique(pairs.ravel(), return_inverse=True)
    found = pattern_in(numbers.reshape(pairs.shape), len(nodes))
    return found and Pattern(tuple(nodes[kind] for kind in found.kinds), found.links)


def find_pattern(read: Read, count: int, size: int) -> Pattern | None:
    """The pattern of `count` edges among `size` nodes, if they have one. Self-loops are not links.

    `read` gives the edges at some ascending positions, as ``[2, positions]``.
    """
    if count < _LEAST_LINKS:
        return None
    most = max(_CHUNK, _SAMPLED * size)

    def chunks() -> Iterator[numpy.ndarray]:
        for start in range(0, count, most):
            yield _without_loops(read(numpy.arange(start, min(start + most, count))))

    def some(wanted: int) -> numpy.ndarray:  # an even stride could meet one direction only
        steps = numpy.arange(wanted) + numpy.random.default_rng(wanted).random(wanted)
        return _without_loops(read((steps * (count / wanted)).astype(numpy.int64).clip(max=count - 1)))

    is_whole = count <= most
    links = _Links(next(chunks()) if is_whole else some(most), size)
    if links.count < _LEAST_LINKS:
        return order_in(links.edges)
    signs, is_clear = _two_kinds(links)
    if not (is_clear or is_whole):  # the sample's other links were not fitted, so they can bear it out
        others = links.lacking(some(min(count, 1 << 14)))
        joint = _tally(others, signs[others] < 0).sum(2)
        is_clear = _crossing_gain(joint + joint.T, _LEAST_GAIN / 4) >= 2 * _LEAST_LINKS
    if not is_clear:
        return order_in(links.edges)
    is_by_number = signs.all() and (numpy.diff(signs) <= 0).all()
    for _ in range(0 if is_whole or is_by_number else 3):
        signs = _by_all(signs, chunks())
    tally, is_linked = numpy.zeros((2, 2, 2), dtype=numpy.int64), numpy.zeros(size, dtype=bool)
    for pairs in [links.edges] if is_whole else chunks():
        tally += _tally(pairs, signs[pairs] < 0)
        is_linked[pairs] = True
    kinds = numpy.flatnonzero(is_linked & (signs >= 0)), numpy.flatnonzero(is_linked & (signs < 0))
    is_star, joint = min(map(len, kinds)) < 2, tally.sum(2)
    return order_in(links.edges) if is_star or not _crossing_gain(joint + joint.T) else Pattern(kinds, tally)


class _Links:
    """Some distinct `edges`, and their `ends` without direction. A link may be repeated, or stored both ways.

    A guess at the kinds is `signs`: 1 or -1 for each node, or 0 if it has no link to tell by.
    """

    def __init__(self, pairs: numpy.ndarray, size: int) -> None:
        from scipy.sparse import csr_array

        self.size = size
        keys = sorted_set(2 * self._numbers(pairs) + (pairs[0] > pairs[1]))
        ends = numpy.stack(numpy.divmod(keys >> 1, size))
        is_new = numpy.diff(keys >> 1, prepend=-1) != 0
        self.edges = numpy.where((keys & 1).astype(bool), ends[::-1], ends)
        self.ends, self.numbers = ends.compress(is_new, axis=1), keys.compress(is_new) >> 1
        self.lower, self.higher = (numpy.bincount(nodes, minlength=size) for nodes in self.ends)
        self.degree = (self.lower + self.higher).astype("float32")
        self.count, self.linked = len(self.numbers), int(numpy.count_nonzero(self.degree))
        index = "int32" if self.count + size < 2**31 else "int64"
        rows = self.ends[1].astype(index), numpy.append(0, self.lower.cumsum()).astype(index)
        upper = csr_array((numpy.ones(self.count, "float32"), *rows), (size, size))
        self.matrix = upper + upper.T

    def _numbers(self, pairs: numpy.ndarray) -> numpy.ndarray:
        return numpy.minimum(*pairs, dtype=numpy.int64) * self.size + numpy.maximum(*pairs)

    def lacking(self, pairs: numpy.ndarray) -> numpy.ndarray:
        """Those of `pairs` that are not among these links, once each."""
        numbers = sorted_set(self._numbers(pairs))
        return numpy.stack(numpy.divmod(numbers[~is_in(numbers, self.numbers)], self.size))

    def gain(self, signs: numpy.ndarray) -> float:
        return _crossing_gain(_joint(signs, self.matrix @ signs, self.degree))

    def voted(self, signs: numpy.ndarray) -> numpy.ndarray:
        # At first the degrees count for more, or two users with no other link would stay of two kinds.
        for trust in [0.6] * 4 + [1] * _VOTES:
            signs, before = _likeliest(signs, self.matrix @ signs, self.degree, trust), signs
            if trust == 1 and (signs == before).all():
                break
        return signs


def _signs(values: numpy.ndarray) -> numpy.ndarray:
    return numpy.sign(values).astype("float32")


def _two_kinds(links: _Links) -> tuple[numpy.ndarray, bool]:
    """The best of three guesses, by numbering, direction and cycles; and whether it is to be believed."""
    count, guesses = links.count, []
    # A tree always has two colours, so there only a rule with hardly an exception counts.
    least = _MOSTLY if count > links.linked else _NEARLY_ALL

    passing = (links.lower - links.higher).cumsum()  # the links from a number, or below it, to one above
    if len(cuts := numpy.flatnonzero(passing >= least * count)):
        below = (links.lower + links.higher).cumsum()[cuts] / (2 * count)
        cut = cuts[(passing[cuts] / (below * (1 - below))).argmax()]  # the most, against what chance gives
        signs = _signs(cut + 0.5 - numpy.arange(links.size))
        if (gain := links.gain(signs)) >= _LEAST_LINKS + _EVIDENCE * (passing[cut] < _NEARLY_ALL * count):
            if passing[cut] > (1 - _RARE) * count:
                return signs, True
            guesses.append((gain, signs))

    signs = _signs(numpy.subtract(*(numpy.bincount(ends, minlength=links.size) for ends in links.edges)))
    forward = numpy.mean(numpy.subtract(*signs[links.edges]) == 2)
    gain = _gain(count * numpy.array([forward, 1 - forward]), numpy.array([0.25, 0.75]))
    if forward >= least and gain - links.linked >= _EVIDENCE:
        if forward == 1:
            return signs, True
        signs = links.voted(signs)
        guesses.append((links.gain(signs) - links.linked / 2, signs))

    signs, cost = _by_cycles(links)
    if (gain := links.gain(signs) - cost) >= _EVIDENCE:
        guesses.append((gain, signs))
    return max(guesses, key=lambda guess: guess[0], default=(0, signs))[1], bool(guesses)


def _by_cycles(links: _Links) -> tuple[numpy.ndarray, int]:
    """Kinds that alternate along a spanning forest, corrected where other links disagree; and their bits."""
    values, cost = _alternating(links)
    if links.count - cost < _EVIDENCE or numpy.array_equal(links.matrix @ values, -values * links.degree):
        return values, cost
    # A link within a kind swaps the kinds of all that lies below it in the forest. Power iteration toward
    # the most negative eigenvalue undoes that. Where degrees tell the kinds apart, they give it a start.
    scale = 1 / links.degree.clip(1)
    hint = _signs(links.degree - links.degree.dot(links.degree) / (2 * links.count)) * abs(values)
    values = values + numpy.copysign(1, hint.dot(values), dtype="float32") * hint
    for _ in range(_SMOOTHINGS):
        values = values / 4 - (links.matrix @ values) * scale
    signs = _signs(values)
    is_promising = _crossing_gain(_joint(signs, links.matrix @ signs, links.degree), 0) > _HOPEFUL * cost
    return links.voted(signs) if is_promising else signs, cost


def _alternating(links: _Links) -> tuple[numpy.ndarray, int]:
    """1 and -1 by turns along a spanning forest, with 1 at each tree's lowest node; and the forest's size."""
    from scipy.sparse import csgraph, csr_array

    def parents(roots: numpy.ndarray) -> numpy.ndarray:  # of a search from one more node, above the roots
        ptr = numpy.append(matrix.indptr, matrix.nnz + len(roots)).astype(matrix.indptr.dtype)
        ends = numpy.append(matrix.indices, roots.astype(matrix.indices.dtype))
        return csgraph.breadth_first_order(
            csr_array((numpy.ones(len(ends)), ends, ptr), (size + 1,) * 2), size
        )[1]

    matrix, size = links.matrix, links.size
    above = parents(links.ends[0, :1])
    if len(rest := numpy.flatnonzero((above[:size] < 0) & (links.degree > 0))):
        labels = csgraph.connected_components(matrix[rest][:, rest], connection="strong")[1]
        above = numpy.maximum(above, parents(rest[numpy.unique(labels, return_index=True)[1]]))
    trees, signs = int((above == size).sum()), numpy.where(above < 0, 1, -1).astype("int8")
    above[above < 0] = size
    while (above != size).any():  # each step doubles the length of the path that a sign stands for
        signs, above = signs * signs.take(above), above.take(above)
    return -signs[:size] * _signs(links.degree), links.linked - trees


def _joint(signs: numpy.ndarray, sums: numpy.ndarray, degree: numpy.ndarray) -> numpy.ndarray:
    """``[2, 2]``: the neighbours of each kind that the nodes of each kind have. `sums` add up their signs."""
    totals = [[(each * own).sum(dtype=float) for each in (degree, sums)] for own in (signs > 0, signs < 0)]
    return (numpy.array(totals) @ [[0.5, 0.5], [0.5, -0.5]]).clip(0)


def _crossing_gain(joint: numpy.ndarray, least: float = _LEAST_GAIN) -> float:
    """The bits that one end's kind tells of the other's, if they tend to differ, by `least` a link."""
    if joint[0, 1] * joint[1, 0] <= joint[0, 0] * joint[1, 1]:
        return 0
    gain = _gain(joint.ravel() / 2, numpy.outer(joint.sum(1), joint.sum(0)).ravel() / float(joint.sum()) ** 2)
    return gain if gain >= least * joint.sum() / 2 else 0


def _likeliest(
    signs: numpy.ndarray, sums: numpy.ndarray, degree: numpy.ndarray, trust: float = 1
) -> numpy.ndarray:
    """Each node's kind, given its degree and its neighbours' kinds.

    That is no majority: if items never join items, one item among a node's neighbours makes it a user.
    """
    joint = _joint(signs, sums, degree) + 1e-3
    odds = trust * numpy.subtract(*numpy.log(joint / joint.sum(1, keepdims=True)))
    bins = numpy.frexp(degree**2)[1]
    prior = numpy.subtract(*(numpy.log1p(numpy.bincount(bins, own)) for own in (signs > 0, signs < 0)))
    evidence = prior[bins] + degree * (odds[0] + odds[1]) / 2 + sums * (odds[0] - odds[1]) / 2
    return numpy.where((evidence != 0) & (degree > 0), _signs(evidence), signs)


def _by_all(signs: numpy.ndarray, chunks: Iterator[numpy.ndarray]) -> numpy.ndarray:
    """`_likeliest` by all the edges, and not a sample of them."""
    counts = numpy.zeros(3 * len(signs), dtype=numpy.int64)
    kinds = signs.astype("int8") + 1
    for pairs in chunks:
        counts += numpy.bincount((3 * pairs + kinds.take(pairs[::-1])).ravel(), minlength=len(counts))
    second, _, first = counts.reshape(-1, 3).T
    return _likeliest(signs, first - second, (first + second).astype("float32"))
