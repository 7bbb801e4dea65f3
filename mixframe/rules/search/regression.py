"""Finds the few columns of which another is an exact linear function, despite missing cells and wrong rows."""

from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels, Mask

ROWS = 600  # of one regression
CANDIDATES, MOST_CANDIDATES = 20, 128  # its inputs: the most related, and any more that are closely so
CLOSE = 0.3  # a partial correlation
TRIMMED = 0.03  # the share of the rows that each pass leaves out
PASSES = (1, 0.4, 0.2, 0.15)  # the residuals' spread, beside the column's, above which each pass gives up
NEEDED = 30  # the square of a term's t statistic
PRECISION = 1e-13  # of a sum of squares
EXACT = 1e-11  # the share of a sum of squares that is left by numbers written to seven digits


class Relation(NamedTuple):
    """The `coefficients` times the columns at some `places`, of which the target is first, are nearly constant."""

    places: Labels
    coefficients: Array
    values: Array  # (places, rows), of the rows that keep it


class Regressions:
    """Of some `values`, (d, n), which may be missing."""

    def __init__(self, values: Array) -> None:
        self.values, self.seen = values, ~np.isnan(values)
        rising, counts = np.sort(values, axis=1), self.seen.sum(axis=1)
        marks = (np.outer(counts - 1, [0, 0.02, 0.5, 0.98, 1]) + 0.5).astype(np.intp)
        least, low, middle, high, most = np.take_along_axis(rising, marks, axis=1).T
        self.scales = np.where(high > low, high - low, most - least)
        self.varies = self.scales > 0
        self.Z = (values - middle[:, None]) / np.where(self.varies, self.scales, 1)[:, None]
        filled = np.nan_to_num(self.Z)
        gram = _centred_gram(filled, _weights(filled)) + 1e-300 * np.eye(len(values))
        ridge = 1e-6 if values.shape[1] > 2 * len(values) else 0.1
        plain = _correlations(gram)
        self.partial = abs(_correlations(np.linalg.inv(plain + ridge * np.eye(len(values)))))
        self.closeness = self.partial + abs(plain) / 2

    def _chosen(self, target: int, scores: Array, count: int) -> tuple[list[int], Labels]:
        """The target and the columns of the highest scores, if enough rows have them all; and those rows."""
        places, rows = [target], self.seen[target]
        enough = min(rows.sum() // 4, ROWS // 3)
        for j in np.argsort(-scores)[: min(count, np.count_nonzero(scores))].tolist():
            if np.count_nonzero(both := rows & self.seen[j]) >= max(enough, 3 * len(places) + 6):
                places.append(j)
                rows = both
        return places, np.flatnonzero(rows)[: max(ROWS, 10 * len(places))]

    def relation(self, target: int, is_input: Mask) -> Relation | None:
        """If the most related columns leave a little unexplained, those that are most related to that get a turn."""
        is_input = is_input & self.varies & (np.arange(len(is_input)) != target)
        count = int(np.clip((self.partial[target] * is_input > CLOSE).sum(), CANDIDATES, MOST_CANDIDATES))
        places, rows = self._chosen(target, self.closeness[target] * is_input, count)
        if not (found := self._fitted(np.array(places), rows)) or is_input.sum() < len(places):
            return found
        residuals = found.coefficients @ found.values
        if residuals.std() < 1e-9 * self.scales[target]:
            return found
        rest = found.coefficients @ self.values[found.places] - residuals.mean()
        rest = np.nan_to_num(rest).clip(-4 * residuals.std(), 4 * residuals.std())
        Z = np.nan_to_num(self.Z).clip(-1, 1)
        scores = abs(Z @ (rest - rest.mean())) / (Z.std(axis=1) + 1e-300)
        scores[found.places] = np.inf
        places, rows = self._chosen(target, np.where(is_input, scores, 0), len(found.places) + CANDIDATES // 2)
        return self._fitted(np.array(places), rows)

    def _fitted(self, places: Labels, rows: Labels) -> Relation | None:
        if len(places) < 2:
            return None
        Z = self.Z[np.ix_(places, rows)]
        weights, kept = _weights(Z), np.ones(len(rows), bool)
        for most in PASSES:
            gram = _centred_gram(Z, w := weights * kept)
            ridged = gram[1:, 1:] + PRECISION * (gram.trace() + 1e-200) * np.eye(len(gram) - 1)
            residuals = Z[0] - np.linalg.solve(ridged, gram[0, 1:]) @ Z[1:]
            squares = (residuals - w @ residuals / w.sum()) ** 2 * weights
            if not squares[kept].sum() < most**2 * gram[0, 0]:
                return None
            last = int((1 - TRIMMED) * len(rows)) - 1
            kept = squares <= max(np.partition(squares, last)[last], PRECISION * gram[0, 0] / len(rows))
        if not (inputs := _needed(_centred_gram(Z, weights * kept), int(kept.sum()))):
            return None
        places, Z = places[[0, *inputs]], Z[[0, *inputs]][:, kept]
        Z = Z - Z.mean(axis=1, keepdims=True)
        slopes = np.linalg.lstsq(Z[1:].T, Z[0], rcond=None)[0]
        coefficients = np.r_[1, -slopes] / self.scales[places] * self.scales[places[0]]
        return Relation(places, coefficients, self.values[np.ix_(places, rows[kept])])


def _weights(Z: Array) -> Array:
    """No row has more leverage than one at the edge of the others."""
    return np.asarray(1 / abs(Z).max(axis=0).clip(1, 1e100) ** 2)


def _centred_gram(Z: Array, w: Array) -> Array:
    roots = (Z - (Z @ w / w.sum())[:, None]) * np.sqrt(w)
    return np.asarray(roots @ roots.T)


def _correlations(gram: Array) -> Array:
    roots = np.sqrt(gram.diagonal())
    return np.asarray(gram / roots / roots[:, None])


def _needed(gram: Array, n: int) -> list[int]:
    """The inputs of column 0: forward selection takes an independent set, and backward elimination prunes that."""
    left, chosen, floor = gram.copy(), list[int](), PRECISION * gram[0, 0]
    while left[0, 0] > floor:
        is_open = left.diagonal()[1:] > 100 * PRECISION * gram.diagonal()[1:] + 1e-200
        if not is_open.any():
            break
        gains = left[0, 1:] ** 2 / left.diagonal()[1:].clip(1e-200)
        chosen.append(j := 1 + int(np.argmax(np.where(is_open, gains, -1))))
        left -= np.outer(left[j], left[j] / left[j, j])
    if len(chosen) > 2 and (pair := _best_pair(gram, max(2 * left[0, 0], EXACT * gram[0, 0]))):
        chosen = pair
    noise = NEEDED * max(left[0, 0], floor) / max(n - len(chosen), 1)
    while chosen:
        inverse = np.linalg.inv(gram[np.ix_(chosen, chosen)])
        losses = (inverse @ gram[chosen, 0]) ** 2 / inverse.diagonal()
        if losses.min() > noise:
            break
        del chosen[losses.argmin()]
    return chosen


def _best_pair(gram: Array, most: float) -> list[int]:
    """Two inputs that leave no more of column 0, if there are any. Selection may take a long way round them."""
    r = _correlations(gram + 1e-200 * np.eye(len(gram)))
    own, apart = r[0, 1:], 1 - r[1:, 1:] ** 2
    gains = np.where(apart > 1e-6, (own - own[:, None] * r[1:, 1:]) ** 2 / apart.clip(1e-6), 0)
    left = 1 - own[:, None] ** 2 - gains
    i, k = np.unravel_index(left.argmin(), left.shape)
    return sorted({int(i) + 1, int(k) + 1}) if left[i, k] * gram[0, 0] <= most else []
