"""`fastopt convert`"""

import sys
from argparse import Namespace

from fastopt.cli import inputs


def run(args: Namespace) -> None:
    inputs.convert(args, args.tables, args.folder, sys.stdout, overwrite=args.overwrite)
    print(f"Wrote {args.folder}")
