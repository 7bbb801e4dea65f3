"""What differs between two columns: a group's mean, a level's share in a group, or a regression's slope.

All three are the slope of one feature on another, where a feature is a number or the indicator of a level. With one
predictor at a time, collinear columns and exact totals do no harm. A relation has changed only if both its slope and
its correlation have: a column's shift moves neither, new units move only the slope, and a new mix of groups only the
correlation.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels
from mixframe.comparison.alignment import Aligned, Variable
from mixframe.comparison.chance import Chance
from mixframe.comparison.finding import NAMED, Finding, effect_size, figure, means_text, numbers_text, shares_text
from mixframe.type_inference.ties import SHARED, tally

MOST_LEVELS, MOST_INDICATORS = 30, 1000  # the commonest levels that make groups: of one column, and of all
SCREENED_CELLS = 2**22  # of each table's features, on which all pairs are screened
TESTED_ROWS = 2**17  # of each table, on which a pair is then tested
ROUNDING = 1e-6  # a relative difference below this may be that of float32 and float64


class Feature(NamedTuple):
    """A number, or the indicator of the level whose cell is `level`."""

    variable: Variable
    level: float | None = None

    def values(self, side: int, rows: Labels | slice = slice(None)) -> Array:
        cells = self.variable.cells[side][rows]
        if self.level is None:
            return self.variable.tame(cells)
        return np.where(np.isnan(cells), np.nan, cells == self.level)

    @property
    def role(self) -> int:
        """Of two features, the higher makes the response: a number before a date, and a date before a level."""
        if self.level is not None:
            return 0
        return 1 if self.variable.column.unit else 2

    @property
    def level_text(self) -> str:
        assert self.level is not None
        return self.variable.level_text(self.level)


def changed_relations(tables: Aligned, chance: Chance) -> Iterator[Finding]:
    """A column whose relations change makes one finding: the largest, which names the next few."""
    features = _features(tables.variables)
    if len({feature.variable for feature in features}) < 2:
        return
    chance, rng = chance.split(math.comb(len(features), 2)), np.random.default_rng(0)
    rows = [rng.permutation(len(X))[:TESTED_ROWS] for X in (tables.first, tables.second)]
    suspects = _screened(features, [each[: SCREENED_CELLS // len(features)] for each in rows], chance)
    blame = defaultdict[Variable, float](float)
    for size, a, b in suspects:
        blame[a.variable] += size**2
        blame[b.variable] += size**2
    found = dict[Variable, tuple[Finding, list[str]]]()
    for size, *pair in suspects:
        # The column to blame is one that has a finding already, or else the one with more changes in its relations.
        other, culprit = sorted(pair, key=lambda each: (each.variable in found, blame[each.variable]))
        if culprit.variable in found and len(found[culprit.variable][1]) >= NAMED - 1:
            continue
        orders = [(y, x) for y, x in ((culprit, other), (other, culprit)) if y.role >= x.role]
        for y, x in orders:
            if _has_changed(y, x, rows, chance):
                if culprit.variable in found:
                    found[culprit.variable][1].append(other.variable.name)
                else:
                    found[culprit.variable] = _described(y, x, size), []
                break
    for variable, (finding, others) in found.items():
        also = f"; {variable.name} also relates differently to {', '.join(others)}" if others else ""
        yield finding._replace(text=finding.text + also)


def _features(variables: list[Variable]) -> list[Feature]:
    features = [Feature(variable) for variable in variables if variable.is_number]
    categories = [variable for variable in variables if not variable.is_number]
    for variable in categories:
        (values, counts), (others, _) = (tally(cells, None) for cells in variable.cells)
        common = values[np.argsort(-counts, kind="stable")]
        common = common[np.isin(common, others)][: np.clip(MOST_INDICATORS // len(categories), 1, MOST_LEVELS)]
        features += [Feature(variable, level) for level in (values[1:] if len(values) == 2 else common).tolist()]
    return features


def _correlations(Z: Array) -> tuple[Array, Array]:
    """Of each pair of features, in the rows that have both; and the count of those."""
    seen = (~np.isnan(Z)).astype(float)
    Z = np.nan_to_num(Z - np.nansum(Z, axis=0) / seen.sum(axis=0))
    counts = seen.T @ seen
    means, squares = Z.T @ seen / counts, (Z**2).T @ seen / counts
    variances = np.where(squares - means**2 > ROUNDING * squares, squares - means**2, np.nan)
    return ((Z.T @ Z / counts - means * means.T) / np.sqrt(variances * variances.T)).clip(-1, 1), counts


def _screened(features: list[Feature], rows: list[Labels], chance: Chance) -> list[tuple[float, Feature, Feature]]:
    """The pairs that are worth a test, by Fisher's z, largest first. Two columns give only their largest."""
    with np.errstate(all="ignore"):
        (r, m), (s, n) = (
            _correlations(np.array([feature.values(side, own) for feature in features]).T)
            for side, own in enumerate(rows)
        )
        z = (np.arctanh(r) - np.arctanh(s)) / np.sqrt(1 / m + 1 / n)
        sizes = effect_size(r - s, 2 - r**2 - s**2)
        passes = (z**2 > -chance.log_limit) & (abs(r - s) > ROUNDING) & (np.minimum(m, n) > SHARED)
    pairs = np.argwhere(np.triu(passes))
    largest = dict[frozenset[Variable], tuple[float, Feature, Feature]]()
    for i, j in pairs[np.argsort(-sizes[*pairs.T], kind="stable")].tolist():
        if len(both := frozenset((features[i].variable, features[j].variable))) == 2:
            largest.setdefault(both, (float(sizes[i, j]), features[i], features[j]))
    return list(largest.values())


def _complete(y: Feature, x: Feature, side: int, rows: Labels | slice = slice(None)) -> Array:
    """(2, n), in the rows that have both."""
    both = np.array([y.values(side, rows), x.values(side, rows)])
    return both.compress(~np.isnan(both).any(axis=0), axis=1)


def _has_changed(y: Feature, x: Feature, rows: list[Labels], chance: Chance) -> bool:
    """Score tests of one slope, and of one correlation, for both tables."""
    raw = [_complete(y, x, side, own) for side, own in enumerate(rows)]
    raw = [each - each.mean(axis=1, keepdims=True) for each in raw]
    slope = sum(v @ u for v, u in raw) / sum(u @ u for _, u in raw)
    if abs(np.diff([v @ u / (u @ u) for v, u in raw])[0]) <= ROUNDING * abs(slope):
        return False
    if chance.explains_samples(*(u * (v - slope * u) for v, u in raw)):
        return False
    standard = [each / each.std(axis=1, keepdims=True) for each in raw]
    r = sum(v @ u for v, u in standard) / sum(len(u) for _, u in standard)
    return not chance.explains_samples(*(u * v - r * (u**2 + v**2) / 2 for v, u in standard))


def _described(y: Feature, x: Feature, size: float) -> Finding:
    """With the figures of all the rows."""
    both, names = [_complete(y, x, side) for side in (0, 1)], (y.variable.name, x.variable.name)
    if x.level is None:
        (unit, cells), (step, per) = (each.variable.unit(z.std()) for each, z in zip((y, x), both[0], strict=True))
        first, second = (float(np.cov(v, u)[0, 1] / u.var(ddof=1) * per / cells) for v, u in both)
        figures = f"{numbers_text(first, second)} {unit}".rstrip() + (f" per {step[:-1]}" if step else "")
        return Finding("slope", names, first, second, size, f"{names[0]}: slope on {names[1]} {figures}")
    inside, outside = ([float(v[u == flag].mean()) for v, u in both] for flag in (1, 0))
    others = [level for level in x.variable.labels if level != x.level]
    if len(others) == 1 and abs(outside[1] - outside[0]) > abs(inside[1] - inside[0]):  # name the group that moved
        x, inside, outside = Feature(x.variable, others[0]), outside, inside
    assert x.level is not None
    group = x.variable.labels[x.level]
    if y.level is not None:
        here, where, elsewhere = _contrast(x, shares_text(*inside), shares_text(*outside))
        text = f"{y.level_text} in {here} of rows {where}, and {elsewhere} elsewhere"
        levels = y.variable.labels[y.level], group
        return Finding("group share", names, inside[0], inside[1], size, f"{names[0]}: {text}", levels)
    gap = max(abs(inside[1] - inside[0]), abs(outside[1] - outside[0]))
    here, where, elsewhere = _contrast(x, *(means_text(y.variable, a, b, gap) for a, b in (inside, outside)))
    text = f"{names[0]}: mean {here} {where}, and {elsewhere} elsewhere"
    before, after = (figure(y.variable, mean) for mean in inside)
    return Finding("group mean", names, before, after, size, text, (group,))


def _contrast(x: Feature, inside: str, outside: str) -> tuple[str, str, str]:
    """From two texts such as ``3 to 5``: one that shows a change, the rows that it is of, and the other."""
    verb = "is"
    if _unchanged(inside) and not _unchanged(outside):
        verb, inside, outside = "is not", outside, inside
    return inside, f"where {x.variable.name} {verb} {x.level_text}", _unchanged(outside) or outside


def _unchanged(change: str) -> str | None:
    first, _, second = change.partition(" to ")
    return f"still {first}" if first == second else None
