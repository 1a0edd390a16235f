"""The command line's grammar. It imports nothing heavy, so that --help is instant."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

RULES = ("sgd", "momentum", "adagrad", "rmsprop", "adam", "adamw", "lion")
SCHEDULES = ("constant", "cosine", "inverse-time", "inverse-sqrt", "exponential", "staircase")
_MODEL = "a file that train wrote"
_BETA = "from 0 to 1: how long momentum remembers, or RMSprop's average of squares"


def positive(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def _one_of(*names: str) -> Callable[[str], str]:
    def name(text: str) -> str:
        if text.lower() not in names:
            raise argparse.ArgumentTypeError(f"expected one of {', '.join(names)}, got {text!r}")
        return text.lower()

    return name


def _rate(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"expected rates above 0, such as 0.1,0.01, got {text!r}")
    return float(text)


def _batch_size(text: str) -> int | str:
    return text if text == "all" else positive(text)


class _Version(argparse.Action):
    """Looking it up takes longer than all the rest of --help."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        from importlib.metadata import version

        print(f"fastopt {version('fastopt')}")
        parser.exit()


def _activation(text: str) -> str:
    from fastopt.models.architecture import ACTIVATIONS

    if text not in ACTIVATIONS:
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(ACTIVATIONS)}, got {text!r}")
    return text


def _several(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def comma_separated(text: str) -> list[Any]:
        return [kind(part.strip()) for part in text.split(",")]

    return comma_separated


def _layers(text: str) -> list[int]:
    return [] if text in ("", "0", "none") else _several(positive)(text)


def _reading(parser: Any) -> None:
    group = parser.add_argument_group("reading a table (needed only when a message asks)")
    group.add_argument(
        "--missing",
        action="append",
        default=[],
        metavar="TEXT",
        help="another spelling of a missing value",
    )
    group.add_argument(
        "--not-missing",
        action="append",
        default=[],
        metavar="TEXT",
        help="a value that only looks missing, such as the region NA",
    )
    group.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether a line names the columns; with none, they go by number, from 0",
    )
    group.add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,"
    )
    group.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    group.add_argument("--encoding", help="such as cp1252, latin-1 or utf-16; default: utf-8")


def _columns(parser: Any, required: bool) -> None:
    parser.add_argument(
        "--target", required=required, metavar="COLUMN", help="the column to predict"
    )
    several = {"action": "append", "default": [], "metavar": "COLUMNS"}
    parser.add_argument("--drop", help="columns to leave out, separated by commas", **several)
    parser.add_argument(
        "--text", help="columns to read as categories, such as postcodes", **several
    )
    parser.add_argument(
        "--task", choices=("classification", "regression"), help="default: by the target"
    )
    parser.add_argument("--weight", metavar="COLUMN", help="a column of sample weights")
    _reading(parser)


def _training(parser: Any, schedule: str) -> Any:
    _columns(parser, required=False)
    parser.add_argument(
        "--validation", metavar="FILE", help="default: hold out a tenth of the rows"
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    group = parser.add_argument_group("training (defaults follow the size of the data)")
    group.add_argument(
        "--effort",
        choices=("fast", "default", "best"),
        default="default",
        help="more effort takes longer and gives a lower loss",
    )
    group.add_argument(
        "--hidden", type=_layers, metavar="SIZES", help="such as 64,32; 0 is a linear model"
    )
    group.add_argument("--activation", type=_activation, help="such as relu or tanh; default: silu")
    group.add_argument("--epochs", type=positive, help="passes over the training rows")
    group.add_argument(
        "--schedule", choices=SCHEDULES, help=f"how the learning rate falls; default: {schedule}"
    )
    group.add_argument(
        "--decay-rate", type=float, help="how fast inverse-time, exponential and staircase fall"
    )
    group.add_argument(
        "--warmup",
        type=positive,
        metavar="STEPS",
        help="raise the rate from near 0 over so many steps",
    )
    group.add_argument(
        "--weight-decay", type=float, help="how strongly weights are pulled towards 0"
    )
    group.add_argument(
        "--seed", type=int, default=0, help="chooses held-out rows, initial weights and row order"
    )
    return group


def _compare(commands: Any) -> None:
    parser = commands.add_parser("compare", help="race optimizers and their settings")
    parser.add_argument(
        "data",
        nargs="*",
        help="a dataset folder, or tables with --target; default: the demo's data, "
        "with a plain ReLU network, 10 epochs and batches of 256",
    )
    _picture(parser, "curves.png")
    group = parser.add_argument_group("what to race (lists with commas; every combination runs)")
    group.add_argument(
        "--optimizers",
        "--optimizer",
        type=_several(_one_of(*RULES)),
        help=f"of {', '.join(RULES)}; default: sgd,momentum,rmsprop,adam, "
        "or adam alone if something else is raced",
    )
    group.add_argument(
        "--lrs", "--lr", type=_several(_rate), help="learning rates; default: by the optimizer"
    )
    group.add_argument(
        "--batch-sizes",
        "--batch-size",
        type=_several(_batch_size),
        help="rows for each step; 'all' takes every row",
    )
    group.add_argument("--betas", "--beta", type=_several(float), help=_BETA)
    group.add_argument("--schedules", type=_several(_one_of(*SCHEDULES)), help="as for --schedule")
    _training(parser, "cosine, or constant on the demo's data")


def _picture(parser: Any, default: str) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(default),
        help="a .png, .svg or .pdf file; default: %(default)s",
    )


def make_parser() -> argparse.ArgumentParser:
    # Abbreviations would take --weight for --weight-decay.
    exact: Any = partial(argparse.ArgumentParser, allow_abbrev=False)
    main = exact(prog="fastopt", description="Mini-batch gradient descent on memory-mapped data.")
    main.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = main.add_subparsers(dest="command", required=True, parser_class=exact)

    parser = commands.add_parser("demo", help="make 5M rows, train on them and report")
    parser.add_argument(
        "--rows", type=positive, default=5_000_000, help="how many to make; default: 5000000"
    )
    parser.add_argument("--dir", type=Path, help="keep the data here; default: a temporary folder")
    parser.add_argument(
        "--epochs", type=positive, default=3, help="passes over the rows; default: 3"
    )

    parser = commands.add_parser("convert", help="turn CSV or Parquet files into a dataset folder")
    parser.add_argument("tables", nargs="+", help="CSV, TSV, gzipped or Parquet files")
    parser.add_argument("folder", type=Path, help="where to write the dataset")
    _columns(parser, required=True)
    parser.add_argument(
        "--overwrite", action="store_true", help="replace the dataset in the folder"
    )

    parser = commands.add_parser("train", help="train a model on a dataset folder or a table")
    parser.add_argument("data", nargs="+", help="a dataset folder, or tables with --target")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("model.safetensors"),
        help="where to save the model; default: %(default)s",
    )
    parser.add_argument(
        "--resume", action="store_true", help="finish an interrupted run of this command"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the loss curves")
    parser.add_argument("--time", metavar="COLUMN", help="train for later rows, by these dates")
    parser.add_argument("--group", metavar="COLUMN", help="train for new ids in this column")
    parser.add_argument("--init", type=Path, metavar="MODEL", help="carry on from this model")
    parser.add_argument(
        "--loss", help="such as poisson, huber or quantile:0.9; default: by the target"
    )
    group = _training(parser, "constant")
    group.add_argument("--members", type=positive, help="networks whose scores are averaged")
    group.add_argument("--dropout", type=float, help="the share of hidden values zeroed in a step")
    group.add_argument(
        "--optimizer", type=_one_of(*RULES), help=f"{', '.join(RULES)}; default: adamw"
    )
    group.add_argument("--lr", type=float, help="the learning rate; default: by the optimizer")
    group.add_argument("--beta", type=float, help=_BETA)
    group.add_argument("--batch-size", type=positive, help="rows for each step")
    group.add_argument("--patience", type=positive, help="stop after so many epochs with no gain")
    group.add_argument(
        "--sync-every",
        type=positive,
        metavar="BATCHES",
        help="under torchrun, how often the processes average their weights; 1 is exact",
    )

    parser = commands.add_parser("predict", help="write a prediction for each row of a table")
    parser.add_argument("model", type=Path, help=_MODEL)
    parser.add_argument("tables", nargs="+", help="tables, or a .npy file of features")
    parser.add_argument("--out", type=Path, help="a .csv or .parquet file; default: print CSV")
    parser.add_argument(
        "--text",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column whose quoted values may span several lines",
    )
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMNS",
        help="columns to copy, such as ids",
    )
    _reading(parser)

    parser = commands.add_parser("evaluate", help="score a model on a table that has the target")
    parser.add_argument("model", type=Path, help=_MODEL)
    parser.add_argument("tables", nargs="+", help="tables, or a dataset folder")
    parser.add_argument("--importance", action="store_true", help="also rank the columns")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw the errors, and any ranking"
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    _reading(parser)

    parser = commands.add_parser("export", help="write a model and its encoding as an ONNX file")
    parser.add_argument("model", type=Path, help=_MODEL)
    parser.add_argument("out", type=Path, help="the .onnx file to write")

    _compare(commands)

    parser = commands.add_parser("draw", help="picture an idea of the tutorial")
    parser.add_argument("topic", choices=("averages", "ravine", "saddle"), help="what to picture")
    _picture(parser, "picture.png")
    parser.add_argument("--beta", type=float, help="from 0 to 1: how long the averages remember")

    parser = commands.add_parser(
        "compile", help="compile the kernels now, so that later runs start at once"
    )
    parser.add_argument(
        "--optimizers", type=_several(str.lower), help="only these rules, such as adam,muon"
    )
    parser.add_argument("--dtype", choices=("float32", "float64"), help="only this; default: both")

    for parser in (main, *commands.choices.values()):
        parser.add_argument(
            "--threads",
            type=positive,
            default=None if parser is main else argparse.SUPPRESS,
            help="use at most so many; default: every core",
        )
    return main
