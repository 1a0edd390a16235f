"""`fastopt evaluate`"""

from argparse import Namespace
from typing import Any

import fastopt as fo
from fastopt.cli.inputs import log_of, reading_options
from fastopt.cli.output import print_json, print_scores, print_table
from fastopt.models.mlp import network_of
from fastopt.tables.importance import MOST_ROWS, sample_of
from fastopt.tables.predict import labels_of
from fastopt.tables.prepare import from_stored
from fastopt.tables.scores import labelled, scores_of
from fastopt.tables.sources import check_output


def run(args: Namespace) -> None:
    network, out = network_of(model := fo.MLP.load(args.model)), log_of(args)
    if args.plot:
        from fastopt.tables import plots

        check_output(args.plot, [args.model, *args.tables])
        plots.check_format(args.plot)
    with labelled(network, args.tables, reading_options(args)) as data:
        result: dict[str, Any] = {"rows": len(data)} | scores_of(network, data)
        print("Scores, and in brackets those of a constant:", file=out)
        print_scores({"these rows": result}, out)
        if args.importance:
            result["importance"] = rises = model.importance(data)
            print_table([{"column": name, "rise in loss": r} for name, r in rises.items()], out)
        if args.plot:
            stored, y, *_ = sample_of(network, data, MOST_ROWS)
            rows = from_stored(network, stored)
            predicted = (
                model.predict_proba(rows) if labels_of(network) else model.predict(rows).ravel()
            )
            plots.draw_errors(
                predicted, y.ravel(), labels_of(network), result.get("importance"), args.plot
            )
            print(f"Wrote {args.plot}", file=out)
    if args.json:
        print_json(result)
