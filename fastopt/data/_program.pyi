from collections.abc import Mapping
from typing import Any

KINDS: dict[str, int]

class Program:
    arrays: dict[str, Any]
    def __init__(self, stored: Mapping[str, Any]) -> None: ...
