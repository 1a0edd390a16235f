"""The command line's grammar. It imports nothing heavy, so that --help is instant."""

import argparse
from pathlib import Path
from typing import Any


def positive(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def _demo(commands: Any) -> None:
    parser = commands.add_parser("demo", help="make 5M rows, train on them and report")
    parser.add_argument("--rows", type=positive, default=5_000_000, help="default: 5000000")
    parser.add_argument("--dir", type=Path, help="keep the data here; default: a temporary folder")
    parser.add_argument("--epochs", type=positive, default=3, help="default: 3")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fastopt", description="Mini-batch gradient descent on memory-mapped data."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    _demo(commands)
    return parser
