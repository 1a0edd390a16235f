"""A `torch.optim.Optimizer` whose step is one fused kernel."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any, ClassVar

import torch

from fastopt.kernels.update._worklist import Worklist
from fastopt.kernels.update.formats import in_order
from fastopt.kernels.update.launchers import launcher_for
from fastopt.kernels.update.rows import Rows
from fastopt.kernels.update.variant import Variant
from fastopt.optim.averages import INSIDE
from fastopt.optim.clip import Clip
from fastopt.optim.functional import configure_given, run
from fastopt.rules.definition import AVERAGE, Rule
from fastopt.support.locks import give_lock
from fastopt.support.ranges import NON_NEGATIVE
from fastopt.torch import checkpoints, shards
from fastopt.torch.averages import TorchAveraging, current_average, track_rows
from fastopt.torch.backward import EarlySteps
from fastopt.torch.buffers import BufferAverage
from fastopt.torch.checkpoints import EXTRAS
from fastopt.torch.gradients import translated
from fastopt.torch.state import AXES, MOVED_AT, PACKED, Layout, conform, layout_for

# These are private. Should torch rename one, every step takes torch's own, slower wrapper.
_GLOBAL_PRE_HOOKS, _GLOBAL_POST_HOOKS = (
    getattr(import_module("torch.optim.optimizer"), f"_global_optimizer_{when}_hooks", True)
    for when in ("pre", "post")
)

_NO_JOINT_NORM = (
    "clip_norm needs the joint norm of all gradients, and step_in_backward applies each before "
    "the next is made: choose one of the two"
)


class _Names:
    """Names a group's parameters in messages."""

    def __init__(self, group: Mapping[str, Any], number: int, indices: Any) -> None:
        self._group, self._number, self._indices = group, number, indices

    def __getitem__(self, row: int) -> str:
        index, names = self._indices[row], self._group.get("param_names")
        return repr(names[index]) if names else f"{index} of group {self._number}"


class Optimizer(TorchAveraging, torch.optim.Optimizer):
    """The base of these optimizers. Subclass it with a `rule` to bring one of your own to torch.

    Args:
        params: Parameters or groups, as in torch.
        lr: The learning rate.
        **settings: The rule's own, and `clip_norm`, `ema`, `state_dtype` and `stochastic_rounding`,
            as for `fastopt.Optimizer`. With `step_in_backward=True`, backward applies and frees
            each gradient as soon as it has made it; call `step` afterwards as usual.
    """

    rule: ClassVar[Rule]
    state_names: ClassVar[Mapping[str, str]] = {}  # torch's name for each slot
    derived_state: ClassVar[tuple[str, ...]] = ()  # made anew at each step, and so not saved

    _clips: tuple[Clip, ...] = ()
    _partition: tuple[Any, ...] = ()
    _zero_watch: Any = None  # until the first step
    _in_parts = False  # the last step had shards, or several devices
    _translates = False  # a gradient has been sparse or complex
    _early: EarlySteps | None = None
    lock: Any

    def __init__(self, params: Any, lr: Any = None, **settings: Any) -> None:
        defaults = {name: self.rule.defaults[name] for name in ("lr", "weight_decay", "maximize")}
        self._set_up(params, defaults | settings | ({} if lr is None else {"lr": lr}))
        self.rule.resolve(
            {k: v for k, v in settings.items() if k not in ("clip_norm", "step_in_backward")}
        )

    def _set_up(self, params: Any, defaults: dict[str, Any]) -> None:
        # Torch's choices of implementation mean nothing here, and must not reach a checkpoint.
        hints = {name: None for name in ("foreach", "fused") if name in defaults}
        early = defaults.pop("step_in_backward", False)
        if early not in (False, True):
            raise TypeError(f"step_in_backward must be True or False, got {early!r}")
        self._prepare(early)
        torch.optim.Optimizer.__init__(self, params, EXTRAS | defaults | hints)
        self._zero_watch = shards.watch_for_zero(self, Optimizer._note_partition)

    def _note_partition(self, group: Any) -> None:
        self._partition = (group,)

    def _prepare(self, early: bool) -> None:
        give_lock(self)
        self._early, self._buffers = EarlySteps(self) if early else None, BufferAverage()
        self._settings = [*list(self.rule.defaults)[1:], *self.rule.all_tuples]
        self._unaveraged: set[int] = set()  # the groups whose state is known to hold no average

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            self._configure(param_group)
            self._max_norm()
            for name in ("capturable", "differentiable"):
                if param_group.get(name):
                    raise ValueError(f"fastopt does not support {name}=True")
            if self.rule.otherwise and any(p.is_complex() for p in param_group["params"]):
                raise TypeError(f"{self.rule.name} does not support complex parameters")
        except (TypeError, ValueError):
            self.param_groups.pop()
            raise
        self._norm_layers = None
        if self._early:
            self._early.watch()

    def _configure(self, group: Mapping[str, Any]) -> tuple[Variant, Any]:
        """Read afresh at each step, because schedulers rewrite groups."""
        variant, values = configure_given(
            self.rule, {k: group[k] for k in self._settings if k in group}
        )
        values = values.copy()
        lr = group["lr"]
        values[0] = lr if type(lr) is float and 0 <= lr < math.inf else NON_NEGATIVE.check("lr", lr)
        return variant, values

    def _max_norm(self) -> float | None:
        limit = self.param_groups[0].get("clip_norm")
        for group in self.param_groups:
            if group.get("clip_norm") != limit:
                raise ValueError("clip_norm limits the joint norm, so all groups must agree on it")
        if limit is None:
            return None
        if self._early:
            raise ValueError(_NO_JOINT_NORM)
        if not self._clips or self._clips[0].max_norm != limit:
            shards.refuse_flat_shards(p for group in self.param_groups for p in group["params"])
            self._clips = (Clip(limit, self.skipped),)
        return limit

    @property
    def grad_norm(self) -> float | None:
        """With `clip_norm`, the last step's gradient norm before clipping."""
        return self._clips[0].norm if self._clips else None

    @property
    def skipped(self) -> int:
        """With `clip_norm`, the steps that were skipped because their norm was not finite."""
        return self._clips[0].skipped if self._clips else 0

    def step(self, *args: Any, **kwargs: Any) -> Any:
        """Takes an optional `closure`, as in torch."""
        # Torch's wrappers take longer than a small model's step, so they run only when needed.
        watched = torch.compiler.is_compiling() or (
            self._optimizer_step_pre_hooks
            or self._optimizer_step_post_hooks
            or _GLOBAL_PRE_HOOKS
            or _GLOBAL_POST_HOOKS
            or torch.autograd._profiler_enabled()
        )
        return (_watched_step if watched else Optimizer._step)(self, *args, **kwargs)

    step.hooked = True  # type: ignore[attr-defined]

    def _step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if self._zero_watch:
            self._zero_watch = self._zero_watch.remove()
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with self.lock:
            if reason := self._why_not_now():
                raise RuntimeError(reason)
            clipped = self._max_norm() is not None
            if self._early:
                self._early.before_step()
            try:
                worklist = (
                    None
                    if self._in_parts or (self._partition and clipped)
                    else self._plain_worklist()
                )
            except (KeyError, TypeError, ValueError):
                worklist = None  # the general path mends the state, or raises with the real cause
            if worklist is None:
                self._step_in_parts(clipped)
            elif clipped:
                run(worklist, self._clips[0])
                self._clips[0].check_progress(worklist)
            else:
                run(worklist)
            if self._buffers.layers and (beta := self._beta()) is not None:
                self._buffers.update(beta)
        return loss

    def _why_not_now(self) -> str | None:
        return INSIDE if self._averaging else None

    @property
    def step_in_backward(self) -> bool:
        """Set it to False before a backward that must not move the weights."""
        return self._early is not None

    @step_in_backward.setter
    def step_in_backward(self, early: bool) -> None:
        if early and self._max_norm() is not None:
            raise ValueError(_NO_JOINT_NORM)
        if self._early and not early:
            self._early.stop()
            self._early = None
        elif early and not self._early:
            self._early = EarlySteps(self)
            self._early.watch()

    def accumulating(self) -> AbstractContextManager[None]:
        """A backward inside this block only adds to the gradients, even with `step_in_backward`."""
        return self._early.accumulating() if self._early else nullcontext()

    def zero_grad(self, set_to_none: bool = True) -> None:
        if self._early:
            self._early.on_zero_grad(set_to_none)
        super().zero_grad(set_to_none)

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """`GradScaler.step` asks this. With True, Lightning would refuse to clip."""
        if self._early:
            self._early.refuse_scaler()
        return False

    def _name(self, number: int, at: int) -> str:
        return _Names(self.param_groups[number], number, [at])[0]

    def _summary(self, group: Mapping[str, Any]) -> tuple[Variant, bytes]:
        variant, values = self._configure(group)
        return variant, values.tobytes()

    def _step_early(self, number: int, at: int, param: Any) -> Any:
        """Returns the `_summary` of its group, or None if the parameter must wait for `step`."""
        group = self.param_groups[number] if number < len(self.param_groups) else {"params": []}
        listed = at < len(group["params"]) and group["params"][at] is param
        hooked = self._optimizer_step_pre_hooks or _GLOBAL_PRE_HOOKS  # they may edit gradients
        if not listed or hooked or self._why_not_now():
            return None
        with self.lock:
            self._max_norm()
            state = self.state[param]
            try:
                self._add(worklist := Worklist(), number, [at], [param], [param.grad], [state])
            except (KeyError, TypeError, ValueError):
                self._mend(self._configure(group)[0], param)
                grad = shards.local_grad(param)
                self._add(worklist := Worklist(), number, [at], [param], [grad], [state])
            run(worklist)
        return self._summary(group)

    def _plain_worklist(self) -> Worklist:
        """The usual case: ordinary tensors on one device, with their state ready."""
        worklist = Worklist()
        for number, group in enumerate(self.param_groups):
            params = group["params"]
            indices: Any = range(len(params))
            grads = [param.grad for param in params]
            if any([grad is None for grad in grads]):  # noqa: C419 (a list is faster)
                indices = [at for at in indices if grads[at] is not None]
                params, grads = [params[at] for at in indices], [grads[at] for at in indices]
            self._add(worklist, number, indices, params, grads, [self.state[p] for p in params])
        return worklist

    def _add(
        self, worklist: Worklist, number: int, indices: Any, params: list, grads: list, states: list
    ) -> None:
        group = self.param_groups[number]
        variant, values = self._configure(group)
        if group.get("ema") is not None:
            self._unaveraged.discard(number)
        elif number not in self._unaveraged:  # left standing, it would pass for a current one later
            for param in group["params"]:
                for key in (AVERAGE, MOVED_AT):
                    self.state.get(param, {}).pop(key, None)
            self._unaveraged.add(number)
        given, views = params, states
        if self._translates and params:
            each = zip(params, grads, states, strict=True)
            params, grads, views = map(
                list, zip(*(self._translate(group, *e) for e in each), strict=True)
            )
        for at in range(len(states) if variant.averages else 0):
            if MOVED_AT in states[at] and type(grads[at]) is not Rows:
                current_average(given[at], states[at], group["ema"], store=True)
        keys = self._keys(variant)
        if variant.forms:
            steps, *slots = [[state.get(key) for state in views] for key in keys]
        else:
            steps, *slots = [[state[key] for state in views] for key in keys]
        if variant.state_dtype == "int8" and any([AXES in state for state in views]):  # noqa: C419
            for key, slot in zip(keys[1:], slots, strict=True):
                if key.endswith(PACKED):
                    slot[:] = map(in_order, slot, [state.get(AXES) for state in views])
        salts = None if type(indices) is range else [(number << 24) + at for at in indices]

        def moved_at(at: int) -> Any:
            return track_rows(given[at], states[at], group["ema"], len(params[at]))

        names = _Names(group, number, indices)
        worklist.add(variant, values, names, params, grads, slots, steps, salts, moved_at)

    def _translate(
        self, group: Mapping[str, Any], param: Any, grad: Any, state: dict[str, Any]
    ) -> tuple[Any, Any, dict[str, Any]]:
        return translated(param, grad, state)

    @classmethod
    @cache
    def _layout_of(cls, form: Variant) -> Layout:
        return layout_for(form, cls.state_names)

    def _layout(self, variant: Variant, param: Any) -> Layout:
        return self._layout_of(variant.form(param.ndim))

    @classmethod
    @cache
    def _keys(cls, variant: Variant) -> list[str]:
        layouts = map(cls._layout_of, variant.forms or [variant])
        keys = {entry.slot.name: entry.key for layout in layouts for entry in layout.entries}
        return ["step", *(keys.get(slot, slot) for slot in variant.slots)]

    def _mend(self, variant: Variant, param: Any) -> None:
        """Get ready to step a parameter that has a gradient."""
        if variant.form(param.ndim).rule.phases:
            shards.refuse_shard(param, self.rule.name)
        self._translates |= param.is_complex() or param.grad.layout != torch.strided
        conform(param, self.state[param], self._layout(variant, param))

    def _step_in_parts(self, clipped: bool) -> None:
        """A worklist for each device and way of sharding. None runs until all are checked."""
        worklists: dict[tuple[Any, Any], Worklist] = {}
        for number, group in enumerate(self.param_groups):
            params, parts = group["params"], defaultdict(list)
            if clipped:
                shards.refuse_flat_shards(params)
            variant = self._configure(group)[0]
            for at, param in enumerate(params):
                if param.grad is not None:
                    self._mend(variant, param)
                    sharing = shards.groups_sharing(param) + self._partition
                    parts[sharing, shards.local(param).device].append(at)
            for place, indices in parts.items():
                chosen = [params[at] for at in indices]
                states = [shards.local_state(p, self.state[p]) for p in chosen]
                arrays = list(map(shards.local, chosen)), list(map(shards.local_grad, chosen))
                self._add(worklists.setdefault(place, Worklist()), number, indices, *arrays, states)
        self._in_parts = len(worklists) > 1 or any(shards.is_sharded(p) for p in self.state)
        for worklist in worklists.values():
            worklist.check()
        if clipped:
            self._find_norms(worklists)
        for worklist in worklists.values():
            launcher_for(worklist.device).run(worklist)
        moved = [p for group in self.param_groups for p in group["params"] if p.grad is not None]
        torch.autograd.graph.increment_version(list(filter(shards.is_sharded, moved)))
        watched = list(zip(self._clips, worklists.values(), strict=False)) if clipped else []
        for clip, worklist in sorted(watched, key=lambda pair: not pair[0].has_culprit):
            clip.check_progress(worklist)

    def _find_norms(self, worklists: dict[tuple[Any, Any], Worklist]) -> None:
        if self._partition and not worklists:  # this rank has no gradient, but the others wait
            nccl = torch.distributed.get_backend(self._partition[0]) == "nccl"
            nothing = torch.zeros(1, dtype=torch.float64, device="cuda" if nccl else "cpu")
            torch.distributed.all_reduce(nothing, group=self._partition[0])
        while len(self._clips) < len(worklists):
            self._clips += (Clip(self._clips[0].max_norm),)
        parts = []
        for clip, (place, worklist) in zip(self._clips, worklists.items(), strict=False):
            clip.attach(worklist)
            launcher_for(worklist.device).find_norm(worklist)
            parts.append((clip, *place))
        if parts:
            shards.join_norms(parts)

    def state_dict(self, compact: bool = False) -> dict[str, Any]:
        """In torch's layout, so that its optimizers load it.

        Args:
            compact: Leave 8-bit state as it is, which only fastopt can load. By default it is
                decoded.
        """
        if self._averaging:
            raise RuntimeError(
                "inside `with optimizer.averaged()` the model holds the average, from which this "
                "state cannot resume: save checkpoints outside the block"
            )
        with self.lock:
            return checkpoints.save(self, compact)

    def _as_torch_saves(self, state: dict[str, Any], group: Any) -> dict[str, Any]:
        return {key: value for key, value in state.items() if key not in self.derived_state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """From fastopt or torch."""
        with self.lock:
            checkpoints.load(self, state_dict)

    def __getstate__(self) -> dict[str, Any]:
        own = {"_clips": self._clips[:1], "_buffers": self._buffers}
        return super().__getstate__() | own | {"step_in_backward": self.step_in_backward}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Torch's `load_state_dict` ends here too."""
        state = dict(state)
        if "lock" not in vars(self):
            self._prepare(state.pop("step_in_backward", False))
        self._unaveraged.clear()
        super().__setstate__(state | {"state": {}})  # torch would look for its own entries
        self.state = state["state"]
        if self._early:
            self._early.watch()


_watched_step = torch.compiler.disable(Optimizer.profile_hook_step(Optimizer._step))
