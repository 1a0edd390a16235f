from collections.abc import Sequence

HEADER: tuple[str, ...]
MOST_SETTINGS: int

def register(
    key: int,
    kernels: Sequence[int],
    format: int,
    sizes: Sequence[int],
    settings: Sequence[float],
    has_weights: bool,
    masked: int,
) -> None: ...
def capsule() -> object: ...
