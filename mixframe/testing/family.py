"""The check of a family."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixframe.common.types import Array
from mixframe.family.components import frozen
from mixframe.family.contract import Family
from mixframe.fit.problem import Part
from mixframe.fit.recipe import Recipe
from mixframe.model.archive import shapes_follow_the_table
from mixframe.plugin.base import Option
from mixframe.testing import densities, fast_paths, learning
from mixframe.testing.assertions import checking, declared, require, require_equal
from mixframe.testing.specimen import Specimen
from mixframe.testing.tables import GROUPS, rows_of, seeded, table_for, widths_for


def check_family(family: str | Family, X: ArrayLike | None = None) -> None:
    """Check a family's mass, and every optional method that it offers against its `log_density`.

    The default tables have one and two columns that suit the family's type and support. If they do not suit
    it otherwise, give X: a few hundred rows, unrounded if they are real, in up to about four columns.
    A family that takes categories gets three columns, which have the types that it takes in turn.
    """
    plugin: Family = declared("family", family)
    with checking(plugin, "init"):
        tables = [table_for(plugin, d) for d in widths_for(plugin)] if X is None else []
    for rows in tables or [_own_table(X)]:
        where = f"(d={rows.shape[1]})"
        with checking(plugin, f"init {where}"):
            specimen = Specimen.started(plugin, rows)
        with checking(plugin, f"log_density {where}"):
            densities.check_log_density(specimen)
            specimen = specimen.nudged()
        with checking(plugin, f"support {where}"):
            densities.check_support(specimen)
        with checking(plugin, f"its mass {where}"):
            densities.check_mass(specimen)
        for method, check in [*densities.CHECKS, *learning.CHECKS, *fast_paths.CHECKS]:
            if specimen.family.offers(method):
                with checking(plugin, f"{method.__name__} {where}"):
                    check(specimen)
        with checking(plugin, f"saving {where}"):
            _check_saving(specimen)
        with checking(plugin, f"a short fit {where}"):
            _check_fit(plugin, rows)


def _own_table(X: ArrayLike | None) -> Array:
    rows = frozen(np.asarray(X))
    rows = rows[:, None] if rows.ndim == 1 else rows
    if rows.ndim != 2 or len(rows) < 100 or not np.isfinite(rows).all():
        raise ValueError(f"X must be a table of at least 100 rows, with no missing cells; got shape {rows.shape}.")
    return rows


def _as_loaded(option: Any, keeps_arrays: bool = False) -> Any:
    """What a model file gives back for a family or one of its options."""
    if isinstance(option, Family | Option):
        return type(option)(
            **{k: _as_loaded(value, isinstance(option, Option)) for k, value in option.options().items()}
        )
    if isinstance(option, np.ndarray) and keeps_arrays:
        return option.astype(float)
    if isinstance(option, np.ndarray | np.generic):
        return _as_loaded(option.tolist())
    if isinstance(option, tuple | list):
        return tuple(map(_as_loaded, option))
    require(
        isinstance(option, str | int | float | None),
        f"an option holds a {type(option).__name__}, but a file keeps only numbers, text, families and tuples of "
        "those. Give a field that `prepare` fills `compare=False`.",
    )
    return option


def _check_saving(s: Specimen) -> None:
    """A file keeps the options and the parameters, and nothing that `prepare` or `anchored` added."""
    family = _as_loaded(s.family)
    loaded = s.block if shapes_follow_the_table(s.block) else replace(s.block, family=family).checked()
    known = s.block.raw_log_density(s.X)
    what = "without what `prepare` added, which no file keeps, log_density"
    require_equal(what, loaded.raw_log_density(s.X), "the prepared family", known)


def _check_fit(family: Family, X: Array) -> None:
    count = min(GROUPS, len(np.unique(X, axis=0)))
    model = Recipe((Part(family, count),), max_iter=1).fit(rows_of(family, X), seeded(), show_progress=False).model
    require(np.isfinite(model.distribution.logpdf(X)).all(), "some of the rows that it was fitted to have no density.")
