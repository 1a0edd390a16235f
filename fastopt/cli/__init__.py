"""The `fastopt` command. Each subcommand's module loads only when it runs."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import fastopt as fo
from fastopt.cli.arguments import make_parser
from fastopt.support.options import as_flags


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    # Being terminated unwinds as Ctrl-C does, and so leaves no temporary folder behind.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings(), as_flags():
            warnings.showwarning = lambda message, *_, **__: print(
                f"fastopt {args.command}: warning: {message}", file=sys.stderr
            )
            if args.threads:
                fo.set_num_threads(args.threads)
            import_module(f"fastopt.cli.{args.command}").run(args)
    except BrokenPipeError:  # the reader, such as head, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (ValueError, TypeError, OSError, FloatingPointError, ImportError, MemoryError) as error:
        print(f"fastopt {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"fastopt {args.command}: interrupted", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return 0
