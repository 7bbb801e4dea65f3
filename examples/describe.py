"""Describes a CSV file: what its columns are, which groups its rows fall into, and which rows are oddest."""

import argparse
import csv

import mixframe as mf

MISSING = ("", "NA")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    with open(parser.parse_args(argv).table, newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    table = {name: [None if row[name] in MISSING else row[name] for row in rows] for name in rows[0]}

    groups = mf.Mixture(random_state=0).fit(table)
    print(f"{len(rows)} rows, with these columns:\n\n{groups.model_.schema}\n")
    print(f"They fall into {groups.n_components_} groups:\n\n{groups.profile()}\n")
    print(f"The oddest rows, counted from 0:\n\n{groups.explain(table, 5)}")


if __name__ == "__main__":
    main()
