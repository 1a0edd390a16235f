"""`fastopt convert`"""

from argparse import Namespace

import fastopt as fo
from fastopt.cli.inputs import reading_options, table_options
from fastopt.tables.sources import describe


def run(args: Namespace) -> None:
    options = table_options(args) | reading_options(args)
    data = fo.convert(args.tables, args.folder, args.target, overwrite=args.overwrite, **options)
    print(*describe(data), f"Wrote {args.folder}", sep="\n")
