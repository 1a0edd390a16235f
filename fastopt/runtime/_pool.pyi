def get_num_threads() -> int:
    """The most threads that one fastopt call uses, the caller's included."""

def set_num_threads(count: int) -> None:
    """Limit every later fastopt call in this process.

    Args:
        count: The most threads to use.
    """

def find_torch_threads() -> None: ...
