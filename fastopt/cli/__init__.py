"""The `fastopt` command. Each subcommand's module loads only when it runs."""

import sys
from collections.abc import Sequence
from importlib import import_module

from fastopt.cli.arguments import make_parser


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    try:
        import_module(f"fastopt.cli.{args.command}").run(args)
    except (ValueError, OSError, FloatingPointError, ImportError, MemoryError) as error:
        print(f"fastopt {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"fastopt {args.command}: interrupted", file=sys.stderr)
        return 130
    return 0
