"""The family that suits a table's types of column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

from mixframe.api import Array, Columns, Family, Params, Rng, Rows
from mixframe.api.toolkit import Conditioning, Priors, Queries, is_auto, resolve
from mixframe_plugins.families.categorical import Categorical
from mixframe_plugins.families.forms import USUAL, alternative_forms
from mixframe_plugins.families.product import Product

CATEGORIES = Categorical(tree="functional")
UNPREPARED = 'The "auto" family has no parameters until `prepare` has shown it a table. Name a family.'


@dataclass(frozen=True)
class Auto(Family):
    """Becomes the `Product` of a family for each type of column, or that family alone if only one type occurs.

    numbers, counts, categories: the families, or their names, for real, integer and category columns.
        With numbers="auto" they are Gaussian, and where rows are few `Mixture` chooses their covariance and tails.
    """

    name = "auto"
    types = ("real", "integer", "category", "date")
    numbers: str | Family = "auto"
    counts: str | Family = "negative_binomial"
    categories: str | Family = CATEGORIES

    def __post_init__(self) -> None:
        families = self._families()
        for (kind, family), option in zip(families.items(), ("numbers", "counts", "categories"), strict=True):
            if kind not in family.types:
                raise ValueError(f"{option} must be a family that takes {kind} columns; got {family.label}.")
        vars(self).update(
            normalised=all(family.normalised for family in families.values()),
            takes_holes=all(Queries(family).takes_holes for family in families.values()),
            smooth=all(family.smooth for family in families.values()),
            takes_warps=all(family.takes_warps for family in families.values()),
            bounded=families["real"].bounded,
            rounding=families["real"].rounding,
        )

    def _families(self) -> dict[str, Family]:
        numbers = USUAL if is_auto(self.numbers) else self.numbers
        choices = {"real": numbers, "integer": self.counts, "category": self.categories}
        return {kind: resolve("family", choice) for kind, choice in choices.items()}

    def with_options(self, **options: Any) -> Self:
        """Options that are not its own are those of the family for real columns."""
        own = {name: options.pop(name) for name in self.options() if name in options}
        family = replace(self, **own)
        return replace(family, numbers=family._families()["real"].with_options(**options)) if options else family

    def without_prior(self) -> Self:
        numbers, counts, categories = (Priors(family).without_prior() for family in self._families().values())
        return replace(self, numbers=numbers, counts=counts, categories=categories)

    def censored(self) -> Self:
        numbers = self._families()["real"]
        if not (censored := Conditioning(numbers).censored):
            raise ValueError(f'The {numbers.label} family cannot take censored numbers. Use numbers="gaussian".')
        return replace(self, numbers=censored())

    def rivals(self, rows: Rows, count: int) -> Sequence[Sequence[Family]]:
        d = int(rows.schema.real.sum())
        groups = alternative_forms(rows.total, count, d) if d and is_auto(self.numbers) else []
        return [[replace(self, numbers=numbers) for numbers in group] for group in groups]

    def prepare(self, columns: Columns) -> Family:
        families = self._families()
        places: dict[str, list[int]] = {kind: [] for kind in families}
        for j, column in enumerate(columns.schema):
            places.get(column.type, places["real"]).append(j)
        groups = [(families[kind], own) for kind, own in places.items() if own]
        return (groups[0][0] if len(groups) == 1 else Product(*groups)).prepare(columns)

    def is_fixed(self, d: int) -> bool:
        return False

    def parameters(self, d: int) -> NoReturn:
        raise ValueError(UNPREPARED)

    def init(self, X: Array, R: Array, rng: Rng) -> NoReturn:
        raise ValueError(UNPREPARED)

    def log_density(self, params: Params, X: Array) -> NoReturn:
        raise ValueError(UNPREPARED)
