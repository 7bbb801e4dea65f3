"""Rubin's rules, with the degrees of freedom of Barnard and Rubin (1999)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from mixframe.common.arguments import check_number
from mixframe.common.checks import as_numbers
from mixframe.common.types import Array
from mixframe.common.views import Table, View, Viewed
from mixframe.io.text import printable


@dataclass(frozen=True, eq=False, repr=False)
class Pooled(Viewed):
    """Each array has the shape of one table's estimates. It prints as a table.

    missing_information: the share of what is known of each estimate that the missing cells cost.
    """

    names: tuple[Any, ...]
    estimate: Array
    standard_error: Array
    df: Array
    missing_information: Array

    def interval(self, level: float = 0.95) -> Array:
        """The lower and the upper ends, (2, ...)."""
        half = special.stdtrit(self.df, (1 + check_number("level", level, 0, 1)) / 2) * self.standard_error
        return np.array([self.estimate - half, self.estimate + half])

    @property
    def p_value(self) -> Array:
        """Two-sided, of an estimate of zero."""
        with np.errstate(all="ignore"):
            return np.asarray(2 * special.stdtr(self.df, -abs(self.estimate / self.standard_error)))[()]

    def records(self, level: float = 0.95) -> list[dict[str, Any]]:
        """A dict for each estimate, to make a data frame from."""
        low, high = self.interval(level)
        fields = {"estimate": self.estimate, "standard_error": self.standard_error, "low": low, "high": high}
        fields |= {"p_value": self.p_value, "df": self.df, "missing_information": self.missing_information}
        return [
            {"term": name} | {key: float(np.ravel(values)[i]) for key, values in fields.items()}
            for i, name in enumerate(self.names)
        ]

    def _view(self) -> View:
        header = ["term", "estimate", "standard error", "2.5%", "97.5%", "p", "df", "missing information"]
        layouts = [".4g", ".4g", ".4g", ".4g", ".2g", ".0f", ".0%"]
        rows = (list(record.values()) for record in self.records())
        return [Table([header, *([printable(str(x[0])), *map(format, x[1:], layouts)] for x in rows)], 1, 1)]


def pool(estimates: Any, variances: Any, df: float = math.inf) -> Pooled:
    """Combine an analysis of several completed tables.

    `estimates` has a number, an array, a series or a dict for each table. `variances` has their squared standard errors
    in the same form, or their covariance matrices. `df` is the analysis's own on a complete table, such as n - p.
    """
    if not (isinstance(df, float) and df == math.inf):
        df = check_number("df", df, 1)
    tables = _by_table("estimates", estimates)
    names = _labels(tables[0]) if tables else None
    Q, U = _aligned("estimates", tables, names), _aligned("variances", _by_table("variances", variances), names)
    if Q.ndim == 2 and U.shape == (*Q.shape, Q.shape[1]):
        U = U.diagonal(axis1=1, axis2=2)
    if len(Q) < 2 or Q.ndim > 2 or Q.shape != U.shape:
        raise ValueError(
            "pool needs estimates from two or more tables, (tables,) or (tables, terms), and a variance for each; "
            f"got shapes {Q.shape} and {U.shape}."
        )
    if not (np.isfinite(Q).all() and np.isfinite(U).all() and (U >= 0).all()):
        raise ValueError("The estimates and variances must be finite, and no variance may be negative.")
    m = len(Q)
    with np.errstate(over="ignore"):
        between = (1 + 1 / m) * Q.var(axis=0, ddof=1)
        total = U.mean(axis=0) + between
    if not np.isfinite(total).all():
        raise ValueError("The estimates are too large for their variance to be computed. Give them in larger units.")
    share = between / np.maximum(total, np.finfo(float).tiny)
    pooled_df = _degrees_of_freedom(share, m, df)
    information = share + (1 - share) * 2 / (pooled_df + 3)
    return Pooled(tuple(names or range(Q[0].size)), Q.mean(axis=0), np.sqrt(total), pooled_df, information)


def _degrees_of_freedom(share: Array, m: int, complete_df: float) -> Array:
    """From the share of the variance that is between tables. Where that is all of it, only their number counts."""
    inverse = share**2 / (m - 1)
    with np.errstate(divide="ignore"):
        if complete_df < math.inf:
            observed_df = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - share)
            inverse = inverse + np.where(share < 1, 1 / observed_df, 0)
        return np.asarray(1 / inverse)[()]


def _by_table(argument: str, values: Any) -> list[Any]:
    """A data frame of any library has a row for each table."""
    if hasattr(values, "iterrows"):
        return [row for _, row in values.iterrows()]
    if hasattr(values, "to_dicts"):
        return list(values.to_dicts())
    if hasattr(values, "to_pylist"):
        return list(values.to_pylist())
    if not np.iterable(values) or isinstance(values, Mapping | str):
        raise ValueError(f"{argument} must have an item for each table; got {values!r:.80}.")
    return list(values)


def _labels(values: Any) -> list[Any] | None:
    return list(values.keys()) if hasattr(values, "keys") else None


def _aligned(argument: str, tables: list[Any], names: list[Any] | None) -> Array:
    """Named terms may come in any order."""
    rows = []
    for i, values in enumerate(tables):
        if names and (own := _labels(values)):
            if set(own) != set(names):
                raise ValueError(f"The {argument} of table {i} differ from the first's in {set(own) ^ set(names)}.")
            values = [values[name][name] if np.ndim(values[name]) else values[name] for name in names]
        rows.append(values)
    return as_numbers(argument, rows)
