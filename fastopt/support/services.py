"""Lets a lower layer offer what a higher one does, without knowing it. `fastopt` wires them up."""

from importlib import import_module
from typing import Any

from fastopt.support.locks import first_use

providers: dict[str, str] = {}  # the module of each service, which loads on first use


def service(name: str) -> Any:
    with first_use:
        return getattr(import_module(providers[name]), name)
