"""When numeric targets are taken for classes."""

from collections.abc import Collection

FEW_CLASSES = 20


def looks_like_classes(distinct: Collection[float], rows: int) -> bool:
    """A few whole numbers that each recur. Anything else is a quantity."""
    few = len(distinct) <= min(FEW_CLASSES, max(rows // 5, 2))
    return few and all(float(value).is_integer() for value in distinct)
