"""What each column of a study's table is for, and how a table becomes the families' cells and a design."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mixframe.common.checks import check_size, column_indices, column_label
from mixframe.common.types import Array, Labels
from mixframe.data.design import Design
from mixframe.data.remote import as_rows, check_in_memory
from mixframe.data.resampling import are_frequencies
from mixframe.data.rows import Rows
from mixframe.data.weights import effective_weights
from mixframe.family.conditioning import Roles
from mixframe.io.reading import read_cells
from mixframe.io.tables import Table, as_table
from mixframe.schema.schema import Column, Schema
from mixframe.studies import units
from mixframe.studies.censoring import Censoring, as_limits, is_flag
from mixframe.studies.inputs import Input, Source, check_independent, check_term_count, kinds_by_place, terms_of
from mixframe.type_inference.requests import SupportedTypes, Types

STUDY = "A fit with covariates, a regression, groups, labels or censoring"


class Reading(NamedTuple):
    """The families' cells and the design of some `rows` of a table, in the order of their units."""

    X: Array
    design: Design
    rows: Labels


@dataclass(frozen=True, eq=False)
class Layout:
    """`schema` has the columns that are modelled. A regression has `inputs` and `sizes`, which it calls by its `keys`.

    labels: their names, as levels. `group_column` and `label_column` are where the fitted table held those, if it did.
    Groups that came apart from the table have an empty `group_column`.
    """

    schema: Schema
    covariates: tuple[Input, ...] = ()
    sizes: tuple[Source, ...] = ()
    inputs: tuple[Input, ...] = ()
    keys: tuple[str, ...] = ()
    censoring: tuple[Censoring, ...] = ()
    labels: Column | None = None
    group_column: str | None = None
    label_column: str | None = None

    @functools.cached_property
    def inner(self) -> Schema:
        """The modelled columns, and those that the families are given."""
        size_keys, input_keys = self.keys[: len(self.sizes)], self.keys[len(self.sizes) :]
        roles = [("size", key) for key in size_keys]
        roles += [("term", key) for key, each in zip(input_keys, self.inputs, strict=True) for _ in each.scales]
        schema = replace(self.schema, left_out=())
        if roles or self.censoring:
            schema = schema.named(schema.titles)
        roles += [("side", schema.titles[each.j]) for each in self.censoring]
        return schema.extended(Column(role=role, source=source) for role, source in roles)

    @property
    def sources(self) -> list[Source]:
        """The columns that a draw must be given."""
        every = [*(each.source for each in self.covariates + self.inputs), *self.sizes]
        return list({source.place: source for source in every}.values())

    def modelled(self, table: Table) -> Table:
        """Without the other columns, if they have names."""
        if table.names and self.schema.names:
            return table.take([j for j, name in enumerate(table.names) if name in self.schema.names] or [0])
        return table

    def read(
        self,
        table: Table,
        cells: Array | None = None,
        rows: Labels | None = None,
        groups: Any = None,
        labels: Any = None,
    ) -> Reading:
        """By default of all the rows. `cells` are those of the modelled columns, if they have been read."""
        cells = read_cells(self.schema, self.modelled(table)) if cells is None else cells
        rows, sizes = np.arange(len(cells)) if rows is None else rows, None
        if groups is None and self.group_column and self.group_column in (table.names or ()):
            groups = self.group_column
        if groups is not None:
            rows, sizes = units.grouped(groups, table, rows)
        X = cells if sizes is None and len(rows) == len(cells) and not self.censoring else cells[rows]
        sides = [each.apply(X[:, each.j], table, rows) for each in self.censoring]
        if len(self.inner) > len(self.schema):
            given = (source.cells(table, rows) for source in self.sizes)
            X = np.column_stack([X, *given, terms_of(self.inputs, table, rows), *sides])
        return Reading(np.ascontiguousarray(X, float), self._design(table, rows, sizes, labels), rows)

    def _design(self, table: Table, rows: Labels, sizes: Labels | None, labels: Any) -> Design:
        def of_units(values: Array, what: str, remedy: str) -> Array:
            return values if sizes is None else units.of_groups(values, sizes, rows, what, remedy)

        remedy = "A group has one class, so give it one value, such as its first or its mean."
        terms = [of_units(x.terms(table, rows), f"The covariate {x.source.title!r}", remedy) for x in self.covariates]
        design = Design(np.hstack([np.empty((len(rows if sizes is None else sizes), 0)), *terms]), sizes=sizes)
        if labels is None:
            return design
        if not self.labels:
            raise ValueError("The model was fitted without labels, so its classes have no names. Leave them out.")
        places = units.label_places(self.labels, labels, table, rows)
        places = of_units(places[:, None], "The label", "A group has one class. Mend the labels.")[:, 0]
        return replace(design, labels=np.nan_to_num(places, nan=-1), n_labels=len(self.labels.levels))

    def weighted(self, table: Table, plain: Rows, groups: Any, labels: Any, has_prior: bool = True) -> Rows:
        """The rows to fit, from those of the modelled columns. Counts repeat rows, and other weights are the units'."""
        if labels is None and self.label_column in (table.names or ()):
            labels = self.label_column
        X, design, rows = self.read(table, np.asarray(plain.X, float), _counted(plain), groups, labels)
        w = None if plain.weights is None or (plain.weights[rows] == 1).all() else plain.weights[rows]
        design = replace(design, has_prior=has_prior, is_sampled=w is not None and not are_frequencies(plain))
        if design.sizes is None or w is None:
            design = replace(design, weights=w)
        elif design.is_sampled:
            remedy = 'A survey weighs whole groups. If the weights count repeated rows, say weighting="counts".'
            own = units.of_groups(w[:, None], design.sizes, rows, "sample_weight", remedy)[:, 0]
            design = replace(design, weights=effective_weights(own))
        else:
            design = replace(design, repeats=w)
        design = replace(design, places=rows)
        return Rows(X, design.row_weights, self.inner, unit=plain.unit, weighting=plain.weighting, design=design)

    def require(self, X: Any, **given: Any) -> None:
        """Refuse to go without the fit's `groups` or `labels`, since the figures would be those of another model."""
        check_in_memory(X, STUDY)
        columns = {"groups": self.group_column, "labels": (self.label_column or "") if self.labels else None}
        for argument, value in given.items():
            if value is None and (name := columns[argument]) is not None and name not in (as_table(X).names or ()):
                raise ValueError(f"The model was fitted with {argument}, and X does not hold them. Give {argument}=.")

    def rows(self, X: Any, sample_weight: Any, weighting: str | None, groups: Any = None, labels: Any = None) -> Rows:
        """The same from a user's table."""
        check_in_memory(X, STUDY)
        plain = as_rows(self.modelled(table := as_table(X)), sample_weight, None, self.schema, weighting)
        return self.weighted(table, plain, groups, labels)


def _counted(rows: Rows) -> Labels:
    return np.arange(rows.n) if rows.weights is None else np.flatnonzero(rows.weights)


@dataclass(frozen=True, eq=False)
class Study:
    """What the user asked for, as `Mixture` takes it. `roles` are the family's, if it is a regression."""

    covariates: Any = None
    censored: Any = None
    roles: Roles | None = None
    groups: Any = None
    labels: Any = None
    has_prior: bool = True

    def __post_init__(self) -> None:
        if not (self.censored is None or isinstance(self.censored, Mapping)):
            raise ValueError(
                f'censored must be a dict by column, such as {{"lead": (0.5, None)}}; got {self.censored!r}.'
            )

    def __bool__(self) -> bool:
        has_covariates = self.covariates is not None and np.size(self.covariates) > 0
        return bool(has_covariates or self.censored or self.roles or self.groups is not None or self.labels is not None)

    def read(
        self, X: Any, sample_weight: Any, supported: SupportedTypes, types: Types, weighting: str
    ) -> tuple[Layout, Rows]:
        check_in_memory(X, STUDY)
        check_size((table := as_table(X)).shape)
        names = units.column_of("groups", self.groups, table), units.column_of("labels", self.labels, table)
        roles, censored = self.roles or Roles(()), self.censored or {}

        def places(argument: str, keys: Any) -> list[int]:
            return column_indices(argument, keys, table.shape[1], table.names)

        covariates = places("covariates", () if self.covariates is None else self.covariates)
        inputs, sizes = places("The regression", roles.inputs), places("The regression", roles.sizes)
        requests = dict(zip(places("censored", list(censored)), censored.items(), strict=True))
        flags = {j: places(f"censored[{key!r}]", x)[0] for j, (key, x) in requests.items() if is_flag(x)}
        given = {*covariates, *inputs, *sizes, *flags.values(), *(places("X", name)[0] for name in names if name)}
        modelled = places("The regression", roles.responses) or sorted(set(range(table.shape[1])) - given)
        for j in sorted(given.intersection(modelled) | (requests.keys() - modelled))[:1]:
            fault = "both modelled and given" if j in modelled else "censored, and is not one that the model describes"
            raise ValueError(f"{column_label(j, table.names).capitalize()} is {fault}. Give it one role.")
        if not modelled:
            raise ValueError("X has no column left to model: each is a covariate, a flag, the groups or the labels.")
        kinds = kinds_by_place(table, types, modelled)
        for j in modelled if roles.responses else ():
            own_kinds = supported(j, table.names[j] if table.names else None) if supported else ("real",)
            if (kind := kinds.get(j)) in (None, *own_kinds):
                continue
            if kind not in ("real", "integer") and not isinstance(types, str):
                raise ValueError(
                    f"The response in {column_label(j, table.names)} is {' or '.join(own_kinds)} in this regression, "
                    f"and not {kind!r}. Leave it out of `types`."
                )
            del kinds[j]  # A regression on its codes or its steps would have coefficients in no unit of the table's.
        own = {j: kinds.get(j) if j in modelled else "ignore" for j in range(table.shape[1])}
        own |= dict.fromkeys(requests, "real")
        own_types = types if isinstance(types, Schema) else {j: kind for j, kind in own.items() if kind}
        plain = as_rows(table, sample_weight, supported, own_types, weighting)
        if set(plain.schema.kept) & given or requests.keys() - set(plain.schema.kept):
            raise ValueError("types is the schema of a model whose columns had other roles. Give the types by column.")
        rows, w = _counted(plain), plain.weighted()[1]

        def source(j: int, noun: str, kind: str | Column | None = "real") -> Source:
            return Source.of(table, j, noun, plain.weights, kind)

        def coded(columns: Sequence[int], noun: str) -> tuple[Input, ...]:
            found = tuple(Input.of(source(j, noun, kinds.get(j)), table, rows, w, plain.unit == 1) for j in columns)
            check_term_count(found)
            return found

        def censoring(j: int) -> Censoring:
            place = plain.schema.kept.index(j)
            return (
                Censoring(place, flags=source(flags[j], "flag"))
                if j in flags
                else Censoring(place, *as_limits(*requests[j]))
            )

        layout = Layout(
            plain.schema,
            coded(covariates, "covariate"),
            tuple(source(j, "size") for j in sizes),
            coded(inputs, "input"),
            tuple(map(str, (*roles.sizes, *roles.inputs))),
            tuple(map(censoring, sorted(requests))),
            None if self.labels is None else units.label_names(self.labels, table, rows),
            names[0] or (None if self.groups is None else ""),
            names[1],
        )
        return layout, _checked(layout, layout.weighted(table, plain, self.groups, self.labels, self.has_prior))


def _checked(layout: Layout, rows: Rows) -> Rows:
    assert rows.design is not None
    check_independent(layout.covariates, rows.design.terms)
    check_independent(layout.inputs, rows.X[:, [column.role == "term" for column in rows.schema]])
    for i, each in enumerate(layout.censoring, rows.d - len(layout.censoring)):
        if (rows.X[~np.isnan(rows.X[:, each.j]), i] != 0).all():
            raise ValueError(f"Every cell of {layout.schema.label(each.j)} is censored. Mend its limits or its flags.")
    return rows
