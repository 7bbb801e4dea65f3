"""Say what differs between a table and a later one, or its synthetic copy."""

import argparse

import mixframe as mf
from mixframe.cli import options, pictures
from mixframe.cli.messages import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_table_arguments(parser)
    add = parser.add_argument
    add("copy", metavar="COPY", help="the second table: a later one, or a synthetic copy")
    add("--held-out", metavar="TABLE", help="real rows that the copy was not made from, for a fairer judgement")
    add("--plot", metavar="PICTURE", help="draw the comparison, to a .png, .svg or .pdf file")
    options.add_seed_argument(parser)
    options.add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.table import Table, for_library
    from mixframe.common.arguments import as_rng
    from mixframe.comparison.alignment import align
    from mixframe.estimators.comparison import compare_aligned, schema_of
    from mixframe.type_inference.requests import every_type

    paths, dialect = [args.table, args.copy, *filter(None, [args.held_out])], options.Dialect.from_arguments(args)
    if args.plot is not None:
        pictures.check_picture(args.plot, *paths)
    table = Table(args.table, dialect)
    table.drop_totals()
    others = [Table(args.copy, dialect.of_output()), *(Table(path, dialect) for path in paths[2:])]
    lacking = [name for name in table.names if name not in others[0].names]
    if len(lacking) == len(table.names):
        raise ValueError(f"the copy has none of the table's columns, such as {lacking[0]!r}")
    columns, _ = table.columns_to_fit(every_type, {}, exclude=lacking)
    schema = schema_of(for_library(columns), None)
    read = [{name: columns[name] for name in schema.names or ()}, *(other.columns_for(schema) for other in others)]
    # Of the other columns, only the names and the missing cells are compared.
    whole = (each.blanks(own) | for_library(own) for each, own in zip([table, *others], read, strict=True))
    found = compare_aligned(align(schema, *whole), as_rng(args.seed))
    if args.plot is not None:
        pictures.save(mf.plots.comparison(found)[0, 0], args.plot)
    if args.json:
        distances = {kind: [each._asdict() for each in getattr(found, kind)] for kind in ("columns", "pairs")}
        measures = {"auc": found.auc, "nearness": found.nearness, "repeated": found.repeated}
        print_json({"findings": found.records()} | measures | distances)
    else:
        print(found)
