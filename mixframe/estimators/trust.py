"""How far a `Density` can be trusted, in sentences. They rest on what its search has already measured."""

import math

import numpy as np

from mixframe.common.views import counted
from mixframe.comparison.finding import listed
from mixframe.data.rows import Rows
from mixframe.selection.stack import Stacking

FEW_ROWS = 50  # with fewer, fresh rows often score several standard errors below the held-out ones
ROWS_A_COLUMN = 10  # with fewer, a table's own rows score a nat or more above fresh ones


def trust_sentences(result: Stacking, rows: Rows, n: float, is_weighted: bool) -> list[str]:
    """`rows` are the table's, before any encoding, and n is how many observations the search took them for."""
    fitted = (
        f"Fitted to {'the equivalent of ' * is_weighted}{counted(rows.total, 'row')} of {counted(rows.d, 'column')}"
    )
    left_out = [f"column {place}" if name is None else name for name, place, _ in rows.schema.left_out]
    is_wide = rows.d > 1 and n < ROWS_A_COLUMN * rows.d
    return [
        f"{fitted}, leaving out {listed(left_out)}." if left_out else f"{fitted}.",
        *_scores(result, is_wide),
        *_warnings(result, n, is_wide),
        "The components only shape the density. They are not sub-populations.",
    ]


def _scores(result: Stacking, is_wide: bool) -> list[str]:
    if (n := len(result.row_scores)) < 2:
        return ["There was no row to hold out, so the score says nothing of fresh rows."]
    shares = result.row_weights / result.row_weights.sum()
    error = float(np.linalg.norm(shares * (result.row_scores - result.score))) * math.sqrt(n / (n - 1))
    places = max(2, 1 - math.floor(math.log10(error))) if error > 1e-4 else 4
    lines = [
        f"Held-out rows have a mean log-density of {result.score:z.{places}f}, with standard error {error:.{places}f}."
    ]
    if result.tried == 1:
        return lines
    if not is_wide:  # where one component fits so poorly that even pure noise would show a gain
        gain, simple = _gain(result), f"a candidate with only {counted(result.baseline.n_components, 'component')}"
        amount = f"{gain:.{places}f}" if gain > max(2 * error, 10**-places) else "not clearly"
        lines.append(f"That is {amount} better than {simple}.")
    lines.append("The same rows chose the weights, which flatters the score a little.")
    return lines


def _gain(result: Stacking) -> float:
    n = min(len(result.row_scores), len(result.baseline_scores))
    return float(np.average(result.row_scores[:n] - result.baseline_scores[:n], weights=result.row_weights[:n]))


def _warnings(result: Stacking, n: float, is_wide: bool) -> list[str]:
    lines = []
    if n < FEW_ROWS:
        lines.append("With so few rows, fresh ones may score several standard errors lower.")
    if is_wide:
        lines.append(
            f"There are fewer than {ROWS_A_COLUMN} rows for each column, so the columns' relations are poorly known."
        )
    if result.ran_out_of_time:
        lines.append("The time_budget ran out. A longer one may find a better fit.")
    elif result.largest_won and n >= FEW_ROWS:
        size = counted(result.largest_won, "component")
        lines.append(f"The best candidate, with {size}, was the largest of its kind, so a larger one might do better.")
    return lines
