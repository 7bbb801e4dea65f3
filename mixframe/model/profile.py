"""What each component is like, column by column, beside the whole table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels
from mixframe.common.views import Table, View, Viewed
from mixframe.distributions.block import Block
from mixframe.family.parameters import Angles, unwrapped
from mixframe.io.text import percent, printable, spread_text, value_text
from mixframe.io.writing import column_objects
from mixframe.model.summary import prior_note
from mixframe.schema.schema import Schema
from mixframe.transforms.typed import TypedMixture, with_marks

DRAWS = 8192  # on which the columns' information is measured, to about a hundredth
PROMINENT = 0.08  # an atom with this probability is worth showing, in text and in pictures
SHOWN_LEVELS = 6  # of one column, in text and in pictures


class Traits(NamedTuple):
    """The figures of K components. A number's mean and deviation, (K, d), are of its values that are at no atom.

    probabilities: for each column those of its levels or its atoms, (K, values).
    """

    weights: Array
    means: Array
    deviations: Array
    probabilities: tuple[Array, ...]

    @classmethod
    def of(cls, model: TypedMixture) -> "Traits":
        means, variances = model.rest_spreads()
        tables = (
            model.mark_probabilities(j) if len(column.marks) else np.empty((model.n_components, 0))
            for j, column in enumerate(model.schema)
        )
        return cls(model.weights, means, np.sqrt(variances), tuple(tables))

    def pooled(self, model: TypedMixture) -> "Traits":
        """Those of the whole mixture, as one component. An angle has its circular mean and deviation."""
        shares = np.array([self.weights * np.maximum(1 - table.sum(axis=1), 1e-300) for table in self.probabilities]).T
        shares /= shares.sum(axis=0)
        means, deviations = (np.where(shares > 0, each, 0) for each in (self.means, self.deviations))
        mean = (shares * means).sum(axis=0, keepdims=True)
        variance = (shares * (deviations**2 + (means - mean) ** 2)).sum(axis=0, keepdims=True)
        for j in np.flatnonzero(periods := column_periods(model)).tolist():
            unit, middle = periods[j] / math.tau, np.nan_to_num(model.support()[0, j], neginf=0) + periods[j] / 2
            resultant = shares[:, j] @ np.exp(1j * means[:, j] / unit - (deviations[:, j] / unit) ** 2 / 2)
            mean[:, j] = unwrapped(unit * np.angle(resultant), middle, periods[j])
            variance[:, j] = 2 * unit**2 * abs(np.log(abs(resultant)))
        return Traits(np.ones(1), mean, variance**0.5, tuple(self.weights[None] @ each for each in self.probabilities))

    def take(self, components: Labels) -> "Traits":
        tables = tuple(table[components] for table in self.probabilities)
        return Traits(self.weights[components], self.means[components], self.deviations[components], tables)


class Statistic(NamedTuple):
    """One figure of every component: "weight", or column j's "mean", "sd" or "probability" of its i-th mark.

    A mean or a deviation counts the `atoms` that are given, and otherwise is of the values that are at none.
    """

    kind: str
    j: int = 0
    i: int = 0
    atoms: tuple[float, ...] = ()

    def of(self, traits: Traits) -> Array:
        """Its values. The components are on the last axis."""
        if self.kind == "probability":
            return traits.probabilities[self.j][..., self.i]
        if self.kind == "weight":
            return traits.weights
        rest, spread = traits.means[..., self.j], traits.deviations[..., self.j]
        if not self.atoms:
            return rest if self.kind == "mean" else spread
        mean, variance = with_marks(traits.probabilities[self.j], np.array(self.atoms), rest, spread**2)
        return mean if self.kind == "mean" else np.sqrt(variance)

    def with_spread(self, traits: Traits) -> tuple[Array, Array]:
        """A mean's values, and the deviations that go with them."""
        return self.of(traits), self._replace(kind="sd").of(traits)


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Viewed):
    """The `traits` of the numbered `components`, and the `overall` ones. Print it, or take its `records`.

    scores: for each column, the share of the uncertainty about a row's component that its cell alone removes.
    note: what the printed table says of a prior.
    """

    schema: Schema
    components: Labels
    traits: Traits
    overall: Traits
    scores: Array
    note: str = ""

    @classmethod
    def of(cls, model: TypedMixture) -> "Profile":
        traits, components = Traits.of(model), np.arange(model.n_components)
        return cls(
            model.schema, components, traits, traits.pooled(model), _information(model), prior_note(model.blocks)
        )

    def take(self, components: Labels) -> "Profile":
        """That of some of the components."""
        return replace(self, components=self.components[components], traits=self.traits.take(components))

    @property
    def order(self) -> list[int]:
        """The columns that vary, most telling first."""
        varying = [j for j, c in enumerate(self.schema) if len(c.marks) != 1 or not (c.levels or c.is_constant)]
        return sorted(varying, key=lambda j: -self.scores[j])

    @property
    def information(self) -> dict[str, float]:
        """The `scores` by the columns' names, in that order."""
        return {self.name(j): float(self.scores[j]) for j in self.order}

    def name(self, j: int) -> str:
        return self.schema.titles[j]

    def lines(self, j: int, most: int | None = None) -> list[Statistic]:
        """Column j's figures, with the `most` marks whose probabilities differ most. Of two, the second says all."""
        column, table = self.schema[j], self.traits.probabilities[j]
        places = np.arange(table.shape[1])
        whole, rest = ([Statistic(kind, j, 0, atoms) for kind in ("mean", "sd")] for atoms in (column.atoms, ()))
        if most and self._is_heaped(j):
            return whole
        if most:
            gaps = self.traits.weights @ abs(table - self.overall.probabilities[j]) + 1e-9 * table.sum(axis=0)
            places = places[1:] if len(column.levels) == 2 else np.sort(np.argsort(-gaps, kind="stable")[:most])
        moments = [] if column.levels or column.is_constant else rest + whole * bool(column.atoms and not most)
        return [Statistic("probability", j, i) for i in places.tolist()] + moments

    def _is_heaped(self, j: int) -> bool:
        """Whether its atoms are only round numbers that many rows happen to share, and so not worth showing."""
        column = self.schema[j]
        return bool(column.atoms and not column.codes and self.overall.probabilities[j].max() < PROMINENT)

    def label(self, line: Statistic) -> str:
        """What a line is called under its column."""
        column = self.schema[line.j]
        if line.kind == "probability":
            return "at " * bool(column.atoms) + value_text(column, column.marks[line.i])
        return "other " * (column.atoms != line.atoms) + line.kind

    def keys(self) -> Iterator[tuple[Statistic, dict[str, Any]]]:
        """Every figure, and the fields that name it in a record."""
        yield Statistic("weight"), {"column": None, "statistic": "weight", "level": None}
        for j in self.order:
            column = self.schema[j]
            levels = column.levels or column_objects(column, column.marks)
            for line in self.lines(j):
                level = levels[line.i] if line.kind == "probability" else None
                name = line.kind if line.kind == "probability" else self.label(line)
                yield line, {"column": self.name(j), "statistic": name, "level": level}

    def records(self) -> list[dict[str, Any]]:
        """A dict for each figure of each component, to make a data frame from. Dates are in their column's `unit`."""
        return [
            key | {"component": k, "value": value, "overall": float(line.of(self.overall)[0])}
            for line, key in self.keys()
            for k, value in zip(self.components.tolist(), line.of(self.traits).tolist(), strict=True)
        ]

    def _view(self) -> View:
        both = self.overall, self.traits
        rows = [["component", "", "all", *map(str, self.components)]]
        rows.append(["share", "", *(f"{w:.1%}" for each in both for w in each.weights)])
        for j in self.order:
            for line in self.lines(j, SHOWN_LEVELS):
                if line.kind == "probability":
                    cells = [percent(p) for each in both for p in line.of(each)]
                elif line.kind == "mean":
                    pairs = (pair for t in both for pair in zip(*line.with_spread(t), strict=True))
                    cells = [spread_text(self.schema[j], *pair) for pair in pairs]
                else:
                    continue
                rows.append([*self.stub(line), *cells])
            rows += self.omitted(j, len(rows[0]))
        note = "Numbers are mean (standard deviation). Beside each column is how much it tells of a row's component."
        return [Table(rows, 2, 3), note, self.note]

    def stub(self, line: Statistic) -> list[str]:
        """The two cells that begin a line of text. The column is named in its first."""
        is_first = line == self.lines(line.j, SHOWN_LEVELS)[0]
        score = f" ({self.scores[line.j]:.0%})" * bool(self.scores.any())
        return [(printable(self.name(line.j)) + score) * is_first, self.label(line)]

    def omitted(self, j: int, width: int) -> list[list[str]]:
        """A line of text for the marks that column j does not show, if there are any."""
        more = len(self.schema[j].marks) - SHOWN_LEVELS
        return [["", f"and {more} more"] + [""] * (width - 2)] * (more > 0 and not self._is_heaped(j))


def column_periods(model: TypedMixture) -> Array:
    """For each column, one turn in its own units if a family takes it for an angle, and otherwise zero."""
    periods = np.max([block_periods(block)[: model.d] for block in model.blocks], axis=0)
    return np.asarray(periods * model.transform.affine[1])


def block_periods(block: Block) -> Array:
    """The same for the columns of one block."""
    own = np.full(block.d, max((k.period for k in block.kinds.values() if isinstance(k, Angles)), default=0.0))
    for factor, columns in block.factors:
        own[columns] = block_periods(factor)
    return own[list(block.kept or range(block.d))]


def _information(model: TypedMixture) -> Array:
    """The mutual information of each column and the component, as a share of the component's entropy."""
    if model.weights.max() > 1 - 1e-12:
        return np.zeros(model.d)
    X, scores = model.draw(DRAWS, np.random.default_rng(0)), []
    for j in range(model.d):
        R = model.marginal(np.array([j])).responsibilities(X[:, [j]])
        before = entropy(R.mean(axis=0))  # of these draws, so that chance in them cancels
        scores.append(max(1 - entropy(R).mean() / before, 0) if before > math.ulp(1) else 0)
    return np.array(scores)


def entropy(shares: Array) -> Array:
    """In nats, along the last axis."""
    return np.asarray(-np.einsum("...k,...k", shares, np.log(shares + 1e-300)))
