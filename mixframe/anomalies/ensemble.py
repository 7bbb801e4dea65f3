"""How odd a row is: its surprise under mixtures of several sizes, none of which was fitted to it.

A row's own cells decide which fold it belongs to, and each fold has an ensemble of mixtures fitted to the other
folds. So a row of the training table is judged just as a fresh one is, and no row needs to be kept.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mixframe.anomalies import calibration
from mixframe.anomalies.scorer import CalibratedScorer, Reference
from mixframe.anomalies.units import Units
from mixframe.common.chunks import chunks
from mixframe.common.types import Array, Labels, Mask
from mixframe.common.workers import parallel_map
from mixframe.data.sampling import GOLDEN
from mixframe.distributions.mixture import FiniteMixture
from mixframe.distributions.stack import Stack
from mixframe.schema.schema import Schema
from mixframe.transforms.encoding import Encoding
from mixframe.transforms.typed import TypedMixture

BINS = 10  # in the histogram of each column
FOLD_WIDTH = 1e-3  # deviations: a change this small moves a row to the next fold, and rounding error does not


def folds_of(Z: Array, count: int, places: Array | None = None) -> Labels:
    """As good as random, but the same for equal rows. `places` says where the columns were in the fitted table."""
    places = np.arange(Z.shape[1], dtype=float) if places is None else places
    key = np.einsum("ij,j->i", np.where(np.isnan(Z), GOLDEN, Z), 2 + np.sin(1 + places**2))
    return np.asarray(np.rint(key / FOLD_WIDTH) % count, dtype=np.intp)


def bins_of(Z: Array, ends: Array) -> Labels:
    """Each cell's place in a flat table of (d, BINS + 1). The bins span the ends, and the last is for missing cells."""
    low, high = ends[:2]
    places = (Z - low) * (BINS / np.maximum(high - low, FOLD_WIDTH))
    places += calibration.TIE  # rounding error must not decide for a value that lies on an edge
    np.fmin(places.clip(0, BINS - 1, out=places), BINS, out=places)
    return np.asarray(places.astype(np.intp) + (BINS + 1) * np.arange(Z.shape[1]))


@dataclass(frozen=True, eq=False)
class FoldEnsemble:
    """The mixtures that judge one fold, from coarse to fine, in standard units.

    `ends`, (4, d), has each column's lowest and highest ordinary value, and the length of the tail at each of those.
    `histograms`, (d, BINS + 1), has what a cell in each bin adds to a row's rarity. A scorer of format 2 has none.
    """

    members: tuple[FiniteMixture, ...]
    ends: Array
    histograms: Array | None = None

    def __post_init__(self) -> None:
        table = self.histograms
        if table is not None and not (table.shape == (self.ends.shape[1], BINS + 1) and np.isfinite(table).all()):
            raise ValueError(f"An anomaly scorer needs a histogram of {BINS} bins for each column.")

    def take(self, columns: Labels) -> "FoldEnsemble":
        members = tuple(member.marginal(columns) for member in self.members)
        histograms = None if self.histograms is None else self.histograms[columns]
        return FoldEnsemble(members, self.ends[:, columns], histograms)

    def rarity(self, Z: Array) -> Array:
        """The surprise of cells taken one by one. Outliers that are many and alike bend mixtures more than this."""
        if self.histograms is None:
            return np.full(len(Z), -np.inf)
        return np.asarray(np.einsum("ij->i", self.histograms.take(bins_of(Z, self.ends))))

    def overshoot(self, Z: Array) -> Array:
        """How far each cell lies past its column's ends, in lengths of the tail there."""
        low, high, below, above = self.ends
        return np.asarray(np.fmax(np.maximum((low - Z) / below, (Z - high) / above), 0))

    def surprise(self, Z: Array, coded: Array) -> Array:
        """In nats. Mixtures blur a column's ends, so a cell that lies past them is charged apart."""
        fit = sum(member.logpdf(coded) for member in self.members) / len(self.members)
        return np.asarray((self.overshoot(Z) ** 2).sum(axis=1) / 2 - fit)

    def average(self, schema: Schema) -> TypedMixture:
        """One mixture of all the members, by their sizes. The coarse one speaks only where the others are lost."""
        weights = np.concatenate([member.weights * member.n_components for member in self.members])
        return TypedMixture(Stack(self.members, weights / weights.sum()), Encoding(schema))


@dataclass(frozen=True, eq=False)
class EnsembleScorer(CalibratedScorer):
    """`missing_costs` has the surprise of a typical cell of each column, which a missing one is charged.

    `calibration` holds the training rows' oddness, negated, and their p-values.
    `cell_dof` is that of the Student's t by which a cell's deviate is read. A scorer of format 2 has none.
    `places` says where each column was in the fitted table, if they have been reordered since.
    """

    units: Units
    ensembles: tuple[FoldEnsemble, ...]
    missing_costs: Array
    calibration: Array
    cell_dof: float | None
    places: Array | None = None

    def __post_init__(self) -> None:
        d, units = len(self.units.schema), self.units
        calibration.checked(self.calibration)
        places = np.arange(d) if self.places is None else self.places
        table = np.vstack(
            [units.centre, units.spread, units.widths, self.missing_costs, places, *(e.ends for e in self.ensembles)]
        )
        lengths = np.vstack([units.spread, *(ensemble.ends[2:] for ensemble in self.ensembles)])
        is_positive = (lengths > 0).all() and (units.widths >= 0).all() and (self.cell_dof is None or self.cell_dof > 0)
        widths = {member.d for ensemble in self.ensembles for member in ensemble.members}
        is_whole = table.shape == (5 + 4 * len(self.ensembles), d) and all(
            ensemble.members for ensemble in self.ensembles
        )
        if not (is_whole and widths == {d} and np.isfinite(table).all() and is_positive):
            raise ValueError(f"An anomaly scorer needs mixtures, finite ends and positive scales for {d} columns.")

    @property
    def order(self) -> Labels:
        """Where each column of the fitted table is now."""
        return np.arange(len(self.missing_costs)) if self.places is None else np.argsort(self.places)

    def reordered(self, columns: Labels) -> "EnsembleScorer":
        """For all the columns, in another order. It gives each row the same answers."""
        units, ensembles = self.units.take(columns), tuple(each.take(columns) for each in self.ensembles)
        places = columns.astype(float) if self.places is None else self.places[columns]
        return EnsembleScorer(units, ensembles, self.missing_costs[columns], self.calibration, self.cell_dof, places)

    def references(self, X: Array, hidden: Mask) -> Iterator[Reference]:
        scales = self.units.categories & ~self.units.labels
        last = np.array([len(cells) - 1 for cells in self.units.common])
        for ensemble, rows, Z, coded in self._by_fold(X):
            Z[hidden[rows]] = coded[hidden[rows]] = np.nan
            ends = np.where(scales, [0 * last, last], ensemble.ends[:2])
            yield Reference(ensemble.average(self.units.schema), rows, coded, ensemble.overshoot(Z), ends)

    def tempered(self, p_values: Array, overshoot: Array) -> Array:
        """A component's spread and shares rest on few rows, so a cell's normal deviate is read as Student's t."""
        if self.cell_dof is None:
            return super().tempered(p_values, overshoot)
        from scipy import special

        return np.asarray(2 * special.stdtr(self.cell_dof, special.ndtri_exp(np.log(p_values / 2) - overshoot)))

    def cells(self, values: Array, j: int) -> Array:
        return self.units.backward(values, j)

    def _by_fold(self, X: Array) -> Iterator[tuple[FoldEnsemble, Labels, Array, Array]]:
        """Each ensemble, the places of the rows that it judges, and those rows as `Units.forward` gives them."""
        Z, coded = self.units.forward(X)
        folds = folds_of(Z, len(self.ensembles), self.places)
        for i, ensemble in enumerate(self.ensembles):
            if len(rows := np.flatnonzero(folds == i)):
                own = Z[rows]
                yield ensemble, rows, own, own if coded is Z else coded[rows]

    def scores(self, X: Array) -> Array:
        """Each row's surprise under the mixtures, and its rarity under the histograms, (2, n)."""
        out = np.empty((2, len(X)))

        def work(part: slice) -> None:
            for ensemble, rows, Z, coded in self._by_fold(X[part]):
                surprise, rarity, missing = ensemble.surprise(Z, coded), ensemble.rarity(Z), np.isnan(Z)
                if missing.any():
                    surprise += (missing * self.missing_costs).sum(axis=1)
                    is_blank = missing.all(axis=1)
                    surprise[is_blank] = rarity[is_blank] = -self.calibration[0, -1] - 1
                out[0, part][rows], out[1, part][rows] = surprise, rarity

        parallel_map(work, chunks(len(X), sum(member.workload for member in self.ensembles[0].members), X.shape[1]))
        return out

    def oddness(self, X: Array) -> Array:
        return np.asarray(self.scores(X).max(axis=0))
