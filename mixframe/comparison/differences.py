"""All that differs between two tables beyond chance, largest first."""

from collections.abc import Callable, Iterable

from mixframe.comparison.alignment import Aligned
from mixframe.comparison.chance import Chance
from mixframe.comparison.columns import missing_shares, shift, shifted_values, unshared_columns, unshared_levels
from mixframe.comparison.finding import Finding
from mixframe.comparison.relations import changed_relations
from mixframe.comparison.rules import broken_rules

# A new kind of finding is one more function here. Each has an equal part of the error rate, to split among its tests.
FINDERS: tuple[Callable[[Aligned, Chance], Iterable[Finding]], ...] = (
    unshared_columns,
    missing_shares,
    unshared_levels,
    shifted_values,
    changed_relations,
    broken_rules,
)
SHIFTS = ("mean", "spread", "share", "below", "above")


def differences(tables: Aligned) -> list[Finding]:
    chance = Chance.of(tables).split(len(FINDERS))
    found = [finding for finder in FINDERS for finding in finder(tables, chance)]
    shifts = {each.columns: each for each in found if each.kind in SHIFTS}
    found = [each for each in found if each.kind not in SHIFTS]
    for i, each in enumerate(found):
        if each.kind.startswith("group") and each.columns[:1] in shifts and _is_confined(tables, each, chance):
            found[i] = each._replace(size=max(each.size, shifts.pop(each.columns[:1]).size))
    return sorted([*found, *shifts.values()], key=lambda each: -each.size)


def _is_confined(tables: Aligned, group: Finding, chance: Chance) -> bool:
    """Whether a column is as it was outside a group, whose change then accounts for the whole column's."""
    y, x = (tables.variables[tables.schema.titles.index(name)] for name in group.columns)
    level = next(cell for cell, label in x.labels.items() if label == group.levels[-1])
    outside = (cells[groups != level] for cells, groups in zip(y.cells, x.cells, strict=True))
    return shift(y, chance.split(len(tables.variables)), *outside) is None
