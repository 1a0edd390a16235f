"""What a loss consists of, and the kernel that scores a tile of rows by one."""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from fastopt.kernels.linalg.matmul import size_of
from fastopt.kernels.linalg.tiles import total_of
from fastopt.models import probes
from fastopt.models.declaration import Declaration
from fastopt.models.ops import LINK, SCALE, enter_users_code, leave_users_code, read_op
from fastopt.models.tasks import TASKS, Task
from fastopt.runtime.compiler import compile_kernel, compiled
from fastopt.runtime.intrinsics import pointer
from fastopt.support.ranges import Range, range_of
from fastopt.support.scalar import are_ours, fresh_scalar, scalar


def _unchanged(z: float) -> float:
    return z


def _any(y: float) -> bool:
    return True


@cache
def _further_arguments(function: Callable[..., float]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())[2:]


@cache
def _declared_settings(value: Callable[..., float]) -> dict[str, tuple[float, Range]]:
    """The default and the range of each argument after the score and the target."""
    declared = {}
    for each in _further_arguments(value):
        if each.default is each.empty:
            raise TypeError(f"a loss's setting needs a default, and {each.name} has none")
        declared[each.name] = each.default, range_of(each.annotation)
    return declared


@dataclass(frozen=True, repr=False)
class Loss(Declaration):
    """Functions of one score z and its target y, which Numba compiles.

    They are compiled side by side, so what they share is worked out once.

    Args:
        name: What messages and saved models call it.
        value: `value(z, y, *settings)`. Its further arguments, each with a default, are the
            settings. Calling a loss gives a copy with others.
        slope: `slope(z, y, *settings)`, the derivative by z.
        exact: False says that the slope is meant to differ from the derivative, so it is not
            checked.
        link: `link(z)` is the prediction that a score stands for. With labels, it is the chance of
            a 1.
        accepts: `accepts(y)` says whether a target is valid.
        needs: The same in words, for the error.
        task: "regression", or "labels" from 0 to 1, where a score above 0 means 1. It decides the
            predictions and the metrics.
        settings: Their values in order, if not the defaults.
    """

    _: KW_ONLY
    link: Callable[[float], float] = _unchanged
    accepts: Callable[[float], bool] = _any
    needs: str = "other targets"
    task: str = "regression"
    settings: tuple[float, ...] = ()

    _tasks = "regression", "labels"

    def __post_init__(self) -> None:
        if self.task not in self._tasks:
            raise ValueError(f"task must be one of {', '.join(self._tasks)}, got {self.task!r}")
        declared = _declared_settings(self.value)
        given = self.settings or [default for default, _ in declared.values()]
        pairs = zip(declared.items(), given, strict=True)
        checked = tuple(limits.check(name, value) for (name, (_, limits)), value in pairs)
        object.__setattr__(self, "settings", checked)
        if [each.name for each in _further_arguments(self.slope)] != list(declared):
            raise TypeError(f"the slope of {self._title} must take z, y and then {list(declared)}")
        super().__post_init__()

    def _points(self) -> list[probes.Point]:
        has_labels = self.kind.has_labels
        targets = [y for y in probes.TARGETS if self.accepts(y) and (y in (0, 1) or not has_labels)]
        return [(z, y, *self.settings) for z in probes.SCORES for y in targets]

    def behaviour(self) -> list[float]:
        links = [] if are_ours(self.link) else [self.link]
        return super().behaviour() + probes.results(self._title, links, super()._points())

    def __call__(self, *values: float, **settings: float) -> Self:
        named = self._named_settings()
        if len(values) > len(named):
            raise TypeError(f"{self._title} has {len(named)} settings, not {len(values)}")
        settings = dict(**dict(zip(named, values, strict=False)), **settings)
        if unknown := sorted(settings.keys() - named):
            has = ", ".join(named) or "none"
            raise TypeError(f"{self._title} has no setting {unknown[0]}; it has {has}")
        return replace(self, settings=tuple((named | settings).values()))

    def _named_settings(self) -> dict[str, float]:
        return dict(zip(_declared_settings(self.value), self.settings, strict=True))

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self._named_settings().items())
        return f"{self.name}({listed})" if listed else self.name

    @property
    def kind(self) -> Task:
        return TASKS[self.task]

    @property
    def has_link(self) -> bool:
        return self.link is not _unchanged

    @property
    def links_to_amounts(self) -> bool:
        """Whether it predicts numbers through a link, as exp gives a count."""
        return self.has_link and not self.kind.has_labels

    def invalid(self, y: np.ndarray, outputs: int) -> tuple[np.ndarray, str]:
        """Which targets it does not accept, and why."""
        distinct = [] if self.accepts is _any else np.unique(y).tolist()
        refused = [value for value in distinct if not self.accepts(value)]
        return np.isin(y, refused) | (
            y != y
        ) if refused else y != y, f"the {self.name} loss needs {self.needs}"

    @cached_property
    def _with_defaults(self) -> Self:
        """Kernels read their settings as they run, so one serves them all."""
        return replace(self, settings=(), exact=False)

    def kernel(self, dtype: Any) -> int:
        with self._compiling():
            return _kernel(self._with_defaults, self.token, dtype)

    def tile_functions(self, dtype: Any) -> tuple[Any, Any]:
        """score(op, plan, losses, scales): each row's loss, and slopes × its scale in place of its
        scores. link(op, plan): predictions in their place. An invalid target makes its loss NaN.
        """
        value, slope, link, accepts = map(
            fresh_scalar, (self.value, self.slope, self.link, self.accepts)
        )
        settings_of = _settings_reader(len(self.settings), dtype)

        @scalar
        def score(op: Any, plan: Any, losses: Any, scales: Any) -> None:
            z, y, c = pointer(op.x, dtype), pointer(plan.targets, dtype), settings_of(op.settings)
            # Targets are padded like the scores, so that one run covers the tile.
            for at in range(plan.rows * op.x_row // size_of(dtype)):
                given, target = z[at], y[at]
                loss, z[at] = dtype(value(given, target, *c)), slope(given, target, *c)
                losses[at] = loss if accepts(target) & (target - target == 0) else dtype(np.nan)
            if op.inputs == 1:
                for i in range(plan.rows):
                    z[i] *= scales[i]
                return
            for i in range(plan.rows):
                row = pointer(op.x + i * op.x_row, dtype)
                for j in range(op.inputs):
                    row[j] *= scales[i]
                losses[i] = total_of(pointer(plan.spare_tile + i * op.x_row, dtype), op.inputs)

        @scalar
        def link_tile(op: Any, plan: Any) -> None:
            z = pointer(op.x, dtype)
            for at in range(plan.rows * op.x_row // size_of(dtype)):
                z[at] = link(z[at])

        return score, link_tile


def _settings_reader(count: int, dtype: Any) -> Callable[[int], tuple[Any, ...]]:
    if not count:
        return scalar(lambda address: ())
    earlier, last = _settings_reader(count - 1, dtype), count - 1
    return scalar(lambda at: earlier(at) + (dtype(pointer(at, np.float64)[last]),))  # noqa: RUF005


@compiled
def _row_weights(dtype: Any, plan: Any, out: Any) -> None:
    """A label between two classes, as a soft one is, takes a weight between theirs."""
    y, given = pointer(plan.targets, dtype), pointer(plan.sample_weights, dtype)
    table = pointer(plan.class_weights, np.float64)
    for i in range(plan.rows):
        out[i] = given[i]
    for i in range(plan.rows if plan.class_weights else 0):
        if 0 <= y[i] <= plan.classes - 1:
            below = int(y[i])
            above = min(below + 1, plan.classes - 1)
            out[i] *= table[below] + (table[above] - table[below]) * (y[i] - below)


@cache
def _kernel(loss: Loss, token: object, dtype: Any) -> int:
    score, link = loss.tile_functions(dtype)

    def run(words: Any) -> None:
        op, plan = read_op(words)
        loss_sum = enter_users_code(op)
        if plan.stage == LINK:
            link(op, plan)
            leave_users_code(op, loss_sum)
            return
        floats, losses = pointer(op.plan, np.float64), pointer(plan.spare_tile, dtype)
        scales = pointer(plan.row_scratch, dtype)
        weights = pointer(plan.row_scratch + plan.rows * size_of(dtype), dtype)
        _row_weights(dtype, plan, weights)
        scale = dtype(floats[SCALE])
        for i in range(plan.rows):
            scales[i] = scale * weights[i]
        score(op, plan, losses, scales)
        for i in range(plan.rows):
            losses[i] *= weights[i]
        leave_users_code(op, loss_sum + total_of(losses, plan.rows))

    parts = score, loss.value, loss.slope, loss.link, loss.accepts
    return compile_kernel(run, f"{loss.name}_loss_{dtype.__name__}", parts)
