"""The first stage of inference: from what kind of values a column holds, how its cells are to be made."""

import itertools
import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mixframe.common.checks import EXACT, MAX_LEVELS, column_label
from mixframe.common.types import Array, Names
from mixframe.io.fields import Field, is_code, is_inexact, spelled
from mixframe.io.reading import REMEDY, STRAY_REMEDY, Texts, field_cells
from mixframe.io.tables import Table
from mixframe.schema.dates import DIGITS, coarsest_unit, finest_unit, keeps_local_time
from mixframe.schema.scalars import plain_level
from mixframe.schema.schema import Column, LeftOut, Schema
from mixframe.type_inference.digits import HOLDERS, are_dates, date_like_columns, telling_days
from mixframe.type_inference.numbers import FEW
from mixframe.type_inference.requests import TypeRequest
from mixframe.type_inference.ties import SHARED

SHORT_FORM = re.compile("%-?[Ho]:%M")
IDENTIFIER = re.compile(r"(?i:(.*[\W_])?id|id[\W_].*|index|row_?(name|number)?s?|unnamed: 0)|.*[a-z\d](Id|ID)")
NEARLY_ALL = 0.9  # text with this many different values for each row names the rows
STRAY = 50  # a word among this many different numbers does not make them text
AMOUNT = re.compile(r"[-+(]?[$€£¥] ?-?[\d.,]+\)?|[-+]?[\d.,]*\d(\s?[%$€£¥]|\s[A-Za-zµ°/]{1,4})|[-+]?[\d.,]*\d,\d[\d.]*")
DISTINCT, IGNORED, EMPTY = "most rows have a value that is nearly their own", "types says so", "nothing is observed"


class ColumnSummary(NamedTuple):
    """A small summary of a column, or of its part in one partition.

    `labels` stop just past the limit on levels. `distinct` counts all of them, and `seen` the cells. Of dates in
    text, `forms` has the ways to read them, and `doubt` the refusal to make if several ways remain. Of dates
    such as 20240131, `days` has those that tell them from other numbers.
    """

    scalar: str = "float64"
    dtype: str | None = None
    seen: int = 1
    labels: tuple[Any, ...] | None = None
    distinct: int = 0
    spells_numbers: bool = True
    has_codes: bool = False
    ordered: bool = False
    unit: str | None = None
    zone: str | None = None
    is_local: bool = False
    forms: Mapping[str, str] = {}
    doubt: str = ""
    days: tuple[float, ...] = ()
    label: Any = None


def summarised(table: Table, w: Array | None, requests: Sequence[TypeRequest]) -> list[ColumnSummary]:
    """Of each column, by the rows that have weight."""
    summaries = []
    are_plain = table.numbers is not None and not may_be_inexact(table)
    takes_dates = any("date" in request.allowed for request in requests)
    date_like = set(date_like_columns(table.numbers, w).tolist() if takes_dates and table.numbers is not None else ())
    for j, request in enumerate(requests):
        if request.forced == "ignore":
            summaries.append(ColumnSummary())
        elif are_plain and table.numbers is not None and request.allowed != ("date",) and j not in date_like:
            dtype = table.dtypes[j] if table.dtypes else table.numbers.dtype
            summaries.append(
                ColumnSummary("float64" if dtype.itemsize > 8 else dtype.name, dtype.name if table.dtypes else None)
            )
        else:
            field, where = table.field(j), column_label(j, table.names)
            if request.allowed == ("real",) and (field.is_date or field.labels is not None):
                remedy = STRAY_REMEDY if "category" in request.supported else REMEDY
                field_cells(Column(), field, where, remedy)  # which refuses by row
            summaries.append(_field_summary(field, w, request, where))
    return (
        [each._replace(label=x) for each, x in zip(summaries, table.labels, strict=True)] if table.labels else summaries
    )


def _dated(summary: ColumnSummary, dates: Field) -> ColumnSummary:
    is_local = keeps_local_time(dates.values, dates.zone)
    unit = coarsest_unit(dates.values, dates.zone, is_local)
    return summary._replace(unit=unit, zone=dates.zone, is_local=is_local, spells_numbers=False)


def _field_summary(whole: Field, w: Array | None, request: TypeRequest, where: str) -> ColumnSummary:
    field = whole if w is None else whole.only(w > 0)
    summary = _summary(field.labelled() if field.is_date and request.allowed == ("category",) else field)
    insist, is_text = request.allowed == ("date",), field.scalar == "text" and field.dtype != "Categorical"
    if "date" in request.allowed and (digits := _digits_summary(summary, field, insist)):
        return digits
    if "date" in request.allowed and not field.is_date and len(field.values) and (insist or is_text):
        fitted = request.forced.form if isinstance(request.forced, Column) else None
        texts = Texts.of(field.labelled(), fitted or (DIGITS if field.labels is None else ""), insist)
        if (stray := texts.stray(where)) and insist:
            raise ValueError(f"{stray} {STRAY_REMEDY}")
        if stray and len(texts.labels) > STRAY:
            warnings.warn(f"{stray} So the column is read as text. Mend such cells to fit dates.", stacklevel=7)
        if texts.times and not texts.times.stray:
            forms = texts.times.forms if is_text else {}
            return _dated(summary, texts.dates())._replace(forms=forms, doubt=texts.doubt(where))
    if len(request.allowed) > 1 and _has_strays(summary):
        field_cells(Column(), whole, where)
    return summary


def _digits_summary(summary: ColumnSummary, field: Field, insist: bool) -> ColumnSummary | None:
    """If all are dates such as 20240131. It still serves as that of numbers, since they may prove too few to tell."""
    if not (summary.seen and summary.spells_numbers and field.scalar in HOLDERS) or summary.has_codes:
        return None
    numbers = field.values if summary.labels is None else np.array(list(map(spelled, summary.labels)))
    if field.dtype == "Categorical" or not (insist or len(date_like_columns(numbers[:, None]))):
        return None
    texts = Texts.of(field.labelled(), DIGITS, insist=True)
    if not texts.times or texts.times.stray:
        return None
    days = telling_days(map(float, texts.labels))
    return _dated(summary, texts.dates())._replace(forms=texts.times.forms, days=days, spells_numbers=True)


def _has_strays(summary: ColumnSummary) -> bool:
    """Whether it is numbers but for a word or two, such as "n/a", which are then more likely errors than levels."""
    labels = summary.labels or ()
    if summary.spells_numbers or summary.scalar == "categorical" or len(labels) <= STRAY:
        return False
    words = itertools.islice((x for x in labels if spelled(x) is None or is_code(x)), len(labels) // STRAY + 1)
    return STRAY * sum(1 for _ in words) < len(labels)


def may_be_inexact(table: Table) -> bool:
    """Whether its `numbers` have whole ones that float64 rounds."""
    X = np.asarray(table.numbers)
    wide = [j for j, dtype in enumerate(table.dtypes) if dtype.kind in "iu" and dtype.itemsize == 8]
    return is_inexact(X) or any(abs(X[:, j]).max(initial=0) >= EXACT for j in wide if X.dtype.kind == "f")


def _summary(field: Field) -> ColumnSummary:
    summary = ColumnSummary(field.scalar, field.dtype, len(field.values), ordered=field.ordered, zone=field.zone)
    if field.is_date:
        return _dated(summary, field)
    if field.labels is None:
        return summary
    if field.scalar == "categorical":  # which keeps its unused levels
        used = list(range(len(field.labels)))
    else:
        used = np.flatnonzero(np.bincount(field.values)).tolist()
    labels = [plain_level(field.labels[i]) for i in used]
    spells = all(spelled(label) is not None for label in labels)
    return summary._replace(
        labels=tuple(labels[: MAX_LEVELS + 1]),
        distinct=len(labels),
        spells_numbers=spells,
        has_codes=spells and any(map(is_code, labels)),
    )


def joined(parts: Sequence[ColumnSummary]) -> ColumnSummary:
    """Of a column, from those of its partitions."""
    if len(parts := [part for part in parts if part.seen] or parts[:1]) == 1:
        return parts[0]
    labelled, units = [part for part in parts if part.labels is not None], [part.unit for part in parts if part.unit]
    floats = [part for part in parts if part.scalar == "float64"]  # as integers are held beside missing cells
    labels = tuple(dict.fromkeys(label for part in labelled for label in part.labels or ()))
    if len({part.labels for part in labelled}) > 1 and not parts[0].ordered:
        labels = _sorted(labels)
    ways = [way for way in parts[0].forms if all(way in part.forms for part in parts)]
    forms = {way: max((part.forms[way] for part in parts), key=len) for way in ways}
    is_dated = len(units) == len(parts) and (bool(forms) or not all(part.forms for part in parts))
    if len({next(iter(part.forms), None) for part in parts}) > 1 and any(part.doubt for part in parts):
        units.append("datetime64[D]")  # 01/02 was the first of a month, and may now be its second day
    is_local = all(part.is_local for part in parts)
    if not is_local and any(part.is_local for part in parts):
        units.append("datetime64[m]")  # a zone's whole hours need not be UTC's
    return (labelled or floats or parts)[0]._replace(
        seen=sum(part.seen for part in parts),
        labels=labels[: MAX_LEVELS + 1] if labelled else None,
        distinct=sum(part.distinct for part in parts),
        spells_numbers=all(part.spells_numbers for part in parts),
        has_codes=any(part.has_codes for part in parts),
        unit=finest_unit(units) if is_dated else None,
        is_local=is_local,
        forms=forms,
        days=telling_days(day for part in parts for day in part.days),
        doubt=max(part.doubt for part in parts) if len(forms) > 1 else "",
    )


def _sorted(labels: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(sorted(labels, key=lambda label: (isinstance(label, str), label)))


def _warn_of_amounts(labels: Sequence[Any], where: str) -> None:
    """Which sign or unit means what, and whether a comma is a decimal mark, is for the user to say."""
    probes = labels[:: len(labels) // STRAY + 1]
    if 2 * len(amounts := [x for x in probes if isinstance(x, str) and AMOUNT.fullmatch(x.strip())]) > len(probes):
        warnings.warn(
            f"Read {where} as text, for cells such as {amounts[0]!r}. Remove the signs, units or separators to fit "
            'numbers, or give it the type "category".',
            stacklevel=7,
        )


def _composed(labels: tuple[Any, ...]) -> tuple[Any, ...]:
    """With one of each text's spellings in Unicode, which no reader could tell apart."""
    return tuple({unicodedata.normalize("NFC", x) if isinstance(x, str) else x: x for x in labels}.values())


def may_be_free_text(distinct: int, rows: float) -> bool:
    """Whether there are values enough for half of the rows to have rare ones."""
    return 2 * (SHARED - 1) * distinct > rows


def too_many_levels(where: str) -> ValueError:
    return ValueError(
        f"X has more than {MAX_LEVELS:,} levels in {where}, which is the limit. Group the rare ones, or leave the "
        "column out with `types`."
    )


def drafted(summaries: Sequence[ColumnSummary], requests: Sequence[TypeRequest], names: Names, library: str) -> Schema:
    """A schema that reads the table. Its numbers are all real so far."""
    columns, left_out = [], []
    for j, (summary, request) in enumerate(zip(summaries, requests, strict=True)):
        name = names[j] if names else None
        column = _draft(summary, request, name, column_label(j, names))
        if isinstance(column, str):
            left_out.append(LeftOut(name, j, column))
        else:
            columns.append(column)
    check_some_kept(columns, left_out)
    return Schema(tuple(columns), library=library, left_out=tuple(left_out))


def drafted_column(table: Table, j: int, request: TypeRequest, name: str | None) -> Column | None:
    """One column alone, unless it is to be left out."""
    requests = [request if i == j else TypeRequest(request.supported, "ignore") for i in range(table.shape[1])]
    column = _draft(summarised(table, None, requests)[j], request, name, column_label(j, table.names))
    return None if isinstance(column, str) else column


def check_some_kept(columns: Sequence[Column], left_out: Sequence[LeftOut]) -> None:
    if not columns:
        raise ValueError(f"Every column of X is left out: {describe_left_out(left_out)}. Give one a type with `types`.")


def describe_left_out(left_out: Sequence[LeftOut]) -> str:
    return ", ".join(f"{f'column {j}' if name is None else repr(name)} ({reason})" for name, j, reason in left_out)


def _may_be_codes(summary: ColumnSummary, name: str | None) -> bool:
    """Whether what reads as dates or times may well be something else."""
    if DIGITS in summary.forms.values():
        return not are_dates(summary.days, bool(IDENTIFIER.fullmatch(name or "")))
    # A few texts such as 1:10 and 1:40 may be ratios or verses. If they are times, they serve as well as levels.
    return len(summary.labels or ()) <= FEW and any(map(SHORT_FORM.fullmatch, summary.forms.values()))


def _draft(summary: ColumnSummary, request: TypeRequest, name: str | None, where: str) -> Column | str:
    """A column, or the reason to leave it out."""
    if request.forced == "ignore":
        return IGNORED
    labels, is_number = summary.labels, summary.spells_numbers and not summary.has_codes
    allowed = (request.of_number() if is_number else request).allowed
    stored: dict[str, Any] = {"name": name, "scalar": summary.scalar, "dtype": summary.dtype, "label": summary.label}
    if isinstance(given := request.forced, Column) and given.levels:
        return replace(given, **stored)
    if summary.unit and "date" in allowed and (len(allowed) == 1 or not _may_be_codes(summary, name)):
        if summary.doubt:
            raise ValueError(summary.doubt)
        stored["form"] = next(iter(summary.forms.values()), None)
        counted = given if isinstance(given, Column) and given.unit else summary
        return Column("date", unit=counted.unit, zone=summary.zone, is_local=counted.is_local, **stored)
    if "category" in allowed and summary.scalar == "bool":
        return Column("category", levels=(False, True), **stored)
    is_huge = bool(labels) and summary.scalar in ("int64", "uint64")
    merges = is_huge and len(set(map(float, labels or ()))) < len(labels or ())
    if labels and "category" in allowed:
        is_declared = summary.scalar == "categorical" or summary.dtype == "Categorical"
        repeats = is_huge and (merges or summary.distinct < (1 - NEARLY_ALL) * summary.seen)
        if is_declared or repeats or not is_number or len(allowed) == 1:
            if len(allowed) > 1 and not is_declared:
                _warn_of_amounts(labels, repr(name) if name else where)
            if len(labels) <= MAX_LEVELS:
                levels = labels if summary.scalar == "categorical" else _composed(_sorted(labels))
                return Column("category", levels=levels, ordered=summary.ordered, zone=summary.zone, **stored)
            if len(allowed) > 1 and may_be_free_text(summary.distinct, summary.seen):
                return DISTINCT
            raise too_many_levels(where)
    if merges:
        raise ValueError(
            f"X has whole numbers beyond 2**53 in {where} that float64 cannot tell apart. Subtract an offset from "
            "them, or make the column a category."
        )
    return Column(**stored)
