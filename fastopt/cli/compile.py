"""`fastopt compile`: tiny jobs that between them use every built-in kernel."""

import itertools
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from tqdm import tqdm

import fastopt as fo
from fastopt.models.architecture import ACTIVATIONS, LOSSES
from fastopt.runtime.kernel_cache import cache_folder


def _step(rule: Any, dtype: str, **settings: Any) -> None:
    params = [np.ones((2, 2), dtype), np.ones(2, dtype)]
    optimizer = fo.Optimizer(rule, params, clip_norm=1, **settings)
    optimizer.step([param.copy() for param in params])
    if not rule.phases:
        optimizer.step([fo.Rows([0], np.ones((1, 2), dtype)), None])
    optimizer.load_state_dict(optimizer.state_dict())
    if optimizer.averages:
        with optimizer.averaged():
            pass


def _fit(dtype: str, sparse: bool = False, **options: Any) -> None:
    X: Any = np.eye(4)
    if sparse:
        from scipy.sparse import csr_array

        X = csr_array(X)
    ids = np.zeros((4, 1), int) if "embeddings" in options else None
    data = fo.Dataset(X, np.ones(4, int), ids=ids)
    model = fo.MLP([4, 4, 2 if options.get("loss") == "softmax" else 1], dtype=dtype, **options)
    fo.fit(model, fo.SGD(model.params), fo.Loader(data), validation=data, progress=False)
    model.predict(data)


def _jobs(rules: list[Any], dtype: str) -> Iterator[Callable[[], Any]]:
    for rule, ema in itertools.product(rules, (None, 0.9)):
        yield partial(_step, rule, dtype, ema=ema)
        if rule is fo.rules.sgd:
            yield partial(_step, rule, dtype, ema=ema, momentum=0.9)
    yield from (partial(_fit, dtype, loss=name) for name in LOSSES)
    yield from (partial(_fit, dtype, activation=name) for name in ACTIVATIONS)
    layers: Any = {"embeddings": [(1, 2)], "numeric_embeddings": (2, 2), "input_scale": True}
    yield partial(_fit, dtype, dropout=0.1, members=2, **layers)
    if find_spec("scipy"):
        yield partial(_fit, dtype, sparse=True)
    yield partial(fo.ewma, np.ones(2, dtype))
    yield partial(fo.ewma, np.ones((2, 2), dtype))


def run(args: Namespace) -> None:
    known = {name: r for name, r in vars(fo.rules).items() if isinstance(r, fo.rules.Rule)}
    if unknown := [name for name in args.optimizers or () if name not in known]:
        raise ValueError(f"there is no rule {unknown[0]!r}: choose from {', '.join(sorted(known))}")
    if not (folder := cache_folder()):
        raise PermissionError("no cache folder can be written: set NUMBA_CACHE_DIR to one that can")
    rules = [known[name] for name in args.optimizers or known]
    dtypes = [args.dtype] if args.dtype else ["float32", "float64"]
    for job in tqdm([job for dtype in dtypes for job in _jobs(rules, dtype)], disable=None):
        job()
    print(f"The kernels are in {folder}")
