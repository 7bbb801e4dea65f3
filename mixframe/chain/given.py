"""Draws from a chain around given cells, wherever those fall in its order.

A row's free cells are a function of uniform numbers, its `shares`. So this samples shares, weighted by the likelihood
that they give the given cells. The proposals with the highest weight over one more uniform number are kept, which is
rejection sampling once there have been enough. If the given cells are too unlikely for that, what was kept is
resampled by its weight, and then moved by Metropolis steps.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mixframe.chain.chain import Chain
from mixframe.chain.inputs import Known
from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.common.workers import parallel_map, seeded_map
from mixframe.rules.rule import Limits
from mixframe.type_inference.ties import row_keys

TRIES, LEAST_TRIES = 64, 200_000  # the proposals allowed for each draw, and for a few draws together
PILOT = 1000  # proposals before their weights are believed, since fewer may all miss a rare cause of the given cells
ROUND_CELLS = 2**21  # of the proposals that are in memory at once
STAGES = (60, 60, 120, 160)  # of Metropolis moves, each of which costs as much as a proposal
SETTLED = 0.1  # a stage that raises the mean log-likelihood by less, noise aside, is the last
NOTHING = 1e-300  # the weight of a cell that cannot be
RETRIES, RETRY_ROWS = 256, 2048  # the most draws at a time for a row that broke a rule, and for all such rows
SHORTEST = 0.05  # of the moves' steps, where 1 is a fresh draw
REMEDY = "Give other values, or fit with find_rules=False."


@dataclass(frozen=True, eq=False)
class _Prefix:
    """A chain's `columns` up to the last given one. Cells are (d, n), and their shares are (columns, 2, n)."""

    chain: Chain
    columns: Labels
    holes: bool

    def walk(self, given: Array, shares: Array) -> tuple[Array, Array]:
        """The cells with their free ones drawn, and the log-likelihood of the given ones."""
        cells = given.copy()

        def work(part: slice) -> Array:
            known, is_given = self.chain.known(cells[:, part]), ~np.isnan(given[:, part])
            pairs = zip(self.columns.tolist(), shares[..., part], strict=True)
            return np.asarray(sum(np.log(self._step(j, known, is_given, each).clip(NOTHING)) for j, each in pairs))

        return cells, np.concatenate(parallel_map(work, self.chain.chunks(cells.shape[1])))

    def _step(self, j: int, known: Known, is_given: Mask, shares: Array) -> Array:
        """Draws a column's free cells within what the given ones allow, and returns each row's weight."""
        chain, own = self.chain, known.cells[j]
        weights: Array = np.ones(known.n)
        usual, narrowed = chain.limits(j, known.cells, self.holes), None
        if not is_given[j].all():
            narrowed = chain.limits(j, known.cells, self.holes, is_given)
            np.copyto(own, chain.drawn_column(j, known, shares, narrowed), where=~is_given[j])
        if not (link := chain.links[j]):
            return weights
        is_narrowed = narrowed is not None and not np.array_equal(usual or Limits.none(known.n), narrowed)
        if not (is_narrowed or is_given[j].any()):
            return weights
        if is_narrowed:
            weights = link.mass(known, narrowed)
        if is_given[j].any():
            weights = np.where(is_given[j], link.likelihoods(known, np.nan_to_num(own)), weights)
            if usual:
                weights[is_given[j] & ((own < usual.low) | (own > usual.high))] = 0
        return np.asarray(weights / link.mass(known, usual).clip(NOTHING))

    def kept(self, given: Array, wanted: Labels, rng: Rng) -> tuple[Array, Mask]:
        """The shares of so many draws for each distinct given row, in turn; and which are from too few proposals."""
        count, enough = len(wanted), wanted + 3 * np.sqrt(wanted) + 4
        most = wanted * max(TRIES, LEAST_TRIES // wanted.sum())
        shares, groups, (scores, keys) = np.empty((len(self.columns), 2, 0)), np.empty(0, np.intp), np.empty((2, 0))
        tried, needed, (totals, tops) = np.zeros(count, np.intp), enough, np.full((2, count), -np.inf)
        while (sizes := (np.maximum(needed, PILOT).clip(max=most) - tried).clip(0)).any():
            rounds = np.ceil(sizes.sum() * len(given) / ROUND_CELLS)
            new = np.repeat(np.arange(count), sizes := np.ceil(sizes / rounds).astype(np.intp))
            proposed = rng.random((len(self.columns), 2, len(new)))
            fresh = self.walk(given[:, new], proposed)[1]
            np.logaddexp.at(totals, new, fresh)
            np.maximum.at(tops, new, fresh)
            shares, groups, scores = np.dstack([shares, proposed]), np.r_[groups, new], np.r_[scores, fresh]
            keys = np.r_[keys, fresh + rng.exponential(size=len(new))]
            best = _highest(keys, groups, wanted)
            shares, groups, scores, keys = shares[..., best], groups[best], scores[best], keys[best]
            tried, accepted = tried + sizes, np.where(tops > np.log(NOTHING), np.exp(totals - tops), 0.1)
            needed = np.where(accepted < enough, 1.2 * tried * enough / accepted, tried)
        # A proposal that outweighs its group's lowest key stands for more than one draw.
        weights = np.maximum(scores, keys[np.cumsum(wanted) - 1][groups])
        is_short = (accepted < enough)[groups]
        return shares[..., np.where(is_short, _resampled(weights, wanted, rng), np.arange(len(groups)))], is_short

    def moved(self, given: Array, shares: Array, rng: Rng) -> Array:
        """After Metropolis moves, which go on while the given cells still grow likelier."""
        is_free, n = np.isnan(given[self.columns]), given.shape[1]
        scores = self.walk(given, shares)[1]
        for moves in STAGES:
            before = scores.mean()
            for _ in range(moves):
                fresh = self.walk(given, proposed := _stepped(shares, is_free, rng))[1]
                is_taken = scores - fresh < rng.exponential(size=n)
                shares, scores = np.where(is_taken, proposed, shares), np.where(is_taken, fresh, scores)
            if scores.mean() - before < SETTLED + 3 / np.sqrt(n):
                break
        return shares

    def around(self, given: Array, groups: Labels, rng: Rng) -> Array:
        """The cells of rows in rising `groups`, each of which has the same given cells."""
        is_free, shares = np.isnan(given[self.columns]), rng.random((len(self.columns), 2, len(groups)))
        # Only a given cell that follows a free one can weigh on it.
        if len(rows := np.flatnonzero((np.logical_or.accumulate(is_free) & ~is_free).any(axis=0))):
            _, firsts, wanted = np.unique(groups[rows], return_index=True, return_counts=True)
            kept, is_short = self.kept(given[:, rows[firsts]], wanted, rng)
            if is_short.any():
                kept[..., is_short] = self.moved(given[:, rows[is_short]], kept[..., is_short], rng)
            shares[..., rows] = kept
        return self.walk(given, shares)[0][:, np.lexsort((rng.random(len(groups)), groups))]


def _stepped(shares: Array, is_free: Mask, rng: Rng) -> Array:
    """Crank-Nicolson steps of many lengths, which keep shares uniform. A row moves one free column, or at times all."""
    lots, n = rng.random(is_free.shape) * is_free, is_free.shape[1]
    columns, rows = np.nonzero(is_free & ((lots == lots.max(axis=0)) | (rng.random(n) < 1 / 3)))
    steps = SHORTEST ** np.maximum(rng.uniform(-0.3, 1, (n, 1)), 0)[rows]
    normal = special.ndtri(shares[columns, :, rows].clip(1e-15))
    normal = np.sqrt(1 - steps**2) * normal + steps * rng.standard_normal(normal.shape)
    stepped = shares.copy()
    stepped[columns, :, rows] = special.ndtr(normal.clip(-8, 8))
    return stepped


def _highest(keys: Array, groups: Labels, wanted: Labels) -> Labels:
    """The places of so many of each group's keys, group by group and from the highest."""
    order = np.lexsort((-keys, groups))
    rising = groups[order]
    return order[np.arange(len(order)) - np.searchsorted(rising, rising) < wanted[rising]]


def _resampled(log_weights: Array, sizes: Labels, rng: Rng) -> Labels:
    """For each place, one from the same stretch, by its weight."""
    starts = np.cumsum(sizes) - sizes
    sums = np.r_[0, np.cumsum(np.exp(log_weights - np.maximum.reduceat(log_weights, starts).repeat(sizes)))]
    low, high = starts.repeat(sizes), (starts + sizes).repeat(sizes)
    return np.asarray((np.searchsorted(sums, rng.uniform(sums[low], sums[high])) - 1).clip(low, high - 1))


def _attempt(chain: Chain, given: Array, rng: Rng, holes: bool) -> tuple[Array, Mask]:
    """The cells around some given ones, by column, and which rows keep the rules."""
    cells, is_given = given.copy(), ~np.isnan(given)
    stop = np.flatnonzero(is_given[chain.order].any(axis=1)).max(initial=-1) + 1
    prefix, groups = _Prefix(chain, chain.order[:stop], holes), np.unique(row_keys(cells.T), return_inverse=True)[1]
    order = np.argsort(groups, kind="stable")  # so that equal rows are in one chunk, and share their proposals

    def work(part: slice, rng: Rng) -> None:
        rows = order[part]
        cells[:, rows] = prefix.around(cells[:, rows], groups[rows], rng)

    seeded_map(work, chain.chunks(cells.shape[1]) if stop else [], rng)
    return chain.continued(cells, stop, rng, holes, is_given)


def draw_given(chain: Chain, given: Array, rng: Rng, holes: bool = True) -> Array:
    """The rows, (n, d), with each missing cell drawn so as to keep the rules."""
    cells, rows = chain.extended(given), np.arange(len(given))
    for rule in chain.rules:
        if (is_wrong := rule.broken(cells) & ~np.isnan(cells[list(rule.places)]).any(axis=0)).any():
            raise ValueError(f"Given row {is_wrong.argmax()} breaks a rule of the table: {rule}. {REMEDY}")
    tries = rows
    while len(rows):
        drawn, is_kept = _attempt(chain, cells[:, tries], rng, holes)
        if tries is not rows and not is_kept.any():
            faults = chain.faults(drawn, ~np.isnan(cells[:, tries]))[:-1, tries == rows[0]].sum(axis=1)
            cause = f": {chain.rules[faults.argmax()]}" if faults.any() else ""
            raise ValueError(f"No draw around given row {rows[0]} keeps the rules of the table{cause}. {REMEDY}")
        cells[:, tries[is_kept]] = drawn[:, is_kept]
        rows = np.setdiff1d(rows, tries[is_kept])
        tries = rows.repeat(np.clip(RETRY_ROWS // max(len(rows), 1), 1, RETRIES))
    return cells[: chain.d].T
