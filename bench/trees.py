"""One contender's default settings on one table. As a program, it reads and writes files."""

import json
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd

CATBOOST, LIGHTGBM, STOPPED = "CatBoost", "LightGBM", "early-stopped LightGBM"


def has_catboost():
    return find_spec("catboost") is not None


def for_trees(frames, categories=()):
    """Text, and the columns listed, become categories; dates become numbers."""
    first, made = frames[0], [frame.copy() for frame in frames]
    for name in first:
        if first[name].dtype.kind == "M":
            for frame in made:
                frame[name] = frame[name].dt.as_unit("s").astype("int64")
        elif name in categories or first[name].dtype.kind not in "biuf":
            texts = [frame[name].astype("string").fillna("") for frame in frames]
            kind = pd.CategoricalDtype(sorted(set(pd.concat(texts))))
            for frame, own in zip(made, texts, strict=True):
                frame[name] = own.astype(kind)
    return [frame.set_axis([f"c{at}" for at in range(frame.shape[1])], axis=1) for frame in made]


def predictions(who, train, test, target, task, categories=()):
    """Probabilities of the sorted classes, or values. `who` may be an effort of ours."""
    classifies = task == "classification"
    if who not in (CATBOOST, LIGHTGBM, STOPPED):
        import fastopt as fo

        model, new = fo.fit_table(train, target, task=task, effort=who), test
    else:
        X, new = for_trees([each.drop(columns=target) for each in (train, test)], categories)
        model = _boosted(who, X, train[target], classifies)
    return model.predict_proba(new) if classifies else model.predict(new)


def _boosted(who, X, y, classifies):
    if who == CATBOOST:
        from catboost import CatBoostClassifier, CatBoostRegressor

        kind, names = (
            CatBoostClassifier if classifies else CatBoostRegressor,
            X.select_dtypes("category"),
        )
        return kind(verbose=0, allow_writing_files=False).fit(X, y, cat_features=list(names))
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    kind = LGBMClassifier if classifies else LGBMRegressor
    if who == LIGHTGBM:
        return kind(verbose=-1).fit(X, y)
    held = np.random.default_rng(0).random(len(X)) < 0.1
    model = kind(n_estimators=5000, learning_rate=0.05, num_leaves=63, verbose=-1)
    stop = early_stopping(50, verbose=False)
    return model.fit(X[~held], y[~held], eval_set=[(X[held], y[held])], callbacks=[stop])


def loss_of(predicted, train, test, target):
    """Log loss, or RMSE."""
    if predicted.ndim == 1:
        return float(np.sqrt(np.mean((predicted - test[target]) ** 2)))
    places = np.searchsorted(np.unique(train[target]), test[target])
    return float(-np.log(predicted[np.arange(len(test)), places].clip(1e-15)).mean())


def split(table, seed=0):
    test = table.sample(frac=0.2, random_state=seed)
    return table.drop(test.index), test


if __name__ == "__main__":
    who, path, about = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    parts = *split(pd.read_csv(path)), about["target"]
    found = predictions(who, *parts, about["task"], about.get("categories_for_peers", ()))
    print(loss_of(found, *parts))
