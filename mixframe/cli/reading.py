"""Turn one column of a file into values. Which type of column those make is for the library to infer."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mixframe.cli.cells import Cells, holds_numbers, holds_times, spell
from mixframe.cli.files import GUARD, Loaded
from mixframe.cli.messages import Remarks
from mixframe.cli.numbers import MISSING, NotNumbers, Stray, first_code, read_numbers
from mixframe.cli.options import Dialect
from mixframe.common.checks import EXACT
from mixframe.common.types import Labels
from mixframe.io.reading import BOOLEANS
from mixframe.io.times import MINUTES, read_times, spell_time
from mixframe.schema.schema import Column

# What programs write for a missing cell. Among text, the other spellings may well be levels: None, Na, or a dash.
MISSING_TEXT = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", r"\N", "?")


@dataclass(frozen=True)
class Reader:
    """Reads the column at `index`. All but numbers are read from their distinct texts."""

    file: Loaded
    index: int
    name: str
    dialect: Dialect
    remarks: Remarks

    def as_found(self) -> Cells:
        """Numbers, or else booleans, dates or text."""
        if code := first_code(self.file, self.index):
            self._remark("Read", f"as text, for codes such as {code!r}; --types NAME=integer reads numbers.")
            return self._text()
        try:
            return self.numbers()
        except NotNumbers:
            return self._booleans() or self._times() or self._text()
        except Stray as stray:
            raise ValueError(f"{stray}; for levels, give --types {self.name}=category") from None

    def as_type(self, type: str) -> Cells:
        """As the values of a type that the user named. An "id" is its text, so that 1.1 is not 1.10."""
        if type == "id":
            return self._text()
        if type == "date":
            return self._times(insist=True) or self._text()
        if type not in ("category", "key"):
            return self._booleans() or self.numbers()
        try:
            return self._text() if first_code(self.file, self.index) else self.numbers()
        except (NotNumbers, Stray):
            return self._booleans() or self._text()

    def like(self, column: Column) -> Cells:
        """As the values of a model's column."""
        if holds_times(column):
            times = self._times(insist=True, fitted=column.form or "")  # which refuses a number that is no date
            if column.is_in_digits:
                with suppress(NotNumbers, Stray):
                    return replace(self.numbers(), decimals=0)
            return times or self._text()
        if column.scalar == "bool" or any(isinstance(level, bool) for level in column.levels):
            return self._booleans() or self._text(column.levels)
        if not holds_numbers(column):
            return self._text(column.levels)
        try:
            cells = self.numbers()
        except NotNumbers:
            if booleans := self._booleans():
                return booleans
            raise
        return cells.like(column)

    def numbers(self) -> Cells:
        values = read_numbers(self.file, self.index, self.name, self.dialect)
        if (values >= EXACT).any() or (values <= -EXACT).any():  # where floats would round whole numbers
            words = self._words(MISSING)
            if all(re.fullmatch(r"[-+]?\d{1,20}", word) for word in words if word):
                return Cells.of([int(word) if word else None for word in words], self._distinct[1])
        return Cells(values)

    @cached_property
    def _distinct(self) -> tuple[list[str], Labels]:
        """The texts in order of appearance, and each row's place among them."""
        query = f"select coalesce(#{self.index + 1}::varchar, '') as text from cells"
        texts, known = self.file.database.execute(query).fetchnumpy()["text"], dict[str, int]()
        places = np.fromiter((known.setdefault(text, len(known)) for text in texts), np.intp, len(texts))
        return list(known), places

    def _words(self, missing: Collection[str] = ()) -> list[str]:
        """The distinct texts without surrounding space, and empty where they are missing."""
        missing = {*missing, *(text.lower() for text in self.dialect.missing)}
        return ["" if (word := text.strip()).lower() in missing else word for text in self._distinct[0]]

    def _booleans(self) -> Cells | None:
        words = self._words(MISSING)
        if not any(words) or not all(word.lower() in BOOLEANS for word in words if word):
            return None
        case = next(filter(None, words))
        style = str.upper if case.isupper() else str.lower if case.islower() else str.title
        return Cells.of([BOOLEANS.get(word.lower()) for word in words], self._distinct[1], lambda x: style(spell(x)))

    def _text(self, levels: Collection[Any] | None = None) -> Cells:
        """Given a model's levels, those settle which words are missing."""
        (texts, places), words = self._distinct, self._words()
        if levels is None:
            missing = {word for word in words if word in MISSING_TEXT and word not in self.dialect.not_missing}
            first: dict[str, str] = {}
            words = [first.setdefault(_spaced(word), word) for word in words]
            self._remark_on_text(words, missing)
            return Cells.of([word if word and word not in missing else None for word in words], places)
        exact, known = set(levels), {_spaced(spell(level)): level for level in levels}

        def level(text: str, word: str) -> Any:
            if word and text in exact:
                return text
            if word and (unguarded := _spaced(GUARD.sub("", word))) in known:
                return known[unguarded]
            return None if word.lower() in MISSING and word not in self.dialect.not_missing else word

        return Cells.of(list(map(level, texts, words)), places)

    def _remark_on_text(self, words: list[str], missing: set[str]) -> None:
        levels = [word for word in words if word and word not in missing]
        if missing:
            self._remark(f"Read {_quoted(missing)} in", "as missing; --not-missing makes a level of it.")
        if doubtful := {word for word in levels if word.lower() in MISSING} - set(self.dialect.not_missing):
            self._remark(f"Read {_quoted(doubtful)} in", "as a level; --missing makes a missing cell of it.")
        spellings: dict[str, str] = {}
        for text, word in zip(self._distinct[0], words, strict=True):
            if word and spellings.setdefault(word, text) != text:
                self._remark(f"Read {spellings[word]!r} and {text!r} in", "as one level, since only spaces differ.")
                break

    def _times(self, insist: bool = False, fitted: str = "") -> Cells | None:
        """Dates, times or durations, if at least half of the filled cells are in one form."""
        words, places = self._words(MISSING), self._distinct[1]
        filled = np.bincount(places) * np.array(list(map(bool, words)))
        if not (found := read_times(words, filled, self.dialect.date_format, fitted, insist)):
            return None
        if found.stray:
            i, noun = found.stray
            remedy = "correct it, declare it with --missing, or give the column's form with --date-format"
            raise Stray(self._row(i), self.name, words[i], noun, remedy)
        if found.doubt:
            i, way, other = found.doubt
            raise ValueError(
                f"row {self._row(i)}, column {self.name!r}: {words[i]!r} may be {found.values[i]} or {other}; "
                f"give --date-format {found.way!r} or --date-format {way!r}"
            )
        if found.way == MINUTES:
            self._remark("Read", "as hours and minutes; write minutes and seconds as 0:MM:SS.")
        elif "%" in found.way and found.way not in self.dialect.date_format:
            self._remark("Read", f"as dates in the form {found.way!r}; --date-format gives another.")
        return Cells.of(found.values, places, lambda value: spell_time(value, found.form))

    def _remark(self, before: str, after: str) -> None:
        self.remarks.add(before, self.name, after)

    def _row(self, place: int) -> int:
        return int(np.argmax(self._distinct[1] == place)) + 1


def _spaced(text: str) -> str:
    """With plain spaces for the no-break ones of spreadsheets and web pages, which look the same."""
    return text.strip().replace("\xa0", " ").replace("\u202f", " ")


def _quoted(words: set[str]) -> str:
    return " and ".join(map(repr, sorted(words)))
