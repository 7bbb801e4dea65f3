"""Finds the columns that one or two others determine. Sorted by a key, neighbouring rows must agree on them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels, Mask
from mixframe.rules.chance import CONTRAST, WRONG, allowed, is_beyond_chance
from mixframe.rules.lookup import Groups, Key, Lookup, band_edges, joined, learn_lookup
from mixframe.rules.rule import is_quantity
from mixframe.rules.search.inquiry import Inquiry
from mixframe.schema.calendar import PERIODS, varying_parts
from mixframe.type_inference.numbers import FEW

FEW_VALUES = 32  # a number with no more can be a key, or name the bands of another
CODE_ROWS = 20  # for each value of a whole number that is a code, though its values lie far apart
COLLISIONS = 0.2  # two keys mean something only if this share of their pairs would coincide by chance
EDGE_ROWS = 10  # on each side of a band's edge, which must crowd up to it
PAIRS = 1500  # of neighbouring rows, on which two keys are screened
NEARBY = 200  # how many columns from a key its partner and their target may stand
TRIES = 10  # the most candidates with two keys, for each column


class _Screen(NamedTuple):
    """Columns and the parts of dates, as `keys`, with their columns' `places`.

    codes: of their values, (n, keys), and -1 where missing. counts: of their distinct values.
    differ: the share of the pairs of rows that agree on one key, and not on another.
    """

    keys: list[Key]
    places: Labels
    codes: Labels
    counts: Labels
    can_look_up: Mask
    differ: Array


def find_lookups(inquiry: Inquiry) -> None:
    """The parts of dates go first, then bands, and then the coarsest keys, so that a chain is reported link by link."""
    screen = _screen(inquiry)
    bands, singles, doubles = _candidates(inquiry, screen)
    known = _Dependencies(inquiry, screen.keys)

    def look_up(places: list[int], c: int) -> None:
        if c not in known.closure(places) and _consider(inquiry, screen, places, c):
            known.add(places, c)
            if len(places) == 1 and screen.counts[places[0]] == screen.counts[c]:  # two names for one thing
                known.add([c], places[0])

    for a, c in singles:
        if screen.keys[a].part:
            look_up([a], c)
    for a, c in bands:
        is_taken = isinstance(inquiry.plan.sources.get(c), Lookup)  # in a time series, any trend has the same bands
        if not is_taken and c not in known.closure([a]) and _consider_band(inquiry, a, c):
            known.add([a], c)
    for a, c in singles:
        if not screen.keys[a].part:
            look_up([a], c)
    doubles.sort(
        key=lambda x: (screen.counts[x[0]] * screen.counts[x[1]], x[2] in inquiry.plan.sources, -screen.counts[x[2]])
    )
    for a, b, c in doubles[: TRIES * inquiry.d]:
        if not {a, b} <= known.closure([c]):
            look_up(sorted([a, b]), c)


def _candidates(inquiry: Inquiry, screen: _Screen) -> tuple[list[tuple[int, ...]], ...]:
    """Bands, lookups of one key and those of two, each as its keys and then its target. It fills `screen.differ`."""
    bands, singles, doubles = (list[tuple[int, ...]]() for _ in range(3))
    d, columns, counts = inquiry.d, inquiry.schema.columns, screen.counts
    varied = _share_that_differ(*_neighbours(screen.codes))
    labels = np.flatnonzero((counts[:d] > 1) & (counts[:d] <= FEW_VALUES))
    label_codes = screen.codes[:, labels].copy()
    for a in np.flatnonzero(counts > 1).tolist():
        own = screen.codes[:, a]
        order = np.argsort(own, kind="stable")[np.count_nonzero(own < 0) :]
        if a < d and is_quantity(columns[a]) and counts[a] > FEW:
            pairs, changes = map(_count, _neighbours(label_codes[order]))
            is_banded = (changes <= 2 * WRONG * pairs + counts[labels]) & (2 * counts[labels] < counts[a]) & (pairs > 0)
            bands += [(a, c) for c in labels[is_banded].tolist()]
        if screen.can_look_up[a]:
            tied = np.flatnonzero(np.diff(own[order]) == 0)
            both, differ = _compared(screen.codes[order[tied]], screen.codes[order[tied + 1]])
            screen.differ[a] = _share_that_differ(both, differ)
            is_single = _may_hold(_count(differ), _count(both), varied, len(counts))
            singles += [(a, c) for c in np.flatnonzero(is_single[:d]).tolist() if c != a]
            doubles += _doubles(screen, a, both[:PAIRS], differ[:PAIRS], d)
    singles.sort(key=lambda x: (counts[x[0]], columns[screen.keys[x[0]].place].is_number, x[0], -counts[x[1]]))
    return bands, singles, [each for each in doubles if _are_both_needed(screen, *each)]


class _Dependencies:
    """Which keys are known to determine which. A date determines its parts, and an equality each of its columns."""

    def __init__(self, inquiry: Inquiry, keys: list[Key]) -> None:
        self.pairs = [({key.place}, a) for a, key in enumerate(keys) if key.part]
        for rule in inquiry.rules:
            determined = rule.places if rule.kind == "equality" else rule.targets
            self.pairs += [({*rule.places} - {j}, j) for j in determined]

    def add(self, keys: list[int], target: int) -> None:
        self.pairs.append(({*keys}, target))

    def closure(self, keys: list[int]) -> set[int]:
        found = {*keys}
        while more := {target for needed, target in self.pairs if needed <= found} - found:
            found |= more
        return found


def _screen(inquiry: Inquiry) -> _Screen:
    schema, few = inquiry.schema, inquiry.few
    keys = [Key(j) for j in range(inquiry.d)]
    keys += [Key(j, part) for j, column in enumerate(schema) for part in varying_parts(column, few[j], (*PERIODS,))]
    codes, counts, can = np.full((len(keys), few.shape[1]), -1, np.int16), [], []
    for own, key in zip(codes, keys, strict=True):
        column, values = schema.columns[key.place], key(schema, few)
        found, own[~np.isnan(values)] = np.unique(values[~np.isnan(values)], return_inverse=True)
        rows = np.count_nonzero(own >= 0) * inquiry.n / len(own)
        is_code = len(found) <= FEW_VALUES or column.type in ("category", "date")
        if not is_code and column.step:
            is_code = bool(np.median(np.diff(found)) <= 2 * column.step) or rows >= CODE_ROWS * len(found)
        counts.append(len(found))
        can.append(is_code and 2 <= len(found) <= rows / 2)
    places, differ = np.array([key.place for key in keys]), np.ones((len(keys), len(keys)))
    return _Screen(keys, places, np.ascontiguousarray(codes.T), np.array(counts), np.array(can), differ)


def _compared(first: Labels, second: Labels) -> tuple[Mask, Mask]:
    """For each pair of rows: the columns that both have, and those in which they differ."""
    both = (first | second) >= 0
    return both, both & (first != second)


def _neighbours(codes: Labels) -> tuple[Mask, Mask]:
    return _compared(codes[1:], codes[:-1])


def _count(pairs: Mask) -> Array:
    return np.asarray(pairs.sum(axis=0, dtype=np.int16), float)


def _share_that_differ(both: Mask, differ: Mask) -> Array:
    pairs = _count(both)
    return np.where(pairs > 0, _count(differ) / pairs.clip(1), 1)


def _may_hold(wrong: Array, pairs: Array, chance: Array, keys: int) -> Mask:
    """A wrong row spoils two pairs, and a few rows' share of them is uncertain. More keys take more evidence."""
    is_unlikely = CONTRAST / 4 * wrong + 2 * math.log(keys) <= chance * pairs
    return np.asarray((wrong <= 3 * WRONG * pairs + 2) & is_unlikely)


def _doubles(screen: _Screen, a: int, both: Mask, differ: Mask, d: int) -> Iterator[tuple[int, int, int]]:
    """With each coarser key, among the pairs that agree on key a."""
    is_near = abs(screen.places - screen.places[a]) <= NEARBY
    others = np.flatnonzero(is_near & screen.can_look_up & (screen.counts <= screen.counts[a]))
    near = slice(max(screen.places[a] - NEARBY, 0), min(screen.places[a] + NEARBY + 1, d))
    agree = (both[:, others] & ~differ[:, others]).T.astype(np.float32)
    wrong = agree @ differ[:, near].astype(np.float32)
    pairs = agree.sum(axis=1, keepdims=True) if both.all() else agree @ both[:, near].astype(np.float32)
    for k, i in np.argwhere(_may_hold(wrong, pairs, screen.differ[a, near], len(screen.keys))).tolist():
        b, c = int(others[k]), near.start + i
        if b != a and c not in screen.places[[a, b]]:
            yield a, b, c


def _are_both_needed(screen: _Screen, a: int, b: int, c: int) -> bool:
    return bool(min(screen.differ[a, c], screen.differ[b, c], screen.differ[a, b], screen.differ[b, a]) > 3 * WRONG)


def _consider(inquiry: Inquiry, screen: _Screen, places: list[int], c: int) -> bool:
    """Accepts it, unless it fails or is no news. Returns whether it holds."""
    keys, tries = tuple(screen.keys[a] for a in places), float(len(screen.keys)) ** (len(places) + 1)
    if any(key.place == c for key in keys):
        return False
    codes = np.where(screen.codes[:, places] < 0, np.nan, screen.codes[:, places])
    first = Groups.of(codes @ len(codes) ** np.arange(len(places)), inquiry.few[c])
    is_sparse = 2 * first.repeats * inquiry.n < first.sizes.sum() * inquiry.few.shape[1]
    if first.exceptions > 2 * WRONG * first.repeats + 1 or is_sparse:
        return False
    values, target = [key(inquiry.schema, inquiry.cells) for key in keys], inquiry.values(c)
    if not _is_determined(values, target, tries) or (len(keys) == 2 and not _would_collide(*values)):
        return False
    if len(keys) == 1 and keys[0].part and _is_of_another_clock(inquiry.values(keys[0].place), values[0], target):
        return False
    # Rows that share a finer key, such as one person's, are one piece of evidence.
    is_finer = (screen.differ[:, [*places, c]] <= 3 * WRONG).all(axis=1) & (screen.counts > screen.counts[places].max())
    is_finer[c] &= len(keys) == 1  # a distance may well name its route
    if len(finer := np.flatnonzero(is_finer)):
        key = screen.keys[finer[screen.counts[finer].argmin()]]
        rows = np.unique(key(inquiry.schema, inquiry.cells), return_index=True)[1]
        if not _is_determined([each[rows] for each in values], target[rows], tries, False):
            return False
    if (rule := learn_lookup(inquiry.schema, inquiry.cells, keys, c)) and not inquiry.is_implied(rule):
        inquiry.accept(rule)
    return rule is not None


def _is_determined(keys: list[Array], target: Array, tries: float, must_repeat: bool = True) -> bool:
    """Far better than by no key, or by one of two. Most rows must repeat a key, or that is only an identifier."""
    groups, target = Groups.of(own := joined(keys), target), np.where(np.isnan(own), np.nan, target)
    if groups.exceptions > allowed(groups.repeats) or (must_repeat and 2 * groups.repeats < groups.sizes.sum()):
        return False
    simpler = [Groups.of(each, target) for each in (keys if len(keys) > 1 else [np.zeros(len(target))])]
    chance = min(each.exceptions / max(each.repeats, 1) for each in simpler)
    return is_beyond_chance(groups.exceptions, groups.repeats, chance, tries)


def _is_of_another_clock(dates: Array, parts: Array, target: Array) -> bool:
    """Whether a part's exceptions are no errors, since all the rows of their dates agree on them."""
    whole, part = Groups.of(dates, target), Groups.of(parts, target)
    return 2 * whole.repeats >= whole.sizes.sum() and part.exceptions >= CONTRAST * (whole.exceptions + 1)


def _would_collide(first: Array, second: Array) -> bool:
    """Otherwise the two only name the rows' subjects, as an age and an income do."""
    pairs = np.unique((own := joined([first, second]))[~np.isnan(own)])
    shares = [np.unique(each, return_counts=True)[1] / len(pairs) for each in (pairs.real, pairs.imag)]
    return bool(len(pairs) * (shares[0] @ shares[0]) * (shares[1] @ shares[1]) >= COLLISIONS)


def _consider_band(inquiry: Inquiry, a: int, c: int) -> bool:
    """Accepts it, unless it fails or is no news. Returns whether it holds."""
    values, labels = inquiry.values(a), inquiry.values(c)
    if (edges := band_edges(values, labels)) is None:
        return False
    rule = learn_lookup(inquiry.schema, inquiry.cells, (Key(a, edges=edges),), c)
    if not (rule and inquiry.holds(rule, float(inquiry.d) ** 2 * inquiry.n) and _is_sharp(rule, inquiry.cells)):
        return False
    if not inquiry.is_implied(rule):
        inquiry.accept(rule)
    return True


def _is_sharp(rule: Lookup, cells: Array) -> bool:
    """Groups that are merely apart leave a gap at an edge, or else they overlap there."""
    (applies, broken), key = rule.verdicts(cells), rule.keys[0]
    order = np.argsort(cells[key.place, applies])
    rising, broken = cells[key.place, applies][order], broken[applies][order]
    distinct, reach = np.unique(rising), max(EDGE_ROWS, int(WRONG * len(rising)))
    at = np.searchsorted(distinct, key.edges)
    if len(distinct) <= 2 * len(at) + 2 or at.min() < 1 or at.max() >= len(distinct):
        return False
    low, high = (at - EDGE_ROWS).clip(0), (at + EDGE_ROWS - 1).clip(max=len(distinct) - 1)
    is_crowded = (distinct[at] - distinct[at - 1]) * (high - low) <= 5 * (distinct[high] - distinct[low])
    near = sum(broken[max(i - reach, 0) : i + reach].sum() for i in np.searchsorted(rising, key.edges))
    return bool(is_crowded.mean() >= 0.5 and near <= max(1, broken.sum() / 2))
