"""`fastopt export`"""

from argparse import Namespace

import fastopt as fo
from fastopt.tables.sources import check_output


def run(args: Namespace) -> None:
    model = fo.MLP.load(args.model)
    check_output(args.out, args.model)
    model.export(args.out)
    print(f"Wrote {args.out}")
