"""Draws from a chain around given cells, wherever those fall in its order.

The columns up to the last given one are proposed from the chain, and weighted by how likely they make the given cells.
The proposals with the highest weight over a uniform number are kept, which is rejection sampling once there have been
enough. If a row's given cells are too unlikely for that, Metropolis-Hastings moves mend what was kept.
"""

from dataclasses import dataclass

import numpy as np

from mixframe.chain.chain import Chain
from mixframe.chain.inputs import Known
from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.common.workers import seeded_map
from mixframe.type_inference.ties import row_keys

TRIES, LEAST_TRIES = 100, 200_000  # proposals for each row that is wanted, and for a few rows together
ROUND_CELLS = 2**22  # of the proposals that are in memory at once
MOVES = 32  # each of which costs about two proposals


@dataclass(frozen=True, eq=False)
class _Prefix:
    """A chain's first `columns`. Cells are by column, (d, n)."""

    chain: Chain
    columns: Labels
    holes: bool

    def walk(self, cells: Array, redrawn: Mask, scored: Mask, rng: Rng) -> Array:
        """Draws some cells in place, and returns the log-probability of some others, given all before them."""

        def work(part: slice, rng: Rng) -> Array:
            known = Known(cells[:, part], self.chain.codings)
            scores = np.zeros(known.n)
            for j in self.columns.tolist():
                model, own = self.chain.models[j], known.cells[j]
                if redrawn[j, part].any():
                    np.copyto(own, model.draw(known, rng.random((2, known.n)), self.holes), where=redrawn[j, part])
                if scored[j, part].any():
                    chances = model.probabilities(known, own)
                    if model.may_be_missing and not self.holes:
                        chances /= (1 - model.probabilities(known, np.nan * own)).clip(1e-300)
                    scores += np.log(chances.clip(1e-300)) * scored[j, part]
            return scores

        return np.concatenate(seeded_map(work, self.chain.chunks(cells.shape[1]), rng))

    def kept(self, given: Array, wanted: Labels, rng: Rng) -> tuple[Array, Mask]:
        """So many draws for each distinct given row, in order, and which of them are not yet from their target."""
        count, is_free = len(wanted), np.isnan(given)
        enough, most = wanted + 3 * np.sqrt(wanted) + 4, wanted * max(TRIES, LEAST_TRIES // wanted.sum())
        cells, groups, scores, keys = given[:, :0], np.empty(0, np.intp), np.empty(0), np.empty(0)
        tried, (totals, tops) = np.zeros(count, np.intp), np.full((2, count), -np.inf)
        sizes = np.ceil(enough).astype(np.intp)
        while sizes.any():
            sizes = -(-sizes // -(-sizes.sum() * len(given) // ROUND_CELLS))
            new = np.repeat(np.arange(count), sizes)
            fresh = self.walk(proposed := given.take(new, axis=1), is_free[:, new], ~is_free[:, new], rng)
            np.logaddexp.at(totals, new, fresh)
            np.maximum.at(tops, new, fresh)
            groups, scores, keys = (
                np.r_[groups, new],
                np.r_[scores, fresh],
                np.r_[keys, fresh + rng.exponential(size=len(new))],
            )
            order = np.lexsort((-keys, groups))
            best = order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < wanted[groups[order]]]
            cells, groups, scores, keys = np.hstack([cells, proposed])[:, best], groups[best], scores[best], keys[best]
            tried, accepted = tried + sizes, np.exp(totals - tops)
            sizes = np.ceil(1.2 * tried * (enough / accepted - 1)).clip(0, (most - tried).clip(0)).astype(np.intp)
        # A proposal that outweighs the lowest key stands for more than one row.
        ends, is_short = np.cumsum(wanted), (accepted < enough)[groups]
        thresholds = keys[ends - 1][groups]
        sums = np.r_[0, np.cumsum(np.exp(np.maximum(scores, thresholds) - np.maximum(tops[groups], thresholds)))]
        picks = np.searchsorted(sums, rng.uniform(sums[(ends - wanted)[groups]], sums[ends[groups]]), "right") - 1
        picks = picks.clip((ends - wanted)[groups], ends[groups] - 1)
        return cells[:, np.where(is_short, picks, np.arange(len(groups)))], is_short

    def moved(self, cells: Array, is_free: Mask, rng: Rng) -> Array:
        """Each move redraws one free column, or that and all the later ones, from the chain."""
        free = self.columns[is_free[self.columns].any(axis=1)]
        for move in range(MOVES):
            if move % (2 * len(free)) == 0:
                turns = rng.permutation(len(free))
            first = int(turns[move // 2 % len(free)])
            redrawn = is_free & np.isin(np.arange(len(cells)), free[first : None if move % 2 else first + 1])[:, None]
            later = self.columns[np.argmax(self.columns == free[first]) + 1 :]
            scored = ~redrawn & np.isin(np.arange(len(cells)), later)[:, None]
            before = self.walk(cells, np.zeros_like(redrawn), scored, rng)
            after = self.walk(proposed := cells.copy(), redrawn, scored, rng)
            cells = np.where(before - after < rng.exponential(size=len(after)), proposed, cells)
        return cells

    def around(self, given: Array, rng: Rng) -> Array:
        is_free = np.isnan(given)
        if not (np.logical_or.accumulate(is_free[self.columns]) & ~is_free[self.columns]).any():
            self.walk(
                cells := given.copy(), is_free, np.zeros_like(is_free), rng
            )  # no free cell comes before a given one
            return cells
        _, firsts, groups, wanted = np.unique(row_keys(given.T), True, True, True)
        drawn, is_short = self.kept(given[:, firsts], wanted, rng)
        rows = np.lexsort((rng.random(len(groups)), groups))
        if is_short.any():
            drawn[:, is_short] = self.moved(drawn[:, is_short], is_free[:, rows[is_short]], rng)
        return drawn[:, np.argsort(rows)]


def draw_given(chain: Chain, given: Array, rng: Rng, holes: bool = True) -> Array:
    """The rows, (n, d), with each missing cell drawn. A given cell counts as the nearest that its column can have."""
    is_given = ~np.isnan(given.T)
    cells = np.where(
        is_given, [model.nearest(own) for model, own in zip(chain.models, np.nan_to_num(given.T), strict=True)], np.nan
    )
    stop = np.flatnonzero(is_given[chain.order].any(axis=1)).max(initial=-1) + 1
    prefix = _Prefix(chain, chain.order[:stop], holes)

    def work(part: slice, rng: Rng) -> None:
        cells[:, part] = prefix.around(cells[:, part], rng)

    seeded_map(work, chain.chunks(len(given)), rng)
    return np.where(is_given.T, given, chain.continued(cells, stop, rng, holes))
