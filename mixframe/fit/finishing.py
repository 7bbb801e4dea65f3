"""From a fit in the families' coordinates to the model that users get: of the table's columns, with its companions."""

from collections.abc import Sequence
from dataclasses import replace

from mixframe.anomalies.fitting import deferred_scorer
from mixframe.common.types import Array, Rng
from mixframe.data.rows import Rows
from mixframe.distributions.mixture import FiniteMixture
from mixframe.family.contract import Family
from mixframe.fit.em_step import run_em
from mixframe.fit.problem import Part, prepared
from mixframe.fit.starts.shares import model_from_shares
from mixframe.model.model import Model
from mixframe.rules.rule import Rule
from mixframe.schema.schema import Schema
from mixframe.synthesis.missingness import deferred_missingness
from mixframe.transforms.edge_fitting import find_edges
from mixframe.transforms.monotone import under_edges
from mixframe.transforms.table import TableTransform


def in_table_columns(model: Model, transform: TableTransform) -> Model:
    """The model of a table's cells, from that of the families' coordinates."""
    return replace(model, blocks=transform.decoded(transform.unwarped(model.blocks)), schema=transform.schema)


def in_family_columns(model: Model, transform: TableTransform) -> Model:
    """The inverse of `in_table_columns`."""
    blocks = tuple(replace(block, kept=None, transform=None) for block in model.blocks)
    return Model(blocks, model.weights, transform.inner, held=model.held, membership=model.membership)


def with_edges(model: Model, encoded: Rows, schema: Schema) -> Model:
    """A model of the encoded rows of a table of this schema, with its mass beyond their sharp edges folded back."""
    return replace(model, blocks=under_edges(model.blocks, find_edges(model.encoded, encoded, schema)))


def rough_fit(family: Family, rows: Rows, shares: Array, steps: int, rng: Rng) -> FiniteMixture:
    """The `RoughFit` with which the anomaly scorer and the model of missingness are made."""
    start = model_from_shares([Part(prepared(family, rows), shares.shape[1])], rows, shares, rng)
    return run_em(start, rows, steps, 0)[1].encoded


def with_scorer(model: Model, rows: Rows, declared: Sequence[Rule] = (), find_rules: bool = True) -> Model:
    return replace(model, scorer=deferred_scorer(rows, rough_fit, declared, find_rules))


def with_missingness(model: Model, rows: Rows) -> Model:
    return replace(model, missingness=deferred_missingness(model.distribution, rows, rough_fit))
