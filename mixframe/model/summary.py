"""A model in words and as a table."""

from collections import Counter
from collections.abc import Sequence

from mixframe._ext import kernels
from mixframe.common.types import Array
from mixframe.common.views import Table, View
from mixframe.distributions.block import Block
from mixframe.family.contract import Family
from mixframe.family.learning import Priors
from mixframe.io.text import percent, printable, spread_text, value_text
from mixframe.transforms.monotone import is_warped
from mixframe.transforms.typed import TypedMixture


def headline(model: TypedMixture) -> str:
    """Such as "3 (gaussian x categorical) over mass, sex"."""
    counts = Counter[str]()
    for block in model.blocks:
        family = _family(block)
        counts["warped " * is_warped(block) + (f"({family})" if " x " in family else family)] += block.count
    if names := model.schema.names:
        columns = ", ".join(map(printable, names[:6])) + (f" and {model.d - 6} more" if model.d > 6 else "")
    else:
        columns = f"{model.d} column{'s' * (model.d > 1)}"
    return f"{' + '.join(f'{count} {label}' for label, count in counts.items())} over {columns}"


def view(model: TypedMixture) -> View:
    """One line for each component."""
    columns = [
        ["component", *map(str, range(model.n_components))],
        ["family", *(_family(block) for block in model.blocks for _ in range(block.count))],
        ["weight", *(f"{w:.3g}" if w < 1e-3 else f"{w:.3f}" for w in model.weights)],
    ]
    means, variances = model.rest_spreads()
    for j, title in enumerate(model.schema.titles):
        columns.append([printable(title), *_described(model, j, means[:, j], variances[:, j] ** 0.5)])
    table = Table(list(zip(*columns, strict=True)), 0, 1)
    varying = [column for column in model.schema if not column.is_constant]
    notes = {
        "Numbers are mean (standard deviation).": any(not column.levels for column in varying),
        "A category has its likeliest level.": any(column.levels for column in varying),
        'A column with atoms has its likeliest, and "else" is for the values at none.': any(c.atoms for c in varying),
    }
    return [table, *(note for note, applies in notes.items() if applies), prior_note(model.blocks)]


def prior_note(blocks: Sequence[Block]) -> str:
    """One sentence if a family has a prior, and otherwise nothing. It goes by options, which a saved model keeps."""
    families = [family for block in blocks for family in _leaves(block) if _has_prior(family)]
    if not families:
        return ""
    if all(_can_drop_prior(family) for family in families):
        return "Fitted figures include a prior; Mixture and select leave it out with maximum_likelihood=True."
    return "Fitted figures include a prior."


def _leaves(block: Block) -> list[Family]:
    """The families that learn something. A product goes by its factors."""
    own = [] if block.factors or block.family.is_fixed(block.d) else [block.family]
    return own + [family for factor, _ in block.factors for family in _leaves(factor)]


def _has_prior(family: Family) -> bool:
    priors = Priors(family)
    weights = priors.weights(1)
    on_weights = type(weights) is not kernels.PseudoRows or weights.rows.any()
    return bool(on_weights or (priors.log_prior and family.options().get("prior", True)))


def _can_drop_prior(family: Family) -> bool:
    try:
        return not _has_prior(Priors(family).without_prior())
    except ValueError:  # it refuses prior=0
        return False


def _family(block: Block) -> str:
    """A product goes by its factors."""
    return " x ".join(dict.fromkeys(_family(factor) for factor, _ in block.factors)) or block.family.title


def _described(model: TypedMixture, j: int, means: Array, deviations: Array) -> list[str]:
    """Column j in each component."""
    column = model.schema[j]
    values = column.marks
    if len(values) == 1 and (column.levels or column.is_constant):
        return [value_text(column, values[0])] * model.n_components
    if not len(values):
        return [spread_text(column, mean, sd) for mean, sd in zip(means, deviations, strict=True)]
    likeliest = [f"{value_text(column, values[p.argmax()])}: {percent(p.max())}" for p in model.mark_probabilities(j)]
    if column.levels or column.is_constant:
        return likeliest
    return [
        f"{atom}, else {spread_text(column, *rest)}" for atom, *rest in zip(likeliest, means, deviations, strict=True)
    ]
