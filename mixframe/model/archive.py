"""A mixture's part of the model file: its blocks, its anomaly scorer and its missingness."""

import json
import os
import re
from dataclasses import fields, replace
from typing import Any

import numpy as np

from mixframe.anomalies.calendar import Calendar, Part
from mixframe.anomalies.ensemble import EnsembleScorer, FoldEnsemble
from mixframe.anomalies.table_scorer import CalendarView, RuleChances, TableScorer
from mixframe.anomalies.units import Units, is_label
from mixframe.common.arguments import check_count
from mixframe.common.checks import MAX_COLUMNS
from mixframe.common.deferred import Deferred
from mixframe.common.types import Array, Mask
from mixframe.data.columns import Columns
from mixframe.distributions import routes
from mixframe.distributions.block import Block
from mixframe.distributions.integrals import Frame, Integrals, Mass
from mixframe.distributions.mixture import FiniteMixture
from mixframe.distributions.stack import mixture_of
from mixframe.family.contract import Family
from mixframe.family.parameters import Simplex
from mixframe.model.container import CannotOpen, Folder, decode_schema, encode_schema, write_file
from mixframe.model.records import decode_records, encode_records
from mixframe.plugin import registry
from mixframe.plugin.base import Option
from mixframe.schema.schema import Schema
from mixframe.synthesis.missingness import Missingness
from mixframe.transforms.edges import Edges
from mixframe.transforms.encoding import Encoding
from mixframe.transforms.monotone import Monotone
from mixframe.transforms.typed import TypedMixture
from mixframe.transforms.warp import Warp

MOST_NATS = 1000  # for each column; no density that float64 can hold has a larger logarithm


def write(
    path: str | os.PathLike[str],
    model: TypedMixture,
    held: Mask | None = None,
    calibration: Array | None = None,
    scorer: TableScorer | None = None,
    missingness: Missingness | None = None,
    study: tuple[Any, Schema, dict[str, Any]] | None = None,
) -> None:
    """In the oldest version of the format that can hold the model. A study has records, a schema and arrays."""
    store, schema = _Store(), model.schema
    entries = store.entries(model)
    header: dict[str, Any] = {"version": 1, "columns": schema.names, "blocks": entries}
    is_plain = replace(schema, is_encoded=False) == Schema.plain(len(schema), schema.names)
    has_edges = any(Monotone.of(block).edges for block in model.blocks)
    if not is_plain or scorer or missingness or has_edges or re.search('"(prepared|kind)":', json.dumps(entries)):
        header |= {"version": 2, "schema": encode_schema(schema)}
    if (scorer and _needs_version_3(scorer)) or any(
        c.pools or c.is_local or c.form or c.label is not None for c in schema
    ):
        header["version"] = 3
    arrays: dict[str, Any] = _arrays(model) | {"held": held, "calibration": calibration}
    if scorer:
        own_header, own_arrays = _scorer_contents(scorer, store, schema)
        header, arrays = header | own_header, arrays | own_arrays
    if missingness:
        header["holes"] = {"columns": missingness.columns.tolist(), "blocks": store.entries(missingness.density)}
        arrays |= {f"holes/{name}": array for name, array in _arrays(missingness.density).items()}
    if study:
        header |= {
            "version": 3,
            "schema": encode_schema(schema),
            "study": study[0],
            "modelled": encode_schema(study[1]),
        }
        arrays |= study[2]
    arrays |= {name: array.astype(float) for name, array in store.arrays.values()}
    write_file(path, header, {name: x for name, x in arrays.items() if x is not None}, "Use fewer components.")


def _arrays(model: FiniteMixture) -> dict[str, Any]:
    arrays: dict[str, Any] = {"weights": model.weights}
    for i, block in enumerate(model.blocks):
        arrays |= {f"{i}.{name}": value for name, value in block.params.items()}
        arrays |= {f"{i}:held.{name}": mask for name, mask in block.held.items()}
        arrays |= {f"{i}:{name}": values for name, values in (block.frame._asdict() if block.frame else {}).items()}
        own = Monotone.of(block)
        arrays |= {f"{i}:warp": own.warp, f"{i}:edges": own.edges.table() if own.edges else None}
        if not block.family.normalised:
            arrays[f"{i}:mass"] = [
                block.integrals.log_mass,
                block.mass.error if block.mass else np.full(block.count, np.nan),
            ]
    return arrays


def _needs_version_3(scorer: TableScorer) -> bool:
    """Every scorer does, but one that came from an older file and still has its columns in their order."""
    return scorer.mixtures.places is not None or scorer.mixtures.cell_dof is not None


def _scorer_contents(scorer: TableScorer, store: "_Store", schema: Schema) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its part of the header, and its arrays."""

    def entries(mixtures: EnsembleScorer) -> list[Any]:
        return [list(map(store.entries, ensemble.members)) for ensemble in mixtures.ensembles]

    header: dict[str, Any] = {"judge": entries(scorer.mixtures)}
    arrays = _ensemble_arrays(scorer.mixtures, "judge")
    if not scorer.is_plain:
        arrays["judge/overall"] = scorer.calibration
    if scorer.view:
        calendar, mixtures = scorer.view
        parts = list(map(vars, calendar.parts))
        header["calendar"] = {"places": calendar.places, "parts": parts, "judge": entries(mixtures)}
        arrays |= _ensemble_arrays(mixtures, "judge/calendar")
    if scorer.rules.rules:
        header["rules"], own = encode_records(scorer.rules, schema, "judge/rules")
        arrays |= own
    return header, arrays


def _ensemble_arrays(scorer: EnsembleScorer, folder: str) -> dict[str, Any]:
    arrays = {
        "columns": [scorer.units.centre, scorer.units.spread, scorer.missing_costs],
        "calibration": scorer.calibration,
        "places": scorer.places,
        "widths": scorer.units.widths if scorer.units.widths.any() else None,
        "cell_dof": scorer.cell_dof,
    }
    arrays |= {f"common.{j}": cells for j, cells in enumerate(scorer.units.common) if len(cells)}
    for i, ensemble in enumerate(scorer.ensembles):
        arrays |= {f"{i}/ends": ensemble.ends, f"{i}/histograms": ensemble.histograms}
        for j, member in enumerate(ensemble.members):
            arrays |= {f"{i}/{j}/{name}": array for name, array in _arrays(member).items()}
    return {f"{folder}/{name}": array for name, array in arrays.items()}


def shapes_follow_the_table(block: Block) -> bool:
    """Whether the family needs what `prepare` told it, such as a count of levels, to declare its parameters."""
    try:
        return type(block.family)(**block.family.options()).parameters(block.d) != block.kinds
    except Exception:  # a family that is not prepared may raise anything
        return True


class _Store:
    """Turns families into JSON. The arrays of their `Option`s, which may be large and shared, are set aside by name."""

    def __init__(self) -> None:
        self.arrays: dict[int, tuple[str, Any]] = {}

    def entries(self, model: FiniteMixture) -> list[dict[str, Any]]:
        return list(map(self._entry, model.blocks))

    def _entry(self, block: Block) -> dict[str, Any]:
        family = self.encode(block.family)
        if shapes_follow_the_table(block):
            names = [field.name for field in fields(block.family) if field.init and not field.compare]
            family["prepared"] = {name: self.encode(getattr(block.family, name), "array") for name in names}
        return {"family": family, "count": block.count, "d": block.d, "kept": block.kept}

    def encode(self, value: Any, arrays: str = "list") -> Any:
        """A family, or one of its fields. An array becomes a plain "list", a marked "array", or is "stored"."""
        if isinstance(value, np.ndarray) and arrays == "stored":
            return {"stored": self.arrays.setdefault(id(value), (f"options/{len(self.arrays)}", value))[0]}
        if isinstance(value, np.ndarray) and arrays == "array":
            return {"array": value.tolist()}
        if isinstance(value, Columns) and arrays == "array":
            return {"facts": {name: self.encode(fact, arrays) for name, fact in vars(value).items()}}
        if isinstance(value, Schema) and arrays == "array":
            return encode_schema(value)
        if isinstance(value, Family | Option):
            cls = registry.registered(value.kind).get(value.label)
            if cls is None or (cls.__module__, cls.__qualname__) != (type(value).__module__, type(value).__qualname__):
                raise ValueError(f"To save {type(value).__name__}, give it a `name` and pass it to mixframe.register.")
            is_family = isinstance(value, Family)
            options = {key: self.encode(x, "list" if is_family else "stored") for key, x in value.options().items()}
            return {"name": value.name, "options": options} | ({} if is_family else {"kind": value.kind})
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, tuple | list):
            return [self.encode(item) for item in value]
        if isinstance(value, str | int | float | None):
            return value
        raise ValueError(
            f"The option {value!r} cannot be saved: options are numbers, text, plugins and tuples of those."
        )


def contents(folder: Folder, header: dict[str, Any]) -> dict[str, Any]:
    """The fields of the model."""
    schema = _decode(folder, header.get("schema", header["columns"]))
    return {
        "blocks": _blocks(folder, header["blocks"]),
        "weights": folder.array("weights"),
        "schema": schema,
        "held": folder.optional("held", bool),
        "calibration": folder.optional("calibration"),
        "scorer": Deferred(_scorer(folder.within("judge"), header, schema)) if "judge" in header else None,
        "missingness": Deferred(_missingness(folder.within("holes"), header["holes"], schema))
        if "holes" in header
        else None,
    }


def _mixture(folder: Folder, entries: list[Any]) -> FiniteMixture:
    blocks, weights = _blocks(folder, entries), folder.array("weights")
    is_whole = weights.shape == (sum(block.count for block in blocks),) and len({b.width for b in blocks}) == 1
    if not is_whole or Simplex().fault(weights):
        raise ValueError("the weights and blocks of a mixture do not agree")
    return mixture_of(blocks, weights)


def _missingness(folder: Folder, entry: dict[str, Any], schema: Schema) -> Missingness:
    columns, density = np.array(schema.places("holes", entry["columns"]), np.intp), _mixture(folder, entry["blocks"])
    if not len(columns) or density.d != len(Encoding(schema).inner) + len(columns):
        raise ValueError("the distribution of its missing cells has the wrong columns")
    return Missingness(columns, density)


def _scorer(folder: Folder, header: dict[str, Any], schema: Schema) -> TableScorer:
    mixtures, view, rules = _ensemble_scorer(folder, header["judge"], schema), None, RuleChances()
    if "calendar" in header:
        entry = header["calendar"]
        parts = tuple(Part(check_count("place", part["place"], 0), part["name"]) for part in entry["parts"])
        calendar = Calendar(schema, tuple(check_count("place", j, 0) for j in entry["places"]), parts)
        view = CalendarView(calendar, _ensemble_scorer(folder.within("calendar"), entry["judge"], calendar.inner))
    if "rules" in header:
        rules = decode_records(header["rules"], RuleChances, schema.take(mixtures.order.tolist()), folder, "rules")
    is_plain = not (view or rules.rules or folder.has("overall"))
    scorer = TableScorer(mixtures, mixtures.calibration if is_plain else folder.array("overall"), view, rules)
    if scorer.is_plain != is_plain:
        raise ValueError("its anomaly scorer has lost its rules or its calendar")
    return scorer


def _ensemble_scorer(folder: Folder, entries: list[Any], schema: Schema) -> EnsembleScorer:
    def ensemble(own: Folder, members: list[Any]) -> FoldEnsemble:
        mixtures = tuple(_mixture(own.within(j), each) for j, each in enumerate(members))
        return FoldEnsemble(mixtures, own.array("ends"), own.optional("histograms"))

    centre, spread, missing_costs = folder.array("columns")
    ensembles = tuple(ensemble(folder.within(i), each) for i, each in enumerate(entries))
    labels, widths = np.array([is_label(column) for column in schema]), folder.optional("widths")
    names = (f"common.{j}" if labels[j] or folder.has(f"common.{j}") else None for j in range(len(schema)))
    common = tuple(folder.array(name) if name else np.empty(0) for name in names)
    units = Units(centre, spread, np.zeros(len(schema)) if widths is None else widths, common, labels)
    cell_dof = folder.array("cell_dof").item() if folder.has("cell_dof") else None
    calibration, places = folder.array("calibration"), folder.optional("places")
    return EnsembleScorer(units, ensembles, missing_costs, calibration, cell_dof, places)


def _blocks(folder: Folder, entries: list[Any]) -> tuple[Block, ...]:
    array, optional = folder.array, folder.optional
    blocks = []
    for i, entry in enumerate(entries):
        family, d = _decode(folder, entry["family"]), check_count("d", entry["d"], 1, MAX_COLUMNS)
        params = {name: array(f"{i}.{name}") for name in family.parameters(d)}
        mass = None if family.normalised else Mass(*array(f"{i}:mass"))
        frame = Frame(*(array(f"{i}:{name}") for name in Frame._fields)) if folder.has(f"{i}:centres") else None
        held = {name: mask for name in params if (mask := optional(f"{i}:held.{name}", bool)) is not None}
        warp = Warp(*array(f"{i}:warp")) if folder.has(f"{i}:warp") else None
        count, kept = check_count("count", entry["count"]), _decode(folder, entry["kept"])
        if not (kept is None or (isinstance(kept, tuple) and kept)):
            raise ValueError("a marginal has no list of columns")
        edges = Edges() if (knots := optional(f"{i}:edges")) is None else Edges.from_table(knots)
        block = Block(family, params, count, d, mass, frame, held, kept).checked()
        if warp or edges:
            block = replace(block, transform=Monotone(block.width, warp, edges).checked())
        blocks.append(_tried(block))
    return tuple(blocks)


@np.errstate(all="ignore")
def _tried(block: Block) -> Block:
    """The block, once its kernel has taken it, or it has a place and a density. No kind of parameter promises those."""
    if (boxes := block.family.support(block.params)) is not None and (boxes[:, 0] > boxes[:, 1]).any():
        raise ValueError("a component's box is inside out")
    if not block.family.normalised:
        for centres, scales, skews in (block.integrals.frame, Integrals(block).frame):
            if not ((abs(np.linalg.slogdet(scales)[1]) < 300 * block.d).all() and (abs(skews) < 1).all()):
                raise ValueError("a component has no extent")
            if (block.raw_log_density(centres[:4])[0] - block.integrals.log_mass > MOST_NATS * block.d).any():
                raise ValueError("a component's density does not agree with its mass")
    elif block.kept is None and block.family.offers(Family.kernel):
        routes.kernel(block, np.full(block.count, 1 / block.count)).logpdf(np.empty((0, block.d)), np.empty(0))
    return block


def _decode(folder: Folder, value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decode(folder, item) for item in value)
    if not isinstance(value, dict):
        return value
    if "stored" in value:
        return folder.option(value["stored"])
    if "array" in value:
        return np.array(value["array"])
    if "facts" in value:
        return Columns(**{name: _decode(folder, fact) for name, fact in value["facts"].items() if name != "atoms"})
    if "columns" in value:
        return decode_schema(value)
    try:
        cls = registry.lookup(Option.kind if "kind" in value else Family.kind, value["name"])
    except ValueError as error:
        raise CannotOpen(f"install or register the plugin that it uses. {error}") from None
    return cls(
        **{key: _decode(folder, option) for key, option in (value["options"] | value.get("prepared", {})).items()}
    )
