"""Chooses a table's warp: one that frees its columns of their bounds and, if asked, makes them more nearly normal."""

import math
from collections.abc import Sequence

import numpy as np

from mixframe.common.boxes import everywhere
from mixframe.common.types import Array, Mask, Rng
from mixframe.data.columns import Columns
from mixframe.data.rows import Rows
from mixframe.data.sampling import filled
from mixframe.family.contract import Family
from mixframe.transforms.dequantisation import Dequantisation
from mixframe.transforms.warp import Warp

FEWEST = 10  # fewer cells do not show a column's shape
SIZE = 768  # rows on which the asinh transforms are chosen
COST = 2.0  # nats that a column must gain by its asinh transform


def all_take_warps(families: Sequence[Family]) -> bool:
    return all(family.takes_warps for family in families)


def check_warpable(families: Sequence[Family], box: Array | None, asinh: bool) -> None:
    """Refuse a warp that some of the families need and another does not take."""
    if asinh or (box is not None and any(family.takes_warps for family in families)):
        for family in (family for family in families if not family.takes_warps):
            raise ValueError(
                f"The {family.label} family takes no warp, so it cannot be `Warped`, nor share bounds with others."
            )


def choose_warp(rows: Rows, families: Sequence[Family], box: Array | None, asinh: bool, rng: Rng) -> Warp | None:
    """None if it would change nothing, or if the families keep to their bounds themselves."""
    check_warpable(families, box, asinh)
    if (box is None and not asinh) or not all_take_warps(families):
        return None
    columns, zeros = rows.columns, np.zeros(rows.d)
    low, high = everywhere(rows.d) if box is None else box
    edge = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, columns.centre))
    reach = abs(columns.centre - edge) + columns.step / 4
    cap = np.clip((np.maximum(abs(columns.low - edge), abs(columns.high - edge)) + columns.step) / reach, 1, 20)
    warp = Warp(low, high, np.minimum(columns.step, high - low) / 4, reach, cap, zeros, zeros + 1, zeros, zeros)
    X, w = rows.summary.weighted()
    real = rows.schema.real & (w @ ~np.isnan(X) >= FEWEST)
    if asinh and real.any():
        spread = Dequantisation.of(rows, families, box).spread(rows.summary, rng)
        if spread.n >= FEWEST:
            warp = _with_asinh(warp, spread.X, real)
    return warp if box is not None or warp.is_curved else None


def _with_asinh(warp: Warp, X: Array, wanted: Mask) -> Warp:
    """With an asinh transform for each wanted column that gains by one. It runs straight beyond the column's range."""
    sample, fields = Rows(warp.unbound(X)[0][:, wanted]), np.zeros((4, len(wanted)))
    columns, Y = sample.columns, sample.X[np.linspace(0, sample.n - 1, min(sample.n, SIZE)).astype(np.intp)]
    centre, width = _asinh_parameters(Y, columns)
    # Tenths of a width are precise enough, and give no row's value away.
    tenth = np.where(width, width, np.inf) / 10
    centre = np.where(width, columns.centre + width / 10 * np.rint((centre - columns.centre) / tenth), 0)
    first, last = np.floor((columns.low - centre) / tenth), np.ceil((columns.high - centre) / tenth)
    fields[:, wanted] = centre, width, first / 10 + 0.0, last / 10 + 0.0
    centre, width, first, last = fields
    return warp._replace(centre=centre, width=np.where(width, width, 1), first=first, last=last)


def _asinh_parameters(Y: Array, columns: Columns) -> tuple[Array, Array]:
    """The centre and width of each column's asinh, with a width of zero for none.

    Each is the likeliest of a fixed set under one Gaussian: first alone, then given the other columns. A column is
    judged by its observed cells alone, since filled ones would pile up in its middle.
    """
    d, seen, Y = Y.shape[1], ~np.isnan(Y), filled(Y, np.ones(len(Y)), columns)
    Z, chosen = columns.standardise(Y).T.copy(), np.zeros((2, d))
    choices = {j: _choices(Y[own, j], columns.low[j], columns.high[j]) for j, own in enumerate(seen.T) if own.any()}
    for joint in (False, True, True)[: 3 if 1 < d <= 100 else 1]:
        for j, (centres, widths) in choices.items():
            own, n = seen[:, j], np.count_nonzero(seen[:, j])
            if n < (4 * d if joint else FEWEST) or not len(centres):
                continue
            U = (Y[:, j] - centres[:, None]) / widths[:, None]
            curved = np.vstack([U[-1], np.arcsinh(U)])  # the first is straight
            log_slopes = np.r_[0, -np.log1p(U[:, own] ** 2).mean(axis=1) / 2] - np.log(np.r_[widths[-1], widths])
            trials = curved[:, own]
            middles = trials.mean(axis=1, keepdims=True)
            trials -= middles
            squares = unexplained = np.einsum("ij,ij->i", trials, trials) + 1e-300
            if joint:
                others = np.delete(Z, j, axis=0)[:, own]
                others -= others.mean(axis=1, keepdims=True)
                shared = others @ trials.T
                explained = (shared * np.linalg.solve(others @ others.T + 1e-9 * np.eye(d - 1), shared)).sum(axis=0)
                unexplained = np.maximum(squares - explained, 1e-12 * squares)
            gains = n * (log_slopes - np.log(unexplained) / 2)
            gains[0] += COST
            best = int(gains.argmax())
            Z[j] = (curved[best] - middles[best]) / math.sqrt(squares[best])
            chosen[:, j] = (centres[best - 1], widths[best - 1]) if best else 0
    return chosen[0], chosen[1]


def _choices(values: Array, low: float, high: float) -> tuple[Array, Array]:
    """Centres and widths: logarithms from beyond either end, and centres inside that shorten both tails."""
    if np.ptp(values) <= 1e-14 * abs(values).max():
        return np.empty(0), np.empty(0)
    quantiles = np.quantile(values, [0.1, 0.25, 0.5, 0.75, 0.9])
    scale = max((quantiles[3] - quantiles[1]) / 1.35, 0.01 * values.std())
    beyond = np.array([0.02, 0.1, 0.25, 0.5, 1, 2, 4]) * scale
    widths = np.r_[np.full(2 * len(beyond), 0.05), np.repeat([0.3, 0.8, 2], len(quantiles))] * scale
    return np.r_[low - beyond, high + beyond, np.tile(quantiles, 3)], widths
