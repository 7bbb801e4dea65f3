"""The colours and words that the pictures share. The model is blue, and the rows are grey."""

INK, WASH, BARS, POINTS = "#17406d", "#a9cbe6", "0.82", "0.35"
COMPONENTS = ("C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9", "C0", "k")  # more than these are drawn in groups


def rows_label(rows: int, shown: int) -> str:
    return f"{rows:,} row{'s' * (rows != 1)}" + (f" ({rows - shown:,} off the plot)" if shown < rows else "")
