"""Tables with one known rule. Each case gives its columns, of which y is the one to spoil, and the text of its rule."""

import numpy as np
import pandas as pd

from mixframe.data.remote import as_rows
from mixframe.type_inference.requests import every_type

START = pd.Timestamp("2021-01-01")


def days(counts):
    return pd.to_timedelta(counts, "D")


def money(rng, n):
    return rng.gamma(2, 30, n).round(2)


def sum_of(count):
    def case(rng, n):
        parts = {f"p{j}": money(rng, n) for j in range(count)}
        return {**parts, "y": sum(parts.values()).round(2)}, "y == " + " + ".join(parts)

    return case


def rare_term(rng, n):
    a, b, fee = money(rng, n), money(rng, n), money(rng, n) * (np.arange(n) < max(0.008 * n, 6))
    return {"a": a, "b": b, "fee": fee, "y": (a + b + fee).round(2)}, "y == a + b + fee"


def shares(rng, n):
    return dict(zip("abcy", (100 * rng.dirichlet([3] * 4, n)).round(1).T, strict=True)), "a + b + c + y == 100"


def dummies(count):
    def case(rng, n):
        names = [f"d{j}" for j in range(count - 1)] + ["y"]
        hot = np.eye(count, dtype=int)[rng.integers(count, size=n)]
        return dict(zip(names, hot.T, strict=True)), " + ".join(names) + " == 1"

    return case


def tariff(rng, n):
    km = rng.gamma(2, 5, n).round(1)
    return {"km": km, "y": (3.5 + 1.75 * km).round(2)}, "y == 1.75 * km + 3.5"


def fahrenheit(rng, n):
    celsius = rng.normal(10, 9, n).round(1)
    return {"c": celsius, "y": (1.8 * celsius + 32).round(1)}, "y == 1.8 * c + 32"


def centimetres(rng, n):
    inches = rng.normal(67, 4, n).round(1)
    return {"inch": inches, "y": (2.54 * inches).round(1)}, "y == 2.54 * inch"


def product(rng, n):
    price, units = money(rng, n), rng.poisson(3, n) - 1
    return {"price": price, "units": units, "y": (price * units).round(2)}, "y == price * units"


def single_product(rng, n):
    a, b = rng.normal(size=(2, n)).astype(np.float32)
    return {"a": a, "b": b, "y": a * b}, "y == a * b"


def ratio(rng, n):
    kg, m = rng.normal(75, 12, n).round(1), rng.normal(1.7, 0.1, n).round(2)
    return {"kg": kg, "m": m, "y": (kg / m**2).round(1)}, "kg == m ** 2 * y"


def date_plus_days(rng, n):
    start, nights = START + days(rng.integers(700, size=n)), rng.poisson(6, n)
    return {"start": start, "nights": nights, "y": start + days(nights)}, "y == start + nights"


def duration(rng, n):
    start, minutes = START + pd.to_timedelta(rng.integers(10**6, size=n), "min"), rng.integers(5, 300, n)
    columns = {"start": start, "end": start + pd.to_timedelta(minutes, "min"), "y": minutes}
    return columns, "1440 * end == 1440 * start + y"


def counts_in_order(rng, n):
    tried = rng.poisson(rng.gamma(3, 5, n))
    return {"y": rng.binomial(tried, rng.beta(3, 1, n)), "tried": tried}, "y <= tried"


def amounts_in_order(rng, n):
    limit = rng.lognormal(8, 1, n).round(2)
    return {"y": (limit * rng.random(n)).round(2), "limit": limit}, "y <= limit"


def dates_in_order(rng, n):
    seen = START + pd.to_timedelta(rng.integers(10**7, size=n), "s")
    return {"y": seen, "paid": (seen + days(rng.integers(9, size=n))).normalize()}, "y <= paid"


def one_key(rng, n):
    city = rng.integers(min(n // 8, 40), size=n)
    return {"city": [f"c{i}" for i in city], "y": [f"r{i % 3}" for i in city]}, "city -> y"


def two_keys(rng, n):
    zone, size = rng.integers(3, size=(2, n))
    columns = {"zone": np.array([*"abc"])[zone], "size": np.array([*"SML"])[size]}
    return {**columns, "y": np.array([[5, 7, 9], [7, 9, 14], [9, 14, 5]])[zone, size]}, "zone, size -> y"


def bands(rng, n):
    age = rng.integers(90, size=n)
    return {"age": age, "y": np.array(["child", "adult", "old"])[np.searchsorted([18, 65], age, "right")]}, "age -> y"


def part_of_date(part):
    def case(rng, n):
        day = START + days(rng.integers(1800, size=n))
        return {"day": day, "y": getattr(day, part)}, f"{part}(day) -> y"

    return case


def absent_by_level(rng, n):
    job = rng.choice(["paid", "own", "none"], n)
    return {"job": job, "y": np.where(job == "none", np.nan, money(rng, n))}, "job -> missing(y)"


def absent_by_threshold(rng, n):
    age = rng.integers(50, size=n)
    return {"age": age, "y": np.where(age < 16, np.nan, money(rng, n))}, "age -> missing(y)"


def absent_together(rng, n):
    x = np.where(rng.random(n) < 0.4, np.nan, rng.normal(size=n))
    return {"x": x, "y": x * 0 + rng.normal(size=n)}, "missing(x) -> missing(y)"


def working_days(rng, n):
    return {"y": rng.choice(pd.bdate_range(START, periods=900), n)}, "weekday(y) != Saturday, Sunday"


CASES = {
    **{f"sum_of_{count}": sum_of(count) for count in (2, 5, 12)},
    **{f"dummies_{count}": dummies(count) for count in (4, 40)},
    **{part: part_of_date(part) for part in ("year", "month")},
    **{
        case.__name__: case
        for case in (
            *(rare_term, shares, tariff, fahrenheit, centimetres, product, single_product, ratio),
            *(date_plus_days, duration, counts_in_order, amounts_in_order, dates_in_order),
            *(one_key, two_keys, bands, absent_by_level, absent_by_threshold, absent_together, working_days),
        )
    },
}


def read(table):
    """The schema and the rows, as the search takes them."""
    rows = as_rows(pd.DataFrame(table), None, every_type, None, "auto")
    return rows.schema, rows.X
