"""A distribution of whole rows: the product of each column's, given the columns before it."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from mixframe.chain.calendar import Hidden, hidden_cells
from mixframe.chain.inputs import Coding, Known
from mixframe.chain.link import Link
from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.common.workers import parallel_map, seeded_map
from mixframe.rules.chance import excerpt
from mixframe.rules.formula import Formula, scale_of
from mixframe.rules.lookup import Lookup
from mixframe.rules.rule import Limits, Rule, Unknown, plain_values
from mixframe.schema.calendar import has_calendar
from mixframe.schema.schema import Schema
from mixframe.transforms.encoding import LOG_UNSEEN

ROUNDS = 50  # of draws, each of which should be enough
DEPTH = 3  # the most computed columns through which a given cell limits a free one


def _marked(unknown: Unknown, j: int, is_unknown: bool) -> Unknown:
    cells = unknown.cells.copy()
    cells[j] = is_unknown
    return unknown._replace(cells=cells)


@dataclass(frozen=True, eq=False)
class Chain:
    """A `Distribution`, in which a missing cell is an outcome like any other.

    schema: the table's columns, and then the `hidden` ones. order: those columns, as they are drawn.
    codings, links: of each, as an input and given the earlier ones. A hidden one that is only an input has no link.
    ranges: within which the `rules` keep each column, (columns, 2).
    acceptance: the share of the links' draws that keep all the rules. The others are rejected.
    """

    schema: Schema
    order: Labels
    codings: tuple[Coding, ...]
    links: tuple[Link | None, ...]
    hidden: tuple[Hidden, ...]
    rules: tuple[Rule, ...]
    ranges: Array
    acceptance: float = 1.0

    @property
    def d(self) -> int:
        return len(self.schema) - len(self.hidden)

    def chunks(self, n: int) -> list[slice]:
        """Long enough to repay their calls, and short enough for the cache."""
        count = -(-n // int(np.clip(2**21 // len(self.schema), 2000, 12_000)))
        return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]

    def known(self, cells: Array) -> Known:
        return Known(self.schema, cells, self.codings)

    def extended(self, X: Array) -> Array:
        """The cells of some rows, by column, with the hidden ones."""
        return hidden_cells(self.schema, self.hidden, X.T)

    @functools.cached_property
    def _limiting(self) -> dict[int, list[Rule]]:
        """For each column, the rules that have it, but for one that computes it exactly."""
        found: dict[int, list[Rule]] = {}
        for rule in self.rules:
            for j in rule.places:
                link = self.links[j]
                is_source = link and link.source and link.source.text == rule.text
                if not is_source or (isinstance(rule, Formula) and j in rule.rounded):
                    found.setdefault(j, []).append(rule)
        return found

    def limits(self, j: int, cells: Array, holes: bool = True, is_given: Mask | None = None) -> Limits | None:
        """On column j, from the earlier cells and any later ones that are given. Only a rule overrides `holes`."""
        if holes and j not in self._limiting and is_given is None:
            return None
        is_later = (np.argsort(self.order) > np.argmax(self.order == j))[:, None]
        unknown = Unknown(is_later if is_given is None else is_later & ~is_given, self.ranges)
        limits = self._by_rules(j, cells, unknown)
        if is_given is not None:
            limits &= self._within_reach(j, cells, is_given) & self._by_computed(j, cells, unknown, is_given)
        # A range that the column cannot leave anyway costs time, and changes nothing.
        low, high = self.ranges[j]
        is_idle = (limits.low <= low) & (limits.high >= high)
        limits = Limits(np.where(is_idle, -np.inf, limits.low), np.where(is_idle, np.inf, limits.high), limits.may_miss)
        return limits if holes else limits._replace(may_miss=limits.low == np.inf)

    def _by_rules(self, j: int, cells: Array, unknown: Unknown) -> Limits:
        limits = Limits.none(cells.shape[1])
        for rule in self._limiting.get(j, ()):
            limits &= rule.limits(j, cells, unknown)
        return limits

    @functools.cached_property
    def _computing(self) -> dict[int, list[tuple[int, Formula]]]:
        """For each column, those that an equality computes from it, with that equality."""
        found: dict[int, list[tuple[int, Formula]]] = {}
        texts = {rule.text for rule in self.rules}
        for link in self.links:
            if link and isinstance(link.source, Formula) and link.source.text in texts:
                for j in set(link.source.places) - {link.j}:
                    found.setdefault(j, []).append((link.j, link.source))
        return found

    def _by_computed(self, j: int, cells: Array, unknown: Unknown, is_given: Mask, depth: int = DEPTH) -> Limits:
        """The range in which column j leads, through cells that are computed from it, to the given ones."""
        limits = Limits.none(cells.shape[1])
        if not depth:
            return limits
        unknown = _marked(unknown, j, True)
        for i, source in self._computing.get(j, ()):
            if is_given[i].all():
                continue
            wanted = self._by_computed(i, cells, unknown, is_given, depth - 1)
            for rule in self._limiting.get(i, ()):
                if isinstance(rule, Formula) and rule.relation == "==" and is_given[list(rule.places)].any():
                    wanted &= rule.limits(i, cells, unknown)
            if not (is_bounded := np.isfinite(wanted.low) & np.isfinite(wanted.high)).any():
                continue
            trial, ends = excerpt(cells, source.places), []
            for end in (wanted.low, wanted.high):
                trial[i] = np.where(is_bounded, end, np.nan)
                ends.append(source.limits(j, trial, _marked(unknown, i, False)))
            first, last = ends
            limits &= Limits(np.minimum(first.low, last.low), np.maximum(first.high, last.high), limits.may_miss)
        return limits

    def _within_reach(self, j: int, cells: Array, is_given: Mask) -> Limits:
        """The range of a date from which the given ones that are drawn as offsets after it can be reached."""
        limits, column = Limits.none(cells.shape[1]), self.schema.columns[j]
        if not has_calendar(column):
            return limits
        for link in self.links:
            if link and link.offsets and link.source and link.source.places == (link.j, j) and link.is_gap:
                reach, later = self._within_reach(link.j, cells, is_given), link.model.column
                low, high = np.where(is_given[link.j], cells[link.j], [reach.low, reach.high])
                (shortest, longest), half = link.offsets.extent, later.step / 2
                ratio = scale_of(later) / scale_of(column)
                limits &= Limits((low - longest - half) * ratio, (high - shortest + half) * ratio, limits.may_miss)
        return limits

    def drawn_column(self, j: int, known: Known, shares: Array, limits: Limits | None) -> Array:
        link = self.links[j]
        return link.draw(known, shares, limits) if link else self.hidden[j - self.d](self.schema, known.cells)

    def faults(self, cells: Array, is_given: Mask | None = None) -> Mask:
        """For each rule, the rows that break it; and last, those with an impossible computed or hidden cell.

        A key that a lookup does not list breaks it, if that lists nearly all, unless the key is given.
        """
        is_free = np.ones((len(cells), 1), bool) if is_given is None else ~is_given
        faults = np.zeros((len(self.rules) + 1, cells.shape[1]), bool)
        for own, rule in zip(faults, self.rules, strict=False):
            own[:] = rule.broken(cells)
            if isinstance(rule, Lookup) and rule.is_closed:
                own |= rule.unlisted(cells) & is_free[[key.place for key in rule.keys]].any(axis=0)
        for j, (link, column) in enumerate(zip(self.links, self.schema, strict=True)):
            if link and link.source:
                values = plain_values(column, cells[j])
                is_wrong = (values < self.ranges[j, 0]) | (values > self.ranges[j, 1])
                is_wrong |= bool(column.levels) and ~np.isin(values, column.cells) & ~np.isnan(values)
                faults[-1] |= is_wrong & is_free[j]
            if link and j >= self.d:
                implied = self.hidden[j - self.d](self.schema, cells)
                faults[-1] |= (implied != cells[j]) & ~(np.isnan(implied) & np.isnan(cells[j]))
        return faults

    def logpdf(self, X: Array) -> Array:
        def work(part: slice) -> Array:
            known = self.known(cells := self.extended(X[part]))
            scores = sum(link.logpdf(known, cells[link.j], self.limits(link.j, cells)) for link in self.links if link)
            return np.asarray(scores + LOG_UNSEEN * self.faults(cells).any(axis=0) - math.log(self.acceptance))

        return np.concatenate([np.empty(0), *parallel_map(work, self.chunks(len(X)))])

    def draw(self, n: int, rng: Rng, holes: bool = True) -> Array:
        parts: list[Array] = [np.empty((self.d, 0))]
        for _ in range(ROUNDS):
            if (wanted := n - sum(part.shape[1] for part in parts)) <= 0:
                X = parts[1] if len(parts) == 2 else np.hstack(parts)
                return X[:, :n].T
            if self.acceptance < 1 or len(parts) > 1:  # some will be rejected
                wanted = min(int((wanted + 4 * wanted**0.5 + 8) / self.acceptance), n + 2**16)
            cells, is_kept = self.continued(np.empty((len(self.schema), wanted)), 0, rng, holes)
            parts.append(cells[: self.d] if is_kept.all() else cells[: self.d, is_kept])
        raise ValueError("Hardly any draw keeps the rules. Fit again with fewer of them, or with find_rules=False.")

    def continued(
        self, cells: Array, start: int, rng: Rng, holes: bool = True, is_given: Mask | None = None
    ) -> tuple[Array, Mask]:
        """Cells that are drawn in place from a position in the order on, and which rows keep the rules."""

        def work(part: slice, rng: Rng) -> Mask:
            known = self.known(cells[:, part])
            for j in self.order[start:].tolist():
                limits = self.limits(j, known.cells, holes)
                known.cells[j] = self.drawn_column(j, known, rng.random((2, known.n)), limits)
            faults = self.faults(known.cells, None if is_given is None else is_given[:, part])
            return np.asarray(~faults.any(axis=0))

        return cells, np.concatenate([np.empty(0, bool), *seeded_map(work, self.chunks(cells.shape[1]), rng)])
