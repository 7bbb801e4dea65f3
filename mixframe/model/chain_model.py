"""The immutable model that a `Synthesizer` fits: a chain behind a schema."""

import functools
import os
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from mixframe.chain.chain import Chain
from mixframe.chain.given import draw_given
from mixframe.common.arguments import as_rng, check_choice, check_count
from mixframe.common.types import Array, Names, Rng, Seed
from mixframe.common.views import GAP, Summarised, Table, View, as_text, counted
from mixframe.common.workers import serial_blas
from mixframe.data.remote import is_remote, lazily
from mixframe.io.reading import read_cells
from mixframe.io.writing import rounded_cells, write_table
from mixframe.model import chain_archive
from mixframe.rules.rule import Rule
from mixframe.schema.schema import Schema
from mixframe.synthesis.copies import given_cells, keeping, refuse_given
from mixframe.synthesis.keys import Key, widened
from mixframe.synthesis.withholding import pool_unknown

QUESTIONS = [
    "cdf",
    "cell_p_values",
    "condition",
    "cov",
    "entropy",
    "explain",
    "impute",
    "level",
    "level_probabilities",
    "marginal",
    "mean",
    "oddness",
    "p_values",
    "ppf",
    "predict",
    "profile",
    "responsibilities",
    "sample_labelled",
]


@dataclass(frozen=True, eq=False, repr=False)
class ChainModel(Summarised):
    """The distribution of a table's whole rows, as each column's given the columns before it.

    It scores rows and draws them. A missing cell is an outcome like any other, and is not summed out. The `keys` are
    no part of the distribution: scores pass over them, and draws make them afresh.
    """

    chain: Chain
    schema: Schema
    keys: tuple[Key, ...] = ()

    @property
    def columns(self) -> Names:
        """The names of the columns that it models, if they have any."""
        return self.schema.names

    @property
    def d(self) -> int:
        """The number of those."""
        return len(self.schema)

    @property
    def rules(self) -> tuple[Rule, ...]:
        """Those that every draw keeps."""
        return self.chain.rules

    def logpdf(self, X: Any) -> Array:
        """The log-density of each row, (n,). An unknown level counts as its column's pool, if that has one."""
        if is_remote(X):
            return lazily(self.logpdf, X)  # type: ignore[no-any-return]
        cells = np.array(read_cells(self.schema, X), order="F")
        for own, column in zip(cells.T, self.schema, strict=True):
            pool_unknown(column, own)
        return self.chain.logpdf(cells)

    def pdf(self, X: Any) -> Array:
        """The density of each row, (n,)."""
        return np.exp(self.logpdf(X))

    def sample(
        self, n: int | None = None, rng: Seed = None, *, given: Any = None, holes: bool = True, first_key: int = 0
    ) -> Any:
        """n independent draws, as a table like the fitted one.

        `given` fixes some columns, as a dict or a frame. The draws take its rows in turn, by default once each.
        With `holes`, cells are missing as they were in the fitted table. Without, each is drawn given that it is not.
        Keys count on from `first_key`, which is the number of rows that earlier parts of the same copy have.
        """
        check_choice("holes", holes, (True, False))
        fixed = None if given is None else given_cells(self.schema, given)
        if n is None:
            n = 1 if fixed is None else len(fixed)
        n, first_key = check_count("n", n, 0), check_count("first_key", first_key, 0)
        return write_table(*self.drawn(n, as_rng(rng), fixed, holes, first_key), has_missing=True)

    def drawn(self, n: int, rng: Rng, given: Array | None, holes: bool, first_key: int = 0) -> tuple[Schema, Array]:
        """The cells of n rows, keys included, and the schema by which to write them."""
        schema = self.schema
        with serial_blas:
            if given is None:
                X = self.chain.draw(n, rng, holes)
            else:
                self._check_given(given)
                schema, X = keeping(schema, given), draw_given(self.chain, given[np.arange(n) % len(given)], rng, holes)
        return widened(schema, X, self.keys, [key.draw(n, first_key, rng, holes) for key in self.keys])

    def drawn_levels(self, j: int) -> Array:
        """The cells of those levels of a column that some rows had."""
        link = self.chain.links[j]
        assert link
        return self.schema[j].cells if link.source else link.model.marks

    def _check_given(self, given: Array) -> None:
        if not len(given):
            raise ValueError("given has no rows.")
        is_off = (rounded_cells(self.schema, given) != given) & ~self.schema.real & ~np.isnan(given)
        for j, column in enumerate(self.schema):
            low, high = column.bounds or (-np.inf, np.inf)
            is_wrong = is_off[:, j] | (given[:, j] < low) | (given[:, j] > high)
            if column.levels:
                is_wrong |= ~np.isin(given[:, j], self.drawn_levels(j)) & ~np.isnan(given[:, j])
            refuse_given(self.schema, j, is_wrong, low, high)

    def summary(self) -> str:
        """The columns in the order in which they are drawn, each with what it is drawn from; and then the rules."""
        return as_text(self._view())

    def _view(self) -> View:
        chain, titles = self.chain, list(self.schema.titles)
        for each in chain.hidden:
            titles.append(f"{titles[each.j].partition(' (')[0] if each.j >= self.d else titles[each.j]} ({each.part})")
        lines = [("column", "trees", "most related of the earlier columns")]
        for link in filter(None, (chain.links[j] for j in chain.order.tolist() if j < self.d)):
            inputs = [i for i in link.source.places if i != link.j] if link.source else link.model.inputs.columns[:3]
            lines.append((titles[link.j], str(link.n_trees), ", ".join(titles[i] for i in inputs)))
        rules = Table([[str(rule)] for rule in self.rules], has_header=False, ends_in_words=True, layout="  {}")
        return [
            Table(lines, ends_in_words=True),
            *([GAP, "Every draw keeps these rules:", rules] if self.rules else []),
        ]

    def __repr__(self) -> str:
        counts = {
            "column": self.d,
            "tree": sum(link.n_trees for link in self.chain.links if link),
            "rule": len(self.rules),
        }
        return f"<ChainModel: {', '.join(counted(count, noun) for noun, count in counts.items())}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly this path, as a versioned .npz file. An older file survives a failure."""
        chain_archive.write(path, self.chain, self.schema, self.keys)

    def _refuse(self, question: str, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(
            f"A Synthesizer's model only scores whole rows and draws them. For `{question}`, fit a mixframe.Density."
        )


for _question in QUESTIONS:
    setattr(ChainModel, _question, functools.partialmethod(ChainModel._refuse, _question))
