"""`fastopt demo`"""

import tempfile
from argparse import Namespace
from pathlib import Path

import fastopt as fo
from fastopt.data.folder import MANIFEST
from fastopt.data.synthetic import FEATURES, best_loss_sum, make_chunks
from fastopt.support.atomic import scratch_folder


def run(args: Namespace) -> None:
    if args.rows < 10:
        raise ValueError(f"--rows must be at least 10, got {args.rows}")
    if args.dir:
        _train(_dataset(args.dir, args.rows), args.epochs)
        return
    with scratch_folder(tempfile.gettempdir()) as folder:
        _train(_dataset(folder, args.rows), args.epochs)


def _dataset(folder: Path, rows: int) -> fo.Dataset:
    ours = False
    if (folder / MANIFEST).exists():
        data = fo.Dataset.open(folder)
        ours = data.metadata.get("made_by") == "demo"
        if ours and len(data) == rows:
            print(f"Using the {rows:,} rows in {folder}")
            return data
    elif folder.is_dir() and any(folder.iterdir()):
        return _dataset(folder / "fastopt-demo", rows)
    print(f"Writing {rows:,} rows of {FEATURES} features to {folder}", flush=True)
    return fo.Dataset.write(folder, make_chunks(rows), overwrite=ours, metadata={"made_by": "demo"})


def _train(data: fo.Dataset, epochs: int) -> None:
    train, held_out = data.split(0.1, seed=0)
    loader = fo.Loader(train, batch_size=1000)
    model = fo.MLP([FEATURES, 64, 32, 1], loss="logistic")
    rate = fo.schedules.inverse_time(5e-3, decay_rate=4.0, every=max(len(loader), 1000))
    print(f"Training {model} with Adam, in batches of 1,000, on {fo.get_num_threads()} threads")
    history = fo.fit(model, fo.Adam(model.params, lr=rate), loader, epochs, validation=held_out)

    print(f"\n{'epoch':>5} {'rate':>9} {'loss':>8} {'held out':>9} {'rows/s':>12}")
    columns = zip(history.lr, history.loss, history.val_loss, history.seconds, strict=True)
    for epoch, (lr, loss, val_loss, seconds) in enumerate(columns, 1):
        print(f"{epoch:>5} {lr:>9.5f} {loss:>8.4f} {val_loss:>9.4f} {len(train) / seconds:>12,.0f}")
    best = sum(best_loss_sum(X, y) for X, y in held_out.chunks()) / len(held_out)
    print(f"\n{epochs * len(train) / sum(history.seconds):,.0f} rows/s")
    print(f"Held-out loss {history.val_loss[-1]:.4f}; the best that the data allows is {best:.4f}")
