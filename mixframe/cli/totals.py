"""Notice a last row of totals, as spreadsheets have."""

import math
import re

from mixframe.cli.files import Loaded
from mixframe.cli.numbers import as_number
from mixframe.cli.options import Dialect

_LABEL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.I)
_FEW = 5  # rows, among which one column may add up by chance


def find_totals(file: Loaded, dialect: Dialect, by_sums: bool) -> tuple[int, str] | None:
    """The rowid of the last filled row, and the evidence, if it holds totals. Sums cost a pass over the table."""
    if file.arrow is not None:  # which no spreadsheet wrote
        return None
    database, places = file.database, range(1, len(file.header) + 1)
    texts = ", ".join(f"trim(#{j})" for j in places)
    last = database.execute(
        f"""select rowid, {texts} from cells where rowid > (select max(rowid) - 100 from cells)
        and concat({texts}) != '' order by rowid desc limit 1"""
    ).fetchone()
    if last is None:
        return None
    for j in (j for j in places if _LABEL.fullmatch(last[j] or "")):
        query = f"select count(*) from cells where trim(#{j}) = ?"
        if database.execute(query, [last[j]]).fetchall() == [(1,)]:
            return last[0], f"it says {last[j]!r}"
    if not by_sums:
        return None
    numbers = ", ".join(f"{as_number(f'#{j}', dialect)} as x{j}" for j in places)
    [own] = database.execute(f"select {numbers} from cells where rowid = {last[0]}").fetchall()
    [above] = database.execute(
        f"""select [sum(columns(*)), max(columns(*)), count(columns(*))]
        from (select {numbers} from cells where rowid < {last[0]})"""
    ).fetchall()
    pairs = [(x, *figures) for x, figures in zip(own, above, strict=True) if x is not None and figures[2] > 2]
    sums = [n for x, total, most, n in pairs if x > most and math.isclose(x, total, rel_tol=1e-4)]
    if sums and 2 * len(sums) >= len(pairs) and (len(sums) > 1 or sums[0] > _FEW):
        return last[0], "it is the sum of the rows above"
    return None
