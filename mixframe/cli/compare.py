"""Judge a synthetic copy beside the table that it was made from."""

import argparse

import mixframe as mf
from mixframe.cli import options, pictures
from mixframe.cli.messages import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_table_arguments(parser)
    add = parser.add_argument
    add("copy", metavar="COPY", help="as `mixframe copy` writes it; columns that it lacks are passed over")
    add("--held-out", metavar="TABLE", help="real rows that the copy was not made from, for a fairer judgement")
    add("--plot", metavar="PICTURE", help="draw the comparison, to a .png, .svg or .pdf file")
    options.add_seed_argument(parser)
    options.add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.table import Table, as_matrix, for_library
    from mixframe.common.arguments import as_rng
    from mixframe.estimators.comparison import compare_cells, schema_of
    from mixframe.schema.schema import TYPES

    paths, dialect = [args.table, args.copy, *filter(None, [args.held_out])], options.Dialect.from_arguments(args)
    if args.plot is not None:
        pictures.check_picture(args.plot, *paths)
    table = Table(args.table, dialect)
    table.drop_totals()
    others = [Table(args.copy, dialect.of_output()), *(Table(path, dialect) for path in paths[2:])]
    lacking = [name for name in table.names if name not in others[0].names]
    if len(lacking) == len(table.names):
        raise ValueError(f"the copy has none of the table's columns, such as {lacking[0]!r}")
    columns, _ = table.columns_to_fit(lambda *_: TYPES, {}, exclude=lacking)
    schema = schema_of(for_library(columns), None)
    read = [{name: columns[name] for name in schema.names or ()}, *(other.columns_for(schema) for other in others)]
    found = compare_cells(schema, as_rng(args.seed), *(as_matrix(each, schema) for each in read))
    if args.plot is not None:
        pictures.save(mf.plots.comparison(found)[0, 0], args.plot)
    if args.json:
        distances = {kind: [each._asdict() for each in getattr(found, kind)] for kind in ("columns", "pairs")}
        print_json({"auc": found.auc, "nearness": found.nearness, "repeated": found.repeated} | distances)
    else:
        print(found)
