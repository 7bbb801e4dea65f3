"""How well a latent class model fits: over whole response patterns, in each pair of columns, and as a classifier."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels
from mixframe.common.views import GAP, Heading, Table, View, Viewed
from mixframe.data.rows import Rows
from mixframe.inference.identification import items_of
from mixframe.io.text import printable
from mixframe.io.writing import rounded_cells
from mixframe.model.model import Model
from mixframe.model.profile import entropy
from mixframe.model.summary import prior_note

SPARSE = 5  # with fewer rows for each pattern, the chi-squared distribution is a poor reference
MOST_COMPLETIONS = 2**19  # of the incomplete rows, over which the saturated model is fitted
EM_STEPS, EM_GAIN = 5000, 1e-9  # that fit ends after so many steps, or at one that gains fewer nats
MOST_BINS = 12  # of a category in a two-way table: its rarest levels share the last
CUTS = (0.25, 0.5, 0.75)  # the quantiles at which a number is cut
QUANTILE_ROWS = 8192  # on which those are found
DRAWS_PER_ROW, DRAWN_CELLS = 50, 2**24  # the draws add 2% to a residual's noise, unless they would hold more cells
CHUNK_CELLS = 2**21  # the indicators that are held at a time
RAKING_STEPS = 30  # the margins start close to their targets
SHOWN_PAIRS = 5


class Residuals(dict[tuple[str, str], float]):
    """The bivariate residual of each pair of columns, by their names, largest first."""

    def records(self) -> list[dict[str, Any]]:
        """A dict for each pair, to make a data frame from."""
        return [{"first": first, "second": second, "residual": value} for (first, second), value in self.items()]


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Viewed):
    """The fit of a mixture to a table. Print it.

    g_squared, chi_squared: the likelihood ratio and Pearson's statistic over all response patterns, if every column is
        a category; otherwise NaN. With missing cells, `g_squared` compares the model with the saturated one on all the
        rows, which holds if cells are missing at random, and `chi_squared` is NaN.
    df: the possible patterns, less one, less the parameters. It is not capped at the number of rows, as poLCA's is.
        Pooled levels count as one, and a column that is a function of another adds neither patterns nor parameters.
    p_value: that of `g_squared`, from the chi-squared distribution.
    residuals: Pearson's statistic of each pair's two-way table, on the rows that have both, over its df.
        The model's table is first scaled to the observed margins, so only the association counts. It is about 1 or less
        if the model is right. A number is cut at its quartiles, and a category's rarest levels beyond 12 are merged.
    classification: the chance that a row of class k (row) has class j (column) as its likeliest, (K, K).
    average_posterior: among the rows whose likeliest class is j (row), the mean probability of class k (column).
        In both, a class with no rows has NaN.
    entropy: 1 if every row's class is certain, and 0 if the row says nothing of it.
    error_rate: the expected share of the rows whose likeliest class is not their own.
    fit_note, prior_note: what a reader must know of the absolute fit and of the priors, if anything.
    """

    g_squared: float
    chi_squared: float
    df: float
    p_value: float
    residuals: Residuals
    classification: Array
    average_posterior: Array
    entropy: float
    error_rate: float
    fit_note: str = ""
    prior_note: str = ""

    def records(self) -> list[dict[str, Any]]:
        """Those of the `residuals`."""
        return self.residuals.records()

    def _view(self) -> View:
        sections = self._fit_view(), self._residuals_view(), self._classification_view(), [self.prior_note]
        return [part for section in sections if any(section) for part in (GAP, *section)]

    def _fit_view(self) -> View:
        figures = [
            ("G-squared", self.g_squared, "z,.2f"),
            ("chi-squared", self.chi_squared, "z,.2f"),
            ("df", self.df, ",.12g"),
            ("p-value of G-squared", self.p_value, ".3g"),
        ]
        rows = [[name, format(value, form)] for name, value, form in figures if not math.isnan(value)]
        table: View = [Heading("Fit over all response patterns"), Table(rows, has_header=False)] if rows else []
        return [*table, *self.fit_note.splitlines()]

    def _residuals_view(self) -> View:
        largest = itertools.islice(self.residuals.items(), SHOWN_PAIRS)
        if not (rows := [[*map(printable, pair), f"{value:,.2f}"] for pair, value in largest]):
            return []
        which = f", the largest {len(rows)} of {len(self.residuals):,}" * (len(rows) < len(self.residuals))
        note = "One above about 4 suggests that the pair is related in a way that the model misses."
        return [Heading(f"Bivariate residuals{which}"), Table(rows, 2, 2, has_header=False), note]

    def _classification_view(self) -> View:
        rows = [["class", *(f"to {j}" for j in range(len(self.classification))), "average posterior"]]
        for k, chances in enumerate(self.classification):
            rows.append(
                [str(k), *("-" if math.isnan(p) else f"{p:.3f}" for p in (*chances, self.average_posterior[k, k]))]
            )
        figures = f"Entropy {self.entropy:.3f}, error rate {self.error_rate:.1%}."
        return [Heading("How each class's rows are assigned"), Table(rows, 1, 1), figures]


def diagnose(model: Model | None, rows: Rows, responsibilities: Array, weights: Array, n_parameters: int) -> Diagnosis:
    """The `Diagnosis` of a model on `rows`, which are cells under its schema. With no model, only the classification.

    responsibilities, weights: those of the units that belong to classes, (units, K) and (units,).
    n_parameters: the count to take from the degrees of freedom.
    """
    if responsibilities.ndim != 2 or weights.shape != responsibilities.shape[:1] or not weights.sum() > 0:
        raise ValueError(
            "diagnose takes responsibilities of shape (units, K) and weights of shape (units,), some above zero; "
            f"got shapes {responsibilities.shape} and {weights.shape}."
        )
    R, shares, K = responsibilities, weights / weights.sum(), responsibilities.shape[1]
    assigned = R.argmax(axis=1)
    joint = np.array([np.bincount(assigned, shares * R[:, k], K) for k in range(K)], float)
    fit = _absolute_fit(model, rows, n_parameters) if model else AbsoluteFit()
    return Diagnosis(
        fit.g_squared,
        fit.chi_squared,
        fit.df,
        fit.p_value,
        _residuals(model, rows) if model else Residuals(),
        classification=_ratio(joint, joint.sum(axis=1, keepdims=True), math.nan),
        average_posterior=_ratio(joint.T, joint.sum(axis=0)[:, None], math.nan),
        entropy=1 - float(shares @ entropy(R)) / math.log(K) if K > 1 else 1.0,
        error_rate=float(shares @ (1 - R.max(axis=1))),
        fit_note=fit.note,
        prior_note=prior_note(model.blocks) if model else "",
    )


def _ratio(above: Array, below: Array, otherwise: float = 0.0) -> Array:
    return np.asarray(np.divide(above, below, out=np.full(above.shape, otherwise), where=below > 0))


# Whole response patterns


class AbsoluteFit(NamedTuple):
    g_squared: float = math.nan
    chi_squared: float = math.nan
    df: float = math.nan
    note: str = ""

    @classmethod
    def lacking(cls, reason: str) -> "AbsoluteFit":
        return cls(note=f"There is no test of fit over all response patterns: {reason}.")

    @property
    def p_value(self) -> float:
        from scipy.special import chdtrc

        return float(chdtrc(self.df, max(self.g_squared, 0))) if self.df > 0 else math.nan


def _absolute_fit(model: Model, rows: Rows, n_parameters: int) -> AbsoluteFit:
    for title, column in zip(model.schema.titles, model.schema, strict=True):
        if not (column.levels or column.is_constant):
            return AbsoluteFit.lacking(f"it needs categories, and {printable(title)} is not one")
    (X, w), encoding, items = rows.weighted(), model.distribution.transform, items_of(model)
    U, levels = encoding.forward(X)[0], np.array([len(column.levels) for column in encoding.inner])
    if (np.isnan(U) & ~np.isnan(X)).any():
        return AbsoluteFit.lacking("some rows have a level that the model has not seen")
    codes = np.where(levels > 1, np.nan_to_num(U, nan=-1), 0).astype(np.intp)
    patterns, places = _distinct(codes)
    counts, is_missing = np.bincount(places, w).astype(float), patterns < 0
    n, logs = counts.sum(), model.encoded.logpdf(np.where(is_missing, np.nan, patterns))
    cells, notes = math.prod(map(float, items.levels if items else levels)), []
    n_parameters -= items.idle if items else 0
    for group in items.dummies if items else ():
        if patterns[:, group].any(axis=1).all():  # One is always hot, so the level for none is not a real one.
            cells, n_parameters = cells * len(group) / (len(group) + 1), n_parameters - model.n_components
    df = cells - 1 - n_parameters
    if not is_missing.any():
        saturated = counts @ np.log(counts / n)
        with np.errstate(over="ignore"):  # The sum of (O - E)^2 / E is that of O^2 / E less n: unseen cells drop out.
            chi_squared = float(counts**2 @ np.exp(-logs) / n - n)
    elif is_missing.any(axis=1).all():
        return AbsoluteFit.lacking("no row is complete")
    elif items and items.idle:
        return AbsoluteFit.lacking("cells are missing, and a column is a function of another. Leave that column out")
    elif np.exp(np.minimum(is_missing @ np.log(levels), 99))[is_missing.any(axis=1)].sum() > MOST_COMPLETIONS:
        return AbsoluteFit.lacking("the missing cells could be filled in too many ways. Go by the bivariate residuals")
    else:
        saturated, chi_squared = _saturated_log_likelihood(patterns, counts, levels), math.nan
        notes.append("G-squared uses every row, and takes the missing cells to be missing at random.")
    if df <= 0:
        notes.append("The model leaves no degrees of freedom, so its fit cannot be tested.")
    elif n < SPARSE * cells:
        notes.append(
            f"{n:,.0f} rows over {cells:,.12g} patterns are too sparse to trust the p-value. "
            "Go by the bivariate residuals."
        )
    return AbsoluteFit(2 * float(saturated - counts @ logs), chi_squared, df, "\n".join(notes))


def _distinct(codes: Labels) -> tuple[Labels, Labels]:
    """The distinct rows, and each row's place among them. Rows sort far faster as bytes than by `axis=0`."""
    keys = np.ascontiguousarray(codes).view(f"V{codes.itemsize * codes.shape[1]}")[:, 0]
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    return codes[first], places


def _saturated_log_likelihood(patterns: Labels, counts: Array, levels: Labels) -> float:
    """That of a free probability for each cell, by EM over the cells that agree with some pattern. Missing is -1."""
    completions, owners = patterns, np.arange(len(patterns))
    for j, count in enumerate(levels):
        is_open = completions[:, j] < 0
        copies = np.where(is_open, count, 1)
        completions, owners = np.repeat(completions, copies, axis=0), np.repeat(owners, copies)
        completions[completions[:, j] < 0, j] = np.tile(np.arange(count), is_open.sum())
    cells = _distinct(completions)[1]
    probabilities, likelihood = np.full(cells.max() + 1, 1 / (cells.max() + 1)), -math.inf
    for _ in range(EM_STEPS):
        chances = np.bincount(owners, probabilities[cells])
        before, likelihood = likelihood, float(counts @ np.log(chances))
        if likelihood - before < EM_GAIN:
            break
        probabilities *= np.bincount(cells, (counts / chances)[owners]) / counts.sum()
    return likelihood


# Pairs of columns


@dataclass(frozen=True, eq=False)
class Bins:
    """The bins of some columns, side by side. A category has the bin `of_level`, and a number its `cuts`."""

    model: Model
    columns: list[int]
    of_level: dict[int, Labels]
    cuts: dict[int, Array]
    starts: Labels
    probabilities: Array  # of the categories' bins in each component, (K, bins)

    @classmethod
    def of(cls, model: Model, rows: Rows) -> "Bins":
        """Of the columns that vary, but for those that a family only reads and those that they qualify."""
        schema, picked = model.schema, rows.pick(QUANTILE_ROWS)
        sources, of_level, cuts, tables = {c.source for c in schema if c.role}, {}, {}, {}
        for j, column in enumerate(schema):
            values = picked[~np.isnan(picked[:, j]), j]
            if column.role or (sources and column.name in sources):
                continue
            if len(column.levels) > 1:
                table = model.distribution.mark_probabilities(j)
                pools = np.array(column.pools or range(len(column.levels)))
                ranks = np.argsort(-np.bincount(pools, model.weights @ table), kind="stable").argsort()
                of_level[j] = np.minimum(ranks, MOST_BINS - 1)
                tables[j] = np.array([np.bincount(of_level[j][pools], row) for row in table])
            elif not column.levels and len(lower := values[values < values.max(initial=-np.inf)]):
                cuts[j] = np.unique(np.minimum(np.quantile(values, CUTS, method="lower"), lower.max()))
                tables[j] = np.zeros((model.n_components, len(cuts[j]) + 1))
        starts = np.cumsum([0, *(table.shape[1] for table in tables.values())])
        return cls(
            model, [*tables], of_level, cuts, starts, np.hstack([np.empty((model.n_components, 0)), *tables.values()])
        )

    @property
    def chunk_size(self) -> int:
        return max(CHUNK_CELLS // int(self.starts[-1]), 1)

    def cross_table(self, chunks: Iterable[tuple[Array, Array | None]]) -> Array:
        """The weight of the rows in each two bins, (bins, bins): every two-way table at once."""
        total = np.zeros((self.starts[-1],) * 2)
        for X, w in chunks:
            U = self.model.distribution.transform.forward(X)[0] if self.of_level else X
            indicators = np.zeros((len(total), len(X)))
            for j, start, stop in zip(self.columns, self.starts, self.starts[1:], strict=False):
                cells = np.ascontiguousarray((X if j in self.cuts else U)[:, j])
                if j in self.cuts:
                    places = (cells > self.cuts[j][:, None]).sum(axis=0)
                else:
                    places = self.of_level[j][np.fmax(cells, 0).astype(np.intp)]
                indicators[start:stop] = (places == np.arange(stop - start)[:, None]) & ~np.isnan(cells)
            if w is not None:
                indicators *= np.sqrt(w)
            total += indicators @ indicators.T
        return total

    def model_table(self, n: float) -> tuple[Array, Array]:
        """The model's probability of each two bins; and for each two columns, 1 over the draws that gave it, or 0.

        Categories that are unrelated within every component have a formula. Other pairs are counted in fixed draws.
        """
        model, is_number = self.model, np.isin(self.columns, [*self.cuts])
        table, is_drawn = self.probabilities.T * model.weights @ self.probabilities, is_number[:, None] | is_number
        if len(self.of_level) > 1:
            is_drawn |= model.encoded.moments()[1][:, self.columns][:, :, self.columns].any(axis=0)
        if not np.triu(is_drawn, 1).any():
            return table, np.zeros(is_drawn.shape)
        count, rng = math.ceil(min(DRAWS_PER_ROW * n, DRAWN_CELLS / model.d)), np.random.default_rng(0)
        sizes = np.diff([*range(0, count, self.chunk_size), count]).tolist()
        drawn = self.cross_table((rounded_cells(model.schema, model.distribution.draw(m, rng)), None) for m in sizes)
        owners = np.repeat(np.arange(len(self.columns)), np.diff(self.starts))
        return np.where(is_drawn[np.ix_(owners, owners)], drawn / count, table), is_drawn / count


def _residuals(model: Model, rows: Rows) -> Residuals:
    bins = Bins.of(model, rows)
    if len(bins.columns) < 2:
        return Residuals()
    starts, size, titles = bins.starts, bins.chunk_size, [model.schema.titles[j] for j in bins.columns]
    observed = bins.cross_table(rows.chunk(slice(first, first + size)) for first in range(0, rows.n, size))
    (expected, noise), found = bins.model_table(rows.total), []
    for i, title in enumerate(titles[:-1]):
        later = np.s_[starts[i] : starts[i + 1], starts[i + 1] :]
        values = _pearson(observed[later], expected[later], starts[i + 1 :] - starts[i + 1], noise[i, i + 1 :])
        found += [((title, other), v) for other, v in zip(titles[i + 1 :], values.tolist(), strict=True) if v >= 0]
    return Residuals(sorted(found, key=lambda each: -each[1]))


def _pearson(observed: Array, expected: Array, edges: Labels, noise: Array) -> Array:
    """Pearson's statistic over its df, or NaN with none, of two-way tables that lie side by side between `edges`."""
    starts, widths = edges[:-1], np.diff(edges)
    across, down = np.add.reduceat(observed, starts, axis=1), observed.sum(axis=0)
    for _ in range(RAKING_STEPS):  # so that one column's own misfit does not show in all of its pairs
        expected = expected * np.repeat(_ratio(across, np.add.reduceat(expected, starts, axis=1)), widths, axis=1)
        expected *= _ratio(down, expected.sum(axis=0))
    # Against draws it is the two-sample statistic, which allows for their noise.
    variances = expected + observed * np.repeat(across.sum(axis=0) * noise, widths)
    terms = np.where(observed + expected > 0, _ratio((observed - expected) ** 2, variances, math.inf), 0)
    df = ((across > 0).sum(axis=0) - 1).clip(0) * (np.add.reduceat(down > 0, starts) - 1)
    return _ratio(np.add.reduceat(terms.sum(axis=0), starts), df, math.nan)
