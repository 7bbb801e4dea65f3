"""A table's rules for people: each in words, with the rows that break it."""

import functools
import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, overload

import numpy as np

from mixframe.common import views
from mixframe.common.arguments import check_choice
from mixframe.common.checks import check_matrix
from mixframe.common.types import Labels, Mask
from mixframe.common.workers import serial_blas
from mixframe.data.observations import sampled_observations
from mixframe.data.remote import as_rows, is_remote, lazily, over_partitions
from mixframe.io.fields import Field
from mixframe.io.libraries import FRAMES, taken
from mixframe.io.reading import locate_columns, read_cells
from mixframe.io.tables import Table, as_table
from mixframe.rules import search as searching
from mixframe.rules.parsing import declared_rules
from mixframe.rules.rule import Rule
from mixframe.rules.search.inquiry import MOST_ROWS
from mixframe.type_inference.inference import without_left_out_warning
from mixframe.type_inference.requests import Types, every_type

SHOWN_ROWS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Rules(views.Viewed, Sequence[Rule]):
    """The rules that `find_rules` gives. Print them. Rows are numbered by their place in the table, from 0.

    n_rows: how many the table has. n_counted: how many of those the exceptions were counted in.
    """

    _rules: tuple[Rule, ...]
    _exceptions: tuple[Labels, ...]
    n_rows: int
    n_counted: int

    def __len__(self) -> int:
        return len(self._rules)

    @overload
    def __getitem__(self, key: int) -> Rule: ...
    @overload
    def __getitem__(self, key: slice) -> Self: ...
    def __getitem__(self, key: int | slice) -> Rule | Self:
        if isinstance(key, slice):
            return replace(self, _rules=self._rules[key], _exceptions=self._exceptions[key])
        return self._rules[key]

    def broken(self, table: Any) -> Any:
        """Which rows break which rules, as (n, len(self)) booleans. A Dask table gets a lazy answer."""
        answer = functools.partial(_broken, self._rules)
        return lazily(answer, table) if is_remote(table) else answer(table)

    def on(self, table: Any) -> "Rules":
        """The same rules, with their exceptions among all the rows of a table."""
        broken = np.concatenate(over_partitions(functools.partial(_broken, self._rules), table))
        return Rules(self._rules, tuple(map(np.flatnonzero, broken.T)), len(broken), len(broken))

    def records(self) -> list[dict[str, Any]]:
        """For each rule: its text, words, kind and columns, its count of exceptions, and their rows."""
        return [
            {"text": rule.text, "words": rule.words, "kind": rule.kind, "columns": list(rule.columns)}
            | {"exceptions": len(rows), "rows": rows.tolist()}
            for rule, rows in zip(self._rules, self._exceptions, strict=True)
        ]

    def _renumbered(self, numbers: Labels, n_rows: int) -> Self:
        """With another number for each row that was counted."""
        return replace(self, _exceptions=tuple(numbers[rows] for rows in self._exceptions), n_rows=n_rows)

    def _view(self) -> views.View:
        if not self._rules:
            return ["No rules."]
        lines = [(rule.words, _listed(rows)) for rule, rows in zip(self._rules, self._exceptions, strict=True)]
        note = (
            f"The counts are of a sample of {self.n_counted:,} of the {self.n_rows:,} rows. "
            "`on(table)` counts in all of them."
        )
        table = views.Table([("rule", "exceptions"), *lines], 2, layout="{}: {}")
        return [table, note if self.n_counted < self.n_rows else ""]


def find_rules(X: Any, rules: Any = None, *, search: bool = True, types: Types = None) -> Rules:
    """What is exact in a table: sums and products, orders, lookups, cells that do not apply, and weekdays.

    A few wrong rows do not hide a rule, and are listed as its exceptions. The same table gives the same answer.

    Parameters
    ----------
    X : table
        One of more than 50,000 rows is judged by a sample of so many. `Rules.on` then counts in all of them.
    rules : list of str, or None
        Rules that you know, such as "start <= end". They come first. One that the table often breaks is refused.
    search : bool
        Whether to look for more.
    types : dict, str, Schema or None
        Overrides what is inferred, as for `Density`.
    """
    check_choice("search", search, (True, False))
    sample, numbers, n = _sampled(X)
    try:
        with serial_blas, without_left_out_warning():
            rows = as_rows(sample, None, every_type, types, "auto")
            cells = sampled_observations(rows, MOST_ROWS, np.random.default_rng(0)).X
            declared = declared_rules(rules, rows.schema, cells)
            found = searching.search(rows.schema, cells, declared) if search else declared
            return Rules(found, (), 0, 0).on(sample)._renumbered(numbers, n)
    except ValueError as error:
        if len(numbers) < n:
            error.args = (f"In a sample of {len(numbers):,} rows: {error}",)
        raise


def _listed(rows: Labels) -> str:
    if not len(rows):
        return "no exceptions"
    first, s = [*map(str, rows[:SHOWN_ROWS]), *["..."] * (len(rows) > SHOWN_ROWS)], "s" * (len(rows) > 1)
    return f"{len(rows):,} exception{s} (row{s} {', '.join(first)})"


def _broken(rules: tuple[Rule, ...], table: Any) -> Mask:
    """It reads only the columns that the rules name, so a table with names needs no others."""
    if not rules:
        return np.zeros((as_table(table).shape[0], 0), bool)
    schema, used = rules[0].schema, sorted({j for rule in rules for j in rule.places})
    own, found = schema.take(used), as_table(table)
    if own.names and found.names:
        for name in (name for name in own.names if name not in found.names):
            raise ValueError(f"table has no column {name!r}, which a rule names.")
        places = list(map(found.names.index, own.names))
    else:
        found, every = locate_columns(schema, table, "table")
        places = [every[j] for j in used]
    chosen = Table((found.shape[0], len(places)), lambda j: found.column(places[j]), names=own.names)
    cells = np.zeros((len(schema), found.shape[0]))
    cells[used] = read_cells(own, chosen, "table").T
    return np.column_stack([rule.broken(cells) for rule in rules])


def _sampled(table: Any) -> tuple[Any, Labels, int]:
    """About `MOST_ROWS` rows at the most, in memory and still unread; their places; and the count of all rows."""
    if not is_remote(table):
        table = table if hasattr(table, "iloc") else as_table(table)  # which may copy a pandas frame
        check_matrix(table.shape)
        n = table.shape[0]
        return (table, np.arange(n), n) if n <= MOST_ROWS else (*_share_of(MOST_ROWS / n, table), n)
    starts = np.cumsum([0, *over_partitions(len, table)])
    share = MOST_ROWS / max(n := int(starts[-1]), MOST_ROWS)
    pieces, places = zip(*over_partitions(functools.partial(_share_of, share), table), strict=True)
    join = importlib.import_module("pandas").concat if hasattr(pieces[0], "iloc") else np.concatenate
    return join(pieces), np.concatenate([own + start for own, start in zip(places, starts, strict=False)]), n


def _share_of(share: float, table: Any) -> tuple[Any, Labels]:
    n = table.shape[0]
    rows = np.sort(np.random.default_rng(0).choice(n, math.ceil(round(share * n, 6)), replace=False))
    return _taken(table, rows), rows


def _taken(source: Any, rows: Labels) -> Any:
    """Some rows of a table or of a column."""
    if isinstance(source, Table):
        column = functools.cache(lambda j: _taken(source.column(j), rows))
        numbers = None if source.numbers is None else source.numbers[rows]
        return replace(source, shape=(len(rows), *source.shape[1:]), column=column, numbers=numbers)
    if isinstance(source, Field):
        return source.take(rows)
    if hasattr(source, "iloc"):
        return source.iloc[rows]
    library = type(source).__module__.partition(".")[0]
    return taken(library, source, rows) if library in FRAMES[1:] else source[rows]
