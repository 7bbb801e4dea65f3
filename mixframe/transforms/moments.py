"""What each of a block's components is like in the columns' own cells: its moments, and its shares of levels."""

import numpy as np

from mixframe.common.types import Array
from mixframe.distributions import answers
from mixframe.distributions.block import Block
from mixframe.distributions.mixed import tabulated
from mixframe.transforms.encoding import Encoding, gaps, listed

QUANTILES = 128  # of a discrete number, over which the steps that its atoms displace are averaged


def level_shares(block: Block, encoding: Encoding, j: int) -> Array:
    """The probabilities of column j's levels; or of being at no atom, and then at each. A row for each component."""
    has_rest = j in encoding.with_atoms
    count = len(encoding.schema[j].atoms) + 1 if has_rest else len(listed(encoding.schema[j]))
    distributions, order = answers.alone(
        block, np.arange(len(encoding.inner)) == (encoding.indicator(j) if has_rest else j)
    )
    table, rows = tabulated(distributions, block.count, count)
    return np.asarray(table[rows[order]])


def of_rest(block: Block, encoding: Encoding | None) -> Array:
    """Means and standard deviations of the values that are at no atom, (2, K, d). They take no draws."""
    means, variances = answers.spreads(block)
    if not encoding:
        return np.array([means, np.sqrt(variances)])
    (origin, step), d = encoding.affine, len(encoding.schema)
    means, variances = origin + step * means[:, :d], step**2 * variances[:, :d]
    if skipping := [j for j in encoding.with_atoms if len(gaps(encoding.schema[j]))]:
        distributions, order = answers.alone(block, np.isin(np.arange(len(encoding.inner)), skipping))
        U = np.zeros((QUANTILES * block.count, d))  # Only what the skipped steps add comes from these.
        U[:, skipping] = np.reshape(
            [distributions.ppf((i + 0.5) / QUANTILES)[order] for i in range(QUANTILES)], (len(U), -1)
        )
        shape = (QUANTILES, block.count, d)
        cells, plain = (
            each.reshape(shape)[..., skipping] for each in (encoding.numbers(U), origin + step * np.rint(U))
        )
        means[:, skipping] += (cells - plain).mean(axis=0)
        variances[:, skipping] += cells.var(axis=0) - plain.var(axis=0)
    return np.array([means, np.sqrt(np.maximum(variances, 0))])


def of_cells(block: Block, encoding: Encoding | None) -> tuple[Array, Array]:
    """Means and covariances. The correlations of columns with levels or atoms come from fixed draws."""
    if not encoding:
        return answers.moments(block)
    schema, (origin, step), (means, covariances) = encoding.schema, encoding.affine, answers.moments(block)
    d, is_number = len(schema), np.array([column.is_number for column in schema])
    means, covariances = origin + step * means[:, :d], covariances[:, :d, :d] * np.outer(step, step)
    with_table = is_number & np.array([len(column.marks) > 0 for column in schema])
    if with_table.any():
        variances, drawn = covariances.diagonal(0, 1, 2).copy(), []
        for k, U in enumerate(answers.fixed_draws(block)):
            drawn.append(np.atleast_2d(np.cov(encoding.inverse(U).T)))
            skipping = encoding.numbers(U)  # which differs from the plain steps by the atoms that it skips
            plain = origin + step * np.where(
                np.array([column.step > 0 for column in schema]), np.rint(U[:, :d]), U[:, :d]
            )
            means[k] += (skipping - plain).mean(axis=0)
            variances[k] += skipping.var(axis=0) - plain.var(axis=0)
        for j in np.flatnonzero(with_table).tolist():
            means[:, j], variances[:, j] = _tabled_moments(block, encoding, j, means[:, j], variances[:, j])
        drawn_covariances = answers.with_variances(np.array(drawn), np.maximum(variances, 0))
        covariances = np.where(with_table[:, None] | with_table, drawn_covariances, covariances)
    return np.where(is_number, means, np.nan), np.where(is_number[:, None] & is_number, covariances, np.nan)


def _tabled_moments(block: Block, encoding: Encoding, j: int, means: Array, variances: Array) -> tuple[Array, Array]:
    """Column j's mean and variance in each component, from those that it has where it is not at an atom."""
    has_rest = j in encoding.with_atoms
    values = np.r_[0, encoding.schema[j].atoms] if has_rest else listed(encoding.schema[j])
    shares, centres = level_shares(block, encoding, j), np.tile(values, (block.count, 1))
    if has_rest:
        centres[:, 0] = means
    mean = (shares * centres).sum(axis=1)
    return mean, (shares * (centres - mean[:, None]) ** 2).sum(axis=1) + (shares[:, 0] * variances if has_rest else 0)
