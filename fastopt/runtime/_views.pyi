def layout_of(array: object) -> tuple[int, int, tuple[int, ...], tuple[int, ...]]: ...

class DeviceArray:
    def __init__(
        self,
        owner: object,
        address: int,
        device: int,
        dtype: object,
        shape: object,
        strides: object,
    ) -> None: ...

def call(kernel: int, *words: object) -> None: ...
def words_of(struct: dict[str, object]) -> tuple[str, ...]: ...
