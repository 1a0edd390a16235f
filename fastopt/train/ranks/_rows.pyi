from numpy import ndarray

def take_changes(table: ndarray, agreed: ndarray, own: ndarray, out: ndarray) -> None: ...
def spread(source: ndarray, packed: bool, own: ndarray, rows: ndarray, out: ndarray) -> None: ...
def put_rows(table: ndarray, rows: ndarray, totals: ndarray, shares: ndarray) -> None: ...
def land_rows(
    table: ndarray,
    agreed: ndarray,
    rows: ndarray,
    totals: ndarray,
    shares: ndarray,
    own: ndarray,
    sent: ndarray,
) -> None: ...
