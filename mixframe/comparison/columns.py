"""What differs in single columns: whether they are there, their missing cells, their levels and their values."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.linalg import block_diag

from mixframe.common.types import Array
from mixframe.comparison.alignment import Aligned, Variable
from mixframe.comparison.chance import Chance
from mixframe.comparison.finding import (
    Finding,
    effect_size,
    figure,
    listed,
    means_text,
    numbers_text,
    share_size,
    shares_text,
)

CUTS = np.linspace(0, 1, 11)  # the first table's quantiles, beyond which the shares of rows are compared
CLEARER = 2  # a mean or a spread is easier to read than such a share, which must be this many times its size to be said
FLAG = np.array([1.0, 0.0])


def unshared_columns(tables: Aligned, chance: Chance) -> Iterator[Finding]:
    for names, has, which in zip(tables.unshared, (True, False), ("first", "second"), strict=True):
        if names:
            yield Finding("column", tuple(names), has, not has, 1.0, f"{listed(names)}: only in the {which} table")


def missing_shares(tables: Aligned, chance: Chance) -> Iterator[Finding]:
    """Columns that are missing in the very same rows make one finding."""
    together = defaultdict(list)
    for name, masks in tables.missing.items():
        if any(mask.any() for mask in masks):
            together[np.packbits(np.concatenate(masks)).tobytes()].append(name)
    for names in together.values():
        masks = tables.missing[names[0]]
        if not chance.split(len(together)).explains(FLAG, *(np.array([m.sum(), (~m).sum()]) for m in masks)):
            p, q = (float(mask.mean()) for mask in masks)
            text = f"{listed(names)}: missing in {shares_text(p, q)} of rows"
            yield Finding("missing", tuple(names), p, q, float(share_size(p, q)), text)


def _tallies(first: Array, second: Array) -> tuple[Array, Array]:
    """The values of either table in rising order, and their counts in each, (2, values)."""
    ordered = [np.sort(x[~np.isnan(x)]) for x in (first, second)]
    values = np.union1d(*ordered)
    return values, np.array([np.diff(np.searchsorted(x, values, "right"), prepend=0) for x in ordered], dtype=float)


def unshared_levels(tables: Aligned, chance: Chance) -> Iterator[Finding]:
    """Any sample lacks some rare levels. So a level must be too common for that, or such levels too many."""
    categories = [variable for variable in tables.variables if variable.labels]
    chance = chance.split(2 * len(categories))
    for variable in categories:
        values, counts = _tallies(*variable.cells)
        if not (sizes := counts.sum(axis=1)).all():
            continue
        totals = counts.sum(axis=0)
        for side, kind in enumerate(("vanished", "new")):
            is_own, ones = counts[1 - side] == 0, np.ones(len(values))
            logs = totals * np.log(sizes[side] / sizes.sum())  # of the chance that all a level's rows fall on this side
            if chance.explains_sum(is_own.sum(), ones, np.exp(logs / chance.copies), ones):
                is_own &= logs < chance.split(len(values)).log_limit
            if is_own.any():
                cells = values[is_own][np.argsort(-totals[is_own], kind="stable")].tolist()
                shares = (counts[:, is_own].sum(axis=1) / sizes).tolist()
                names = listed([variable.level_text(cell) for cell in cells])
                text = f"{kind} level{'s' * (len(cells) > 1)} {names}, in {shares_text(*shares)} of rows"
                levels, size = tuple(variable.labels[cell] for cell in cells), float(share_size(*shares))
                yield Finding(kind, (variable.name,), shares[0], shares[1], size, f"{variable.name}: {text}", levels)


def shifted_values(tables: Aligned, chance: Chance) -> Iterator[Finding]:
    for variable in tables.variables:
        if found := shift(variable, chance.split(len(tables.variables)), *variable.cells):
            yield found


def shift(variable: Variable, chance: Chance, first: Array, second: Array) -> Finding | None:
    """The one finding that best says how the values of a column differ, among these cells."""
    values, counts = _tallies(first, second)
    if not counts.any(axis=1).all():
        return None
    # A new or vanished level is a finding of its own, and all the other shares and the mean follow from it.
    shared = counts * counts.all(axis=0) if variable.labels else counts
    if not variable.is_number:
        return _level_share(variable, chance, values, counts, shared)
    chance, is_tame = chance.split(3), ~np.isnan(variable.tame(values))
    moments = _moments(variable, chance, *(x.compress(is_tame, axis=-1) for x in (values, counts, shared)))
    tail = _tail_share(variable, chance, values, counts, shared)
    return tail if tail and (not moments or tail.size > CLEARER * moments.size) else moments


def _largest_share(chance: Chance, hits: Array, sizes: Array) -> int | None:
    """Which of some sets of rows, of which each table has `hits`, differs most of those that differ beyond chance."""
    chance = chance.split(hits.shape[1])
    for i in np.argsort(-share_size(*hits / np.maximum(sizes, 1)[:, None]), kind="stable").tolist():
        if not chance.explains(FLAG, *np.c_[hits[:, i], sizes - hits[:, i]]):
            return int(i)
    return None


def _level_share(variable: Variable, chance: Chance, values: Array, counts: Array, shared: Array) -> Finding | None:
    places = np.flatnonzero(shared[0])
    places = places[1:] if len(places) == 2 else places  # one of two says it all: True, 1 or "yes"
    if (i := _largest_share(chance, shared[:, places], shared.sum(axis=1))) is None:
        return None
    cell, (p, q) = float(values[places[i]]), (counts[:, places[i]] / counts.sum(axis=1)).tolist()
    text = f"{variable.name}: {variable.level_text(cell)} in {shares_text(p, q)} of rows"
    return Finding("share", (variable.name,), p, q, float(share_size(p, q)), text, (variable.labels[cell],))


def _tail_share(variable: Variable, chance: Chance, values: Array, counts: Array, shared: Array) -> Finding | None:
    """For what moments miss: a new heap, a cap, a code such as -999, or a shift under a heavy tail."""
    cuts = np.quantile(values, CUTS, weights=counts[0], method="inverted_cdf")
    cuts = np.union1d(cuts, values[counts[1] > 0][[0, -1]])
    tails = [("below", values[i], slice(i)) for i in np.searchsorted(values, cuts)]
    tails += [("above", values[i], slice(i + 1, None)) for i in np.searchsorted(values, cuts)]
    hits, sizes = np.array([shared[:, tail].sum(axis=1) for *_, tail in tails]).T, shared.sum(axis=1)
    smaller = np.flatnonzero(2 * hits.sum(axis=0) <= sizes.sum())  # the smaller side of a cut says it all
    if (i := _largest_share(chance, hits[:, smaller], sizes)) is None:
        return None
    kind, cell, tail = tails[smaller[i]]
    cut, (p, q) = figure(variable, cell), (counts[:, tail].sum(axis=1) / counts.sum(axis=1)).tolist()
    text = f"{variable.name}: {kind} {cut if isinstance(cut, str) else f'{cut:.7g}'} in {shares_text(p, q)} of rows"
    return Finding(kind, (variable.name,), p, q, float(share_size(p, q)), text, (cut,))


def _mean_and_variance(x: Array, counts: Array) -> tuple[Array, Array]:
    """For each table, of values that have these counts."""
    sizes = counts.sum(axis=1)
    means = counts @ x / sizes
    return means, np.vecdot(counts, (x - means[:, None]) ** 2) / sizes


def _moments(variable: Variable, chance: Chance, values: Array, counts: Array, shared: Array) -> Finding | None:
    """A shift in the mean, in the spread or in both."""
    if not shared.any(axis=1).all() or np.allclose(values[0], values[-1], rtol=1e-12, atol=0):
        return None
    name, (means, variances), found = variable.name, _mean_and_variance(values, counts), None
    if not chance.explains(values, *shared):
        size, text = effect_size(means[1] - means[0], variances.sum()), f"{name}: mean {means_text(variable, *means)}"
        found = Finding("mean", (name,), figure(variable, means[0]), figure(variable, means[1]), float(size), text)
    # Levene's test. The tables share a centre unless their means differ, or noise in a skewed mean would count.
    centres = _mean_and_variance(values, shared if found else shared + shared[::-1])[0]
    distances, apart = abs(values - centres[:, None]).ravel(), block_diag(*shared)
    if chance.explains(distances, *apart):
        return found
    typical, scatter = _mean_and_variance(distances, apart)
    unit, cells = variable.unit(variances.max() ** 0.5)
    sd, size = (np.sqrt(variances) / cells).tolist(), float(effect_size(typical[1] - typical[0], scatter.sum()))
    text = f"standard deviation {numbers_text(*sd)} {unit}".rstrip()
    if found:
        return found._replace(size=max(size, found.size), text=f"{found.text}, and {text}")
    return Finding("spread", (name,), sd[0], sd[1], size, f"{name}: {text}")
