from fastopt.kernels.update._worklist import Worklist

CALL_FIELDS: tuple[str, ...]
CONTROL: dict[str, int]

def find_norm(worklist: Worklist, stream: None = None) -> None: ...
def run(worklist: Worklist, stream: None = None) -> None: ...
