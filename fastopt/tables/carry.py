"""Carries what one model has learnt into another, whose tables may have more rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastopt.models.network import Network
from fastopt.support import storage
from fastopt.tables.encode.vocabulary import (
    FIRST_CODE,
    UNKNOWN_CODE,
    Vocabulary,
    normal,
    pack_texts,
    unpack_texts,
)
from fastopt.tables.features.inputs import needed_columns
from fastopt.tables.features.quantities import VALUE
from fastopt.tables.features.tallies import embedding_rows
from fastopt.tables.read.spelling import TEXT


def copy_weights(old: Network, new: Network) -> None:
    """A category that had no row of its own starts from that of the unknown."""
    assert old.recipe and new.recipe
    for role, arrays in old.by_role.items():
        if role != "embeddings":
            for source, target in zip(arrays, new.by_role[role], strict=True):
                target[...] = source
    keys = [key for key in old.recipe["features"]["keys"] if "rows" in key] * len(old.members)
    tables = old.by_role.get("embeddings", ()), new.by_role.get("embeddings", ())
    for key, source, target in zip(keys, *tables, strict=True):
        target[...] = source[0]
        used = embedding_rows(key)
        target[used] = source[used]
    new.knots = old.knots


def adapted(old: Network, encoding: Mapping[str, Any] | None) -> tuple[dict[str, Any], Any]:
    """The old features in terms of a new table's codes, and an encoding with the texts of both."""
    assert old.recipe
    features = old.recipe["features"]
    if "cells" not in (old.encoding or {}) or "cells" not in (encoding or {}):
        if (old.encoding or {}).get("id") != (encoding or {}).get("id"):
            raise ValueError("the data is not encoded as that of init was")
        return features, encoding
    assert old.encoding and encoding
    earlier, columns = (
        {c["name"]: c for c in each["columns"]} for each in (old.encoding, encoding)
    )
    recodes = {}
    for name in needed_columns(features):
        if name not in columns or columns[name]["kind"] != earlier[name]["kind"]:
            raise ValueError(
                f"init needs a {earlier[name]['kind']} column {name!r}, which this dataset lacks: "
                "give the table itself"
            )
        if columns[name]["kind"] == TEXT:
            texts = list(unpack_texts(columns[name]["texts"]))
            known, codes = Vocabulary(texts), list(range(FIRST_CODE))
            for text in unpack_texts(earlier[name]["texts"]):
                if (code := known.code_of(text)) == UNKNOWN_CODE:
                    code = FIRST_CODE + len(texts)
                    texts.append(text)
                codes.append(code)
            recodes[name], columns[name] = (
                np.array(codes, float),
                columns[name] | {"texts": pack_texts(texts)},
            )
        elif earlier[name].get("range") and columns[name]["range"]:
            ends = [*earlier[name]["range"], *columns[name]["range"]]
            columns[name] = columns[name] | {"range": [min(ends), max(ends)]}
    keys = [
        key | {"values": recodes[key["of"][0]][key["values"].astype(np.intp)]}
        if key.get("of", [None])[0] in recodes and key["of"][1] == VALUE
        else key
        for key in features["keys"]
    ]
    changed = {"columns": list(columns.values()), "target": old.encoding["target"]}
    same_labels = old.encoding["target"]["classes"] == encoding["target"]["classes"]
    identity = (
        encoding["id"] if same_labels else storage.digest([encoding["id"], changed["target"]])
    )
    return features | {"keys": keys}, {**encoding, **changed, "id": identity}


def relabelling(old: Mapping[str, Any], new: Mapping[str, Any]) -> np.ndarray | None:
    """For each class of the new target, its number among the old one's, unless they agree."""
    if old["task"] != new["task"]:
        raise ValueError(f"init is a model for {old['task']}, but this target is for {new['task']}")
    if old["classes"] == new["classes"]:
        return None
    known = [normal(str(label)) for label in old["classes"]]
    if unknown := [label for label in new["classes"] if normal(str(label)) not in known]:
        raise ValueError(
            f"the target {new['name']!r} has the class {unknown[0]!r}, which init never saw "
            f"in its target {old['name']!r}: train anew"
        )
    return np.array([known.index(normal(str(label))) for label in new["classes"]], float)
