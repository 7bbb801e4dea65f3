"""The model of a study: a mixture of some columns, given the others."""

import functools
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common import views
from mixframe.common.arguments import as_rng, check_count
from mixframe.common.checks import check_matrix
from mixframe.common.deferred import Deferred
from mixframe.common.types import Array, Names, Seed
from mixframe.data.remote import check_in_memory
from mixframe.data.rows import Rows
from mixframe.distributions.membership import Classifier, Membership
from mixframe.family.conditioning import Conditioning
from mixframe.io.tables import Table, as_table
from mixframe.io.text import printable
from mixframe.io.writing import write_table
from mixframe.model import archive, summary
from mixframe.model.model import Model
from mixframe.model.records import encode_records
from mixframe.schema.schema import Schema
from mixframe.studies import coefficients
from mixframe.studies.coefficients import Coefficients
from mixframe.studies.draws import drawn_rows
from mixframe.studies.inputs import in_own_units, term_names
from mixframe.studies.layout import STUDY, Layout


@dataclass(frozen=True, eq=False)
class StudyRecord:
    """What a file holds beside the mixture."""

    layout: Layout
    membership: Membership
    weights: Array
    covariance: Array
    is_robust: bool


@dataclass(frozen=True, eq=False, repr=False)
class StudyModel(views.Summarised):
    """What `Mixture` fits with covariates, a regression, groups, labels or censoring.

    Methods take a table like the fitted one. `groups` is a value for each row, or a column's name; by default it is the
    column that the fit took them from, if the table has it. `weights` are the classes' shares of the fitted units.
    `inner` models the columns of `layout.inner`, and its own weights are the shares at the covariates' means.
    """

    inner: Model
    layout: Layout
    weights: Array
    covariance: Deferred[Array]  # of the coefficients
    is_robust: bool = False  # whether that allows for a survey's weights

    @property
    def schema(self) -> Schema:
        """Of the columns that it models."""
        return self.layout.schema

    @property
    def columns(self) -> Names:
        return self.schema.names

    @property
    def d(self) -> int:
        return len(self.schema)

    @property
    def n_components(self) -> int:
        return self.inner.n_components

    @property
    def n_parameters(self) -> int:
        return self.inner.n_parameters

    @property
    def membership(self) -> Membership:
        assert self.inner.membership
        return self.inner.membership

    @property
    def is_regression(self) -> bool:
        return bool(Conditioning(self.inner.blocks[0].family).roles)

    @functools.cached_property
    def indicators(self) -> Model:
        """The plain mixture of the modelled columns, uncensored, over all the fitted covariates. Ask it anything."""
        if self.is_regression:
            raise ValueError("A regression has no distribution apart from its inputs. See its `coefficients()`.")
        plain = replace(self.inner, membership=None)
        plain = plain.marginal(np.arange(self.d)) if plain.d > self.d else plain
        return Model(plain.blocks, self.weights, self.schema)

    @property
    def classes(self) -> NDArray[Any]:
        """What `predict` chooses among: the labels' names, or else the components' numbers."""
        if not self.layout.labels:
            return np.arange(self.n_components)
        names = self.layout.labels.levels
        return np.array(names, object if any(isinstance(name, str) for name in names) else None)

    @property
    def component_labels(self) -> NDArray[Any]:
        """The class that each component is part of."""
        return self.classes if self.membership.owners is None else self.classes[self.membership.owners]

    # Scores

    def classifier(self) -> Classifier:
        return Classifier(self.inner.distribution, self.membership)

    def logpdf(self, X: Any) -> Array:
        """The log-density of each row alone, given its inputs, (n,). A censored cell counts by its probability."""
        X, design, _ = replace(self.layout, group_column=None).read(_table(X))
        return self.classifier().posterior(X, design)[1]

    def log_likelihood(self, rows: Rows) -> float:
        """Of rows that its layout has read."""
        assert rows.design is not None
        return self.classifier().log_likelihood(rows.X, rows.design)

    def responsibilities(self, X: Any, groups: Any = None) -> Array:
        """The probability that each component produced each row, with the rest of its group, (n, K)."""
        X, design, rows = self.layout.read(_table(X), groups=groups)
        R = np.empty((len(rows), self.n_components))
        R[rows] = design.by_row(self.classifier().posterior(X, design)[0])
        return R

    def class_probabilities(self, X: Any, groups: Any = None) -> Array:
        """The same for each of the `classes`."""
        R, owners = self.responsibilities(X, groups), self.membership.owners
        return R if owners is None else R @ np.eye(len(self.classes))[owners]

    def predict(self, X: Any, groups: Any = None) -> NDArray[Any]:
        """Each row's likeliest class, (n,)."""
        return np.asarray(self.classes[self.class_probabilities(X, groups).argmax(axis=1)])

    def shares(self, given: Any) -> Array:
        """Each component's probability given the covariates alone, (n, K)."""
        table = _given(given)
        layout, blank = Layout(self.schema, self.layout.covariates), np.full((table.shape[0], self.d), np.nan)
        return self.membership.shares(self.inner.weights, layout.read(table, blank).design.terms)

    # Draws

    def sample(self, n: int | None = None, rng: Seed = None, *, given: Any = None, groups: Any = None) -> Any:
        """Draws of the modelled columns, beside the covariates and inputs that they were `given` as a table or a dict.

        They take its rows in turn, by default once each. Limits censor the draws; flagged times are complete.
        """
        return self.sample_labelled(n, rng, given=given, groups=groups)[0]

    def sample_labelled(
        self, n: int | None = None, rng: Seed = None, *, given: Any = None, groups: Any = None
    ) -> tuple[Any, NDArray[Any]]:
        """The same, and the class that made each."""
        layout, sources = self.layout, self.layout.sources
        if given is None and sources:
            raise ValueError(
                f"The model draws given {[each.title for each in sources]}. Pass a table of them as `given`."
            )
        table = _given(given) if given is not None else as_table(np.empty((1 if groups is None else len(groups), 1)))
        if not (m := table.shape[0]):
            raise ValueError("given has no rows.")
        n, flagless = m if n is None else check_count("n", n, 0), [replace(x, flags=None) for x in layout.censoring]
        X, design, rows = replace(layout, censoring=tuple(flagless)).read(
            table, np.full((m, self.d), np.nan), None, groups
        )
        turns = -(-n // m) or 1
        sizes = None if design.sizes is None else np.tile(design.sizes, turns)
        design = replace(design, terms=np.tile(design.terms, (turns, 1)), sizes=sizes)
        X, classes = drawn_rows(self.inner.distribution, self.membership, np.tile(X, (turns, 1)), design, as_rng(rng))
        order = (np.argsort(rows) + m * np.arange(turns)[:, None]).ravel()[:n]
        return self._written(X[order, : self.d], table), self.component_labels[classes[order]]

    def _written(self, X: Array, table: Table) -> Any:
        """Drawn cells and the given ones, in the fitted table's order."""
        columns = dict(zip(self.schema.kept, zip(self.schema, X.T, strict=True), strict=True))
        for each in self.layout.censoring:
            X[:, each.j] = X[:, each.j].clip(each.low, each.high)
            columns |= {each.flags.place: (each.flags.column, np.zeros(len(X)))} if each.flags else {}
        for source in self.layout.sources:
            column, cells = source.written(table)
            columns[source.place] = column, np.resize(cells, len(X))
        own, cells = zip(*(columns[j] for j in sorted(columns)), strict=True)
        library = self.schema.library or (None if all(column.is_quantity for column in own) else "objects")
        return write_table(Schema(own, library=library), np.column_stack(cells), bool(np.isnan(cells).any()))

    # Figures

    @property
    def has_coefficients(self) -> bool:
        return self.is_regression or bool(self.layout.covariates and self.n_components > 1)

    def estimates(self, inner: Model) -> Array:
        """The coefficients of a model like its own, against its own largest class."""
        assert inner.membership
        logits = inner.membership.logits(inner.weights)
        return coefficients.estimates(self.layout, logits, inner.blocks, int(self.weights.argmax()))

    def coefficients(self) -> Coefficients:
        """Those of the membership and of the regressions, with standard errors from the observed information."""
        if not self.has_coefficients:
            raise ValueError("Only a regression, or two or more classes with covariates, have coefficients.")
        reference, block = int(self.weights.argmax()), self.inner.blocks[0]
        keys = tuple(coefficients.keys(self.layout, self.n_components, reference, self.is_regression))
        deviations = own(block.params) if (own := Conditioning(block.family).deviations) else None
        return Coefficients(keys, self.estimates(self.inner), self.covariance(), reference, deviations, self._notes())

    def _notes(self) -> tuple[str, ...]:
        notes = []
        if self.is_regression and (levels := self.schema[0].levels):
            notes.append(f"The regression gives the log-odds that {self.schema.titles[0]!r} is {levels[-1]!r}.")
        if self.is_robust:
            notes.append("The errors allow for the survey's weights.")
        return *notes, summary.prior_note(self.inner.blocks)

    def summary(self) -> str:
        """A table of the components."""
        return views.as_text(self._view())

    def _view(self) -> views.View:
        own = Conditioning((block := self.inner.blocks[0]).family).coefficients
        classes = [
            ["component", "class"],
            *([str(k), repr(name)] for k, name in enumerate(self.component_labels.tolist())),
        ]
        labels = views.Table(classes, 2, layout="Component {} is of {}.") if self.layout.labels else ""
        if not own:
            return [*self.indicators._view(), labels]
        rows = [["component", "weight", "intercept", *map(printable, term_names(self.layout.inputs))]]
        for k, figures in enumerate(in_own_units(self.layout.inputs, own(block.params))):
            rows.append([str(k), f"{self.weights[k]:.3f}", *(f"{each:.4g}" for each in figures)])
        return [views.Table(rows, 0, 1), labels, summary.prior_note([block])]

    def __repr__(self) -> str:
        given = ", ".join(printable(source.title) for source in self.layout.sources)
        if self.is_regression:
            headline = f"{self.n_components} {self.inner.blocks[0].family.title} of {printable(self.schema.titles[0])}"
        else:
            headline = summary.headline(self.indicators.distribution)
        return f"<StudyModel: {headline}{f', given {given}' * bool(given)}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly this path, as a versioned .npz file. An older file survives a failure."""
        record = StudyRecord(self.layout, self.membership, self.weights, self.covariance(), self.is_robust)
        header, arrays = encode_records(record, self.schema, "study")
        archive.write(path, self.inner.distribution, study=(header, self.schema, arrays))


def _table(X: Any) -> Table:
    check_in_memory(X, STUDY)
    check_matrix((table := as_table(X)).shape)
    return table


def _given(given: Any) -> Table:
    """In a dict, one value serves every row."""
    if isinstance(given, dict):
        length = max((len(value) for value in given.values() if np.ndim(value)), default=1)
        given = {name: value if np.ndim(value) else [value] * length for name, value in given.items()}
    return _table(given)


def checked(model: StudyModel) -> StudyModel:
    """A model from a file, if its parts agree."""
    layout, count, owners = model.layout, model.n_components, model.membership.owners
    size = len(model.estimates(model.inner)) * model.has_coefficients
    agreements = [
        *(len(x.names) == len(x.scales) == len(x.centres) for x in layout.covariates + layout.inputs),
        *((x.scales > 0).all() and np.isfinite(x.centres).all() for x in layout.covariates + layout.inputs),
        [c.role for c in layout.inner] == [c.role for c in model.inner.schema],
        model.membership.slopes.shape == (count, len(term_names(layout.covariates))),
        np.isfinite(model.membership.slopes).all(),
        model.weights.shape == (count,) and (model.weights >= 0).all() and abs(model.weights.sum() - 1) < 1e-6,
        model.covariance().shape == (size, size),
        (owners is None) == (layout.labels is None),
        owners is None or (owners.shape == (count,) and set(owners.tolist()) == set(range(len(model.classes)))),
        all(0 <= each.j < model.d for each in layout.censoring),
    ]
    if not all(agreements):
        raise ValueError("the parts of its study do not agree")
    return model
