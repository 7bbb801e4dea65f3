"""Saved models, of which a study's and a synthetic copy's answer fewer questions than a mixture does."""

from dataclasses import replace
from typing import TYPE_CHECKING

import mixframe as mf

if TYPE_CHECKING:
    from mixframe.cli.table import FileColumns, Table
    from mixframe.studies.inputs import Source


def mixture(model: "mf.Model | mf.StudyModel | mf.ChainModel", question: str, reads_cells: bool = False) -> "mf.Model":
    """The model, or a study's indicators, for a command or an option that only mixtures answer.

    One that `reads_cells` would take a censored cell for an exact one.
    """
    if isinstance(model, mf.ChainModel):
        raise ValueError(
            f"a synthetic copy's model only draws rows and gives their log-density; for {question}, "
            "make a model with `mixframe fit`"
        )
    if not isinstance(model, mf.StudyModel):
        return model
    if model.is_regression:
        raise ValueError(
            f"a regression has no distribution apart from its inputs; for {question}, fit without --regress"
        )
    if reads_cells and model.layout.censoring:
        raise ValueError(f"{question} would take the model's censored cells for exact ones; fit without --censored")
    return replace(model.indicators, schema=modelled(model))


def modelled(model: "mf.Model | mf.StudyModel") -> "mf.Schema":
    """Its schema, which does not count the columns that a study is given among those left out."""
    if not (isinstance(model, mf.StudyModel) and model.columns):
        return model.schema
    given = [*(source.title for source in model.layout.sources + flags(model)), *filter(None, units(model).values())]
    return replace(model.schema, left_out=tuple(each for each in model.schema.left_out if each.name not in given))


def flags(model: "mf.StudyModel") -> list["Source"]:
    return [each.flags for each in model.layout.censoring if each.flags]


def units(model: "mf.StudyModel") -> dict[str, str | None]:
    return {"groups": model.layout.group_column, "labels": model.layout.label_column}


def schema_of(sources: list["Source"]) -> "mf.Schema":
    """That of some columns that a study is given."""
    if not all(source.column.name for source in sources):
        raise ValueError("the model is given columns that have no names; fit it to a table that names them")
    return mf.Schema(tuple({source.title: source.column for source in sources}.values()))


def given(model: "mf.StudyModel", table: "Table", sources: list["Source"]) -> "FileColumns":
    """Those columns of the table, and its groups if it has them, under the model's names."""
    schema, groups, columns = schema_of(sources) if sources else None, model.layout.group_column, {}
    if groups and table.spelling(groups) in table.names:
        [columns[groups]] = table.given({groups: "id"}).values()
    return columns | (dict(zip(schema.titles, table.columns_like(schema).values(), strict=True)) if schema else {})
