"""Steps each parameter as soon as backward has made its gradient.

What could make the weights differ from an ordinary step's is left to that step if it is known in
time, and raises if it comes to light later.
"""

import math
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, wraps
from typing import Any

import torch
from torch.nn.utils import clip_grad

_GONE = "With step_in_backward=True, backward has already applied and freed the gradients"
_active: "weakref.WeakSet[EarlySteps]" = weakref.WeakSet()


_BY_NORM = "clipped by their joint norm. With a Hugging Face Trainer, give max_grad_norm=0"


@cache
def _guard(owner: Any, name: str, done: str, touched: Callable[..., Any]) -> None:
    """This function would find no gradient, and do nothing in silence.

    `touched` takes its arguments, and gives the parameters whose gradients it would change.
    """
    original = getattr(owner, name)

    @wraps(original)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        for steps in list(_active):
            if steps.applied:
                args = tuple(list(each) if isinstance(each, Iterator) else each for each in args)
                kwargs = {k: list(v) if isinstance(v, Iterator) else v for k, v in kwargs.items()}
                params = touched(*args, **kwargs)
                if not steps.applied.isdisjoint(
                    map(id, [params] if torch.is_tensor(params) else params)
                ):
                    raise steps.failure(f"{_GONE}, so they cannot be {done}")
        return original(*args, **kwargs)

    setattr(owner, name, guarded)


def _listed(parameters: Any, *_: Any, **__: Any) -> Any:
    return parameters


def _of_module(module: Any, *_: Any, **__: Any) -> Any:
    return module.parameters()


def _clipped_by_accelerate(_: Any, parameters: Any, max_norm: float, *__: Any, **___: Any) -> Any:
    return parameters if max_norm < math.inf else ()  # the Trainer only logs that norm


def _guard_readers() -> None:
    _guard(clip_grad, "_clip_grads_with_norm_", _BY_NORM, _listed)
    _guard(torch.nn.utils, "clip_grad_value_", "clipped", _listed)
    _guard(torch.nn.Module, "zero_grad", "discarded by zero_grad()", _of_module)
    if accelerator := getattr(sys.modules.get("accelerate"), "Accelerator", None):
        _guard(accelerator, "clip_grad_norm_", _BY_NORM, _clipped_by_accelerate)


def _on_gradient(steps: Any, number: int, at: int, param: Any) -> None:
    if (alive := steps()) is not None:
        alive.on_gradient(number, at, param)


def _remove(hooks: dict[int, Any]) -> None:
    for hook in hooks.values():
        hook.remove()


class EarlySteps:
    def __init__(self, optimizer: Any) -> None:
        self._optimizer = weakref.proxy(optimizer)
        self._hooks: dict[int, Any] = {}  # like the sets below, by the id of a parameter
        self.applied: set[int] = set()  # since the last `step`
        self._stepped: set[int] = set()  # since gradients were last set to None
        self._zeroed: set[int] = set()
        self._settings: dict[int, Any] = {}  # by group, as they were applied
        self._accumulating = False
        weakref.finalize(self, _remove, self._hooks)
        _active.add(self)

    def watch(self) -> None:
        """A parameter's latest optimizer takes it over."""
        for number, group in enumerate(self._optimizer.param_groups):
            for at, param in enumerate(group["params"]):
                if id(param) not in self._hooks and param.requires_grad and param.is_leaf:
                    for other in _active:
                        if id(param) in other._hooks:
                            other._hooks[id(param)].remove()
                    hook = partial(_on_gradient, weakref.ref(self), number, at)
                    self._hooks[id(param)] = param.register_post_accumulate_grad_hook(hook)

    def stop(self) -> None:
        _remove(self._hooks)
        _active.discard(self)

    def failure(self, message: str) -> RuntimeError:
        """Forgets the step, so that a program can carry on."""
        self.applied, self._settings = set(), {}
        return RuntimeError(message)

    @contextmanager
    def accumulating(self) -> Iterator[None]:
        outer, self._accumulating = self._accumulating, True
        try:
            yield
        finally:
            self._accumulating = outer

    def on_gradient(self, number: int, at: int, param: Any) -> None:
        optimizer = self._optimizer
        if id(param) in self.applied:
            raise self.failure(
                f"parameter {optimizer._name(number, at)} got a second gradient before step(). "
                f"{_GONE}. To accumulate, run all but the last backward inside "
                "`with optimizer.accumulating():`. To checkpoint activations, give "
                "use_reentrant=False. Where a trainer accumulates, or another optimizer has taken "
                "over, set optimizer.step_in_backward = False"
            )
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            warnings.warn(
                "step_in_backward has no effect under torch.distributed, where gradients are "
                "averaged after backward has made them",
                stacklevel=1,
            )
            return
        if self._accumulating or torch.is_grad_enabled() or param.grad is None:
            return
        if next(reversed(param._post_accumulate_grad_hooks)) != self._hooks[id(param)].id:
            return  # a later hook wants the gradient
        if not self.applied:
            _guard_readers()  # now, because Accelerate may have been imported since
        if (settings := optimizer._step_early(number, at, param)) is not None:
            self._settings.setdefault(number, settings)
            self.applied.add(id(param))
            param.grad = None

    def refuse_scaler(self) -> None:
        if self.applied:
            raise self.failure(f"{_GONE}, still scaled: it cannot be used with a GradScaler")

    def on_zero_grad(self, set_to_none: bool) -> None:
        if self.applied:
            raise self.failure(
                f"zero_grad() came between backward and step(). {_GONE}, "
                "so they cannot be discarded"
            )
        if set_to_none:
            self._stepped = set()
        self._zeroed = self._stepped

    def before_step(self) -> None:
        """Checks that nothing has changed since backward. What is left is stepped as usual."""
        optimizer = self._optimizer
        for number, group in enumerate(optimizer.param_groups):
            if number in self._settings and self._settings[number] != optimizer._summary(group):
                raise self.failure(
                    f"the settings of group {number} changed between backward and step(). {_GONE}: "
                    "set the rate before backward, or after step()"
                )
            for at, param in enumerate(group["params"]):
                if id(param) in self.applied and param.grad is not None:
                    name = optimizer._name(number, at)
                    raise self.failure(f"parameter {name} was given another gradient. {_GONE}")
                if (
                    id(param) in self._zeroed
                    and id(param) not in self.applied
                    and param.grad is None
                ):
                    param.grad = torch.zeros_like(param)  # as zero_grad(False) would have left it
        self._stepped, self._zeroed = self._stepped | self.applied, set()
        self.applied, self._settings = set(), {}
        self.watch()
