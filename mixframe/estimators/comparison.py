"""How two tables differ: in words, by columns, by pairs, by a detector and by nearness to the first one's rows."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mixframe.common.arguments import as_rng
from mixframe.common.types import Array, Labels, Rng, Seed
from mixframe.common.views import GAP, Heading, Table, View, Viewed
from mixframe.comparison.alignment import Aligned, align
from mixframe.comparison.differences import differences
from mixframe.comparison.finding import Finding
from mixframe.data.remote import check_in_memory
from mixframe.data.rows import Rows
from mixframe.schema.schema import Column, Schema
from mixframe.type_inference.inference import without_left_out_warning
from mixframe.type_inference.requests import Types, every_type
from mixframe.type_inference.ties import row_keys

GROUPS = 10  # of a column's values, between which rows would have to move. Missing cells are one more
DETECTOR_LEVELS = 64  # the commonest of a category's, which the detector and the distances tell apart
FEWEST_ROWS = 10
MOST_ROWS = 10_000  # of each table, for the detector
QUERIES, QUERY_WORK = (200, 2000), 2e10  # the rows whose neighbours are sought, and the products that may take
BLOCK = 2**16  # rows that are expanded at a time
SAID, SHOWN = 10, 5  # the findings in the printed report, and its lines of each kind of distance


class Distance(NamedTuple):
    """The share of the copy's rows that would have to move for some columns to match, and what chance alone gives."""

    columns: tuple[str, ...]
    distance: float
    chance: float


@dataclass(frozen=True, repr=False)
class Comparison(Viewed):
    """Print it, or draw it with `mixframe.plots.comparison`.

    findings: what differs beyond chance, largest first. `records` gives them as dicts.
    columns, pairs: the `Distance` of each, with those furthest beyond chance first.
    auc: how well boosted trees tell the copy from real rows: 0.5 for not at all, and 1 for always.
    nearness: the chance that a row of the copy is nearer to the table than a real row is. At 0.5 it copies nothing.
    repeated: the shares of the copy's rows, and of real ones, that equal a row of the table.
    suspicions, gaps: for the copy's rows and for real ones, the detector's scores and the distances to the table.
    """

    columns: list[Distance]
    pairs: list[Distance]
    auc: float
    nearness: float
    repeated: tuple[float, float]
    suspicions: tuple[Array, Array]
    gaps: tuple[Array, Array]
    findings: list[Finding]

    def records(self) -> list[dict[str, Any]]:
        """A dict for each finding, largest first, to make a data frame from."""
        return [finding._asdict() for finding in self.findings]

    def _view(self) -> View:
        said = [[finding.text] for finding in self.findings[:SAID]]
        if len(self.findings) > SAID:
            said.append([f"and {len(self.findings) - SAID:,} more, which are in the records"])
        figures = [
            ("detector", f"{self.auc:.2f}  (0.5 if it cannot tell the copy from real rows, and 1 if it always can)"),
            ("nearness", f"{self.nearness:.2f}  (0.5 if the copy is no nearer to the table than real rows are)"),
            ("repeated", "{:.1%} of the copy's rows are in the table, and {:.1%} of real ones".format(*self.repeated)),
        ]
        view = [
            Heading(
                "From the first table to the second, largest difference first:"
                if said
                else "No difference beyond chance."
            ),
            Table(said, has_header=False, ends_in_words=True, layout="  {}") if said else "",
            GAP,
            Heading("The second table as a copy of the first:"),
            Table(figures, has_header=False, ends_in_words=True),
        ]
        listed = {"column": self.columns, "pair": self.pairs}
        width = max(len(", ".join(each.columns)) for found in listed.values() for each in found[:SHOWN])
        for kind, found in listed.items():
            if found:
                title = f"worst {min(SHOWN, len(found))} of {len(found)} {kind}s"
                width = max(width, len(title) + 2)  # so that the two tables line up
                rows = [(", ".join(names), f"{x:.3f}", f"{chance:.3f}") for names, x, chance in found[:SHOWN]]
                view += [GAP, Table([(title.ljust(width), "distance", "by chance"), *rows])]
        return view


def compare(table: Any, copy: Any, held_out: Any = None, *, types: Types = None, random_state: Seed = 0) -> Comparison:
    """Say what differs between a `table` and a second one: a later period's, or a synthetic `copy` from any tool.

    `held_out` are real rows that the tool did not see, for the detector and for nearness. Without them the table's own
    rows stand in, each left out in turn, and the detector then flatters a tool that copies. `types` is as in `Density`.
    """
    for each in (table, copy, held_out):
        check_in_memory(each, "compare")
    rng = as_rng(random_state, "random_state")
    return compare_aligned(align(schema_of(table, types), table, copy, held_out), rng)


def schema_of(table: Any, types: Types) -> Schema:
    with without_left_out_warning():  # of identifiers, which a copy need not have
        return Rows.checked(table, None, every_type, types).schema


def compare_aligned(tables: Aligned, rng: Rng) -> Comparison:
    schema, X, copy, held = tables.schema, tables.first, tables.second, tables.held_out
    if min(sizes := [len(each) for each in (X, copy, held) if each is not None]) < FEWEST_ROWS:
        raise ValueError(f"Each table needs at least {FEWEST_ROWS} rows; got {', '.join(map(str, sizes))}.")
    size = min(MOST_ROWS, len(copy), len(real := X if held is None else held))
    suspicions = _suspicions(schema, X, [each[rng.permutation(len(each))[:size]] for each in (copy, real)])
    gaps = _gaps(schema, X, copy, held, rng)
    repeated = _repeated(X, copy, held)
    columns, pairs = _distances(schema, X, copy)
    auc, nearness = _auc(*suspicions), _auc(gaps[1], gaps[0])
    return Comparison(columns, pairs, auc, nearness, repeated, suspicions, gaps, differences(tables))


def _auc(higher: Array, lower: Array) -> float:
    """The chance that one of the first is above one of the second, with half of a tie."""
    ordered = np.sort(lower)
    return float(np.mean([np.searchsorted(ordered, higher, side) for side in ("left", "right")]) / len(lower))


def _repeated(X: Array, copy: Array, held: Array | None) -> tuple[float, float]:
    """By the cells themselves, since the distances merge rare levels, and numbers beyond the table's range."""
    table = np.sort(row_keys(X))

    def share(rows: Array, own: int) -> float:
        keys = np.sort(row_keys(rows))  # searches in order stay in the cache
        return float(np.mean(np.searchsorted(table, keys, "right") - np.searchsorted(table, keys) > own))

    return share(copy, 0), share(X, 1) if held is None else share(held, 0)


def _is_unordered(column: Column) -> bool:
    return bool(column.levels) and not column.ordered


def _grouped(column: Column, real: Array, cells: Array, count: int) -> Labels:
    """Each cell's group: a quantile range, or a common level or else the rest. A missing cell gets `count`."""
    values, counts = np.unique(real[~np.isnan(real)], return_counts=True)
    if _is_unordered(column) or len(values) < count:
        common = np.sort(values[np.argsort(-counts, kind="stable")[: count - 1]])
        groups = np.where(np.isin(cells, common), np.searchsorted(common, cells), len(common))
    else:  # a heavy value ends a range, and the next begins after it
        ends = values[np.searchsorted(np.cumsum(counts), np.arange(1, count) / count * counts.sum())]
        groups = np.searchsorted(np.unique(ends), cells)
    return np.where(np.isnan(cells), count, groups)


def _distances(schema: Schema, X: Array, copy: Array) -> tuple[list[Distance], list[Distance]]:
    """Total variation between the tables of groups."""
    d, width, names = len(schema), GROUPS + 1, schema.titles
    groups = [[_grouped(c, X[:, j], each[:, j], GROUPS) for j, c in enumerate(schema)] for each in (X, copy)]

    def distance(i: int, j: int) -> Distance:
        p, q = (np.bincount(each[i] * width + each[j], minlength=width**2) / len(each[i]) for each in groups)
        chance = np.sqrt(p * (1 - p) * (1 / len(X) + 1 / len(copy)) * 2 / math.pi).sum() / 2  # of normal differences
        return Distance(tuple(dict.fromkeys((names[i], names[j]))), float(abs(p - q).sum() / 2), float(chance))

    columns, pairs = [distance(j, j) for j in range(d)], [distance(i, j) for j in range(d) for i in range(j)]
    return sorted(columns, key=lambda x: x.chance - x.distance), sorted(pairs, key=lambda x: x.chance - x.distance)


def _suspicions(schema: Schema, X: Array, samples: list[Array]) -> tuple[Array, Array]:
    """For each row of two equal samples, the chance that it is of the first, by trees that did not see it."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    both, size, labels = np.vstack(samples), len(samples[0]), np.array([_is_unordered(column) for column in schema])
    for j in np.flatnonzero(labels).tolist():
        both[:, j] = _grouped(schema[j], X[:, j], both[:, j], DETECTOR_LEVELS)
    trees = HistGradientBoostingClassifier(
        max_iter=60, early_stopping=False, categorical_features=labels, random_state=0
    )
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    both = np.where(np.isnan(both), np.fmin.reduce(both, initial=0) * 2 - 1, both)  # a fold may have only missing cells
    chances = cross_val_predict(trees, both, np.arange(2 * size) < size, cv=folds, method="predict_proba")[:, 1]
    return chances[:size], chances[size:]


def _points(schema: Schema, X: Array, ordered: list[Array], cells: Array) -> Array:
    """A number's rank in the table, from 0 to 1. Two levels are 1 apart, as a missing cell is from a middling one."""
    parts = []
    for j, (column, values) in enumerate(zip(schema, ordered, strict=True)):
        if _is_unordered(column):
            count = min(DETECTOR_LEVELS, len(column.levels) + 1)
            parts.append(np.eye(count + 1)[_grouped(column, X[:, j], cells[:, j], count)] / math.sqrt(2))
            continue
        # Exact ranks would space the table's own rows evenly, and so further apart than any others lie from them.
        knots = np.unique(np.r_[values[:: math.isqrt(len(values))], values[-1]])
        middles = np.mean([np.searchsorted(values, knots, side) for side in ("left", "right")], axis=0) / len(values)
        ranks, missing = np.interp(cells[:, j], knots, middles), np.isnan(cells[:, j])
        parts.append(np.c_[np.where(missing, 0.5, ranks), missing])
    return np.hstack(parts)


def _gaps(schema: Schema, X: Array, copy: Array, held: Array | None, rng: Rng) -> tuple[Array, Array]:
    """The distance to the nearest row of the table, from some of the copy's rows and from some real ones."""
    from sklearn.neighbors import NearestNeighbors

    guide = X[rng.permutation(len(X))[:BLOCK]]
    ordered = [np.sort(cells[~np.isnan(cells)]) if np.isfinite(cells).any() else np.zeros(1) for cells in guide.T]
    count = int(np.clip(QUERY_WORK / len(X) / _points(schema, guide, ordered, X[:1]).size, *QUERIES))
    samples = [each[rng.permutation(len(each))[:count]] for each in (copy, X if held is None else held)]
    queries, nearest = _points(schema, guide, ordered, np.vstack(samples)), []
    for block in np.array_split(X, len(X) // BLOCK + 1):
        points = _points(schema, guide, ordered, block)
        found = (
            NearestNeighbors(n_neighbors=2, algorithm="brute").fit(points).kneighbors(queries, return_distance=False)
        )
        nearest.append(np.linalg.norm(points[found] - queries[:, None], axis=2))  # so that equal rows give exactly zero
    gaps, size = np.sort(np.hstack(nearest), axis=1), len(samples[0])
    return gaps[:size, 0], gaps[size:, int(held is None)]  # a row of the table is its own nearest
