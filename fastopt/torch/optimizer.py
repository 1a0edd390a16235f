"""A `torch.optim.Optimizer` whose step is one fused kernel."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any, ClassVar

import torch

from fastopt.kernels.update._worklist import Worklist
from fastopt.kernels.update.launchers import launcher_for
from fastopt.kernels.update.variant import Variant
from fastopt.optim.averages import INSIDE, Averaging, Pairs
from fastopt.optim.clip import Clip
from fastopt.optim.functional import configure_given, run
from fastopt.rules.definition import AVERAGE, Rule
from fastopt.support.locks import give_lock
from fastopt.support.ranges import NON_NEGATIVE
from fastopt.torch import shards
from fastopt.torch.state import conform, entries_of, exported

EXTRAS = {"clip_norm": None, "ema": None, "state_dtype": None, "stochastic_rounding": True}

# These are private. Should torch rename one, every step takes torch's own, slower wrapper.
_GLOBAL_PRE_HOOKS, _GLOBAL_POST_HOOKS = (
    getattr(import_module("torch.optim.optimizer"), f"_global_optimizer_{when}_hooks", True)
    for when in ("pre", "post")
)


class _Names:
    """Names a group's parameters in messages."""

    def __init__(self, group: Mapping[str, Any], number: int, indices: Any) -> None:
        self._group, self._number, self._indices = group, number, indices

    def __getitem__(self, row: int) -> str:
        index, names = self._indices[row], self._group.get("param_names")
        return repr(names[index]) if names else f"{index} of group {self._number}"


class Optimizer(Averaging, torch.optim.Optimizer):
    """Subclass it with a `rule` to bring one of your own to torch; settings are keywords.

    Beside the rule's settings it takes `clip_norm`, `ema`, `state_dtype` and
    `stochastic_rounding`, as `fastopt.Optimizer` does.
    """

    rule: ClassVar[Rule]
    state_names: ClassVar[Mapping[str, str]] = {}  # torch's name for each slot

    _clips: tuple[Clip, ...] = ()
    _partition: tuple[Any, ...] = ()
    _zero_watch: Any = None  # until the first step
    _in_parts = False  # the last step had shards, or several devices
    lock: Any

    def __init__(self, params: Any, lr: Any = None, **settings: Any) -> None:
        defaults = {name: self.rule.defaults[name] for name in ("lr", "weight_decay", "maximize")}
        self._set_up(params, defaults | settings | ({} if lr is None else {"lr": lr}))
        self.rule.resolve({k: v for k, v in settings.items() if k != "clip_norm"})

    def _set_up(self, params: Any, defaults: dict[str, Any]) -> None:
        # Torch's choices of implementation mean nothing here, and must not reach a checkpoint.
        hints = {name: None for name in ("foreach", "fused") if name in defaults}
        self._prepare()
        torch.optim.Optimizer.__init__(self, params, EXTRAS | defaults | hints)
        self._zero_watch = shards.watch_for_zero(self, Optimizer._note_partition)

    def _note_partition(self, group: Any) -> None:
        self._partition = (group,)

    def _prepare(self) -> None:
        give_lock(self)
        self._settings = [name for name in (*self.rule.defaults, "betas") if name != "lr"]
        self._unaveraged: set[int] = set()  # the groups whose state is known to hold no average

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            self._configure(param_group)
            self._max_norm()
            for name in ("capturable", "differentiable"):
                if param_group.get(name):
                    raise ValueError(f"fastopt does not support {name}=True")
            if any(param.is_complex() for param in param_group["params"]):
                raise TypeError("fastopt does not support complex parameters")
        except (TypeError, ValueError):
            self.param_groups.pop()
            raise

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
            if self._averaging:
                raise RuntimeError(INSIDE)
            clipped = self._max_norm() is not None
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
        return loss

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
                self.state.get(param, {}).pop(AVERAGE, None)
            self._unaveraged.add(number)
        steps, *slots = [[state[key] for state in states] for key in self._keys(variant)]
        salts = None if type(indices) is range else [(number << 24) + at for at in indices]
        worklist.add(
            variant, values, _Names(group, number, indices), params, grads, slots, steps, salts
        )

    @classmethod
    @cache
    def _keys(cls, variant: Variant) -> list[str]:
        return ["step", *(entry.key for entry in entries_of(variant, cls.state_names))]

    def _step_in_parts(self, clipped: bool) -> None:
        """A worklist for each device and way of sharding. None runs until all are checked."""
        worklists: dict[tuple[Any, Any], Worklist] = {}
        for number, group in enumerate(self.param_groups):
            params, parts = group["params"], defaultdict(list)
            if clipped:
                shards.refuse_flat_shards(params)
            entries = entries_of(self._configure(group)[0], self.state_names)
            for at, param in enumerate(params):
                if param.grad is not None:
                    if param.grad.layout != torch.strided:
                        raise RuntimeError("fastopt does not support sparse gradients")
                    conform(param, self.state[param], entries)
                    place = (
                        shards.groups_sharing(param) + self._partition,
                        shards.local(param).device,
                    )
                    parts[place].append(at)
            for place, indices in parts.items():
                chosen = [params[at] for at in indices]
                states = [{k: shards.local(v) for k, v in self.state[p].items()} for p in chosen]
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
        if (
            self._partition and not worklists
        ):  # this rank has no gradient, but the others wait for it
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

    @property
    def averages(self) -> bool:
        return any(group.get("ema") is not None for group in self.param_groups)

    def _averages_by_device(self) -> list[Pairs]:
        groups = [group for group in self.param_groups if group.get("ema") is not None]
        if self._partition:
            raise RuntimeError("under ZeroRedundancyOptimizer, no rank holds the whole average")
        pairs = defaultdict(list)
        for group in groups:
            entries = entries_of(self._configure(group)[0], self.state_names)
            for param in filter(self.state.get, group["params"]):
                conform(param, self.state[param], entries)
                pairs[param.device].append(
                    (shards.local(param), shards.local(self.state[param][AVERAGE]))
                )
        return list(pairs.values())

    def state_dict(self) -> dict[str, Any]:
        """In torch's layout, so that its optimizers load it. 8-bit state is decoded."""
        unsigned = {self.state_names.get(s.name, s.name) for s in self.rule.slots if s.nonnegative}

        def translate(_: Any, saved: dict[str, Any]) -> None:
            for param, key in _paired(self.param_groups, saved["param_groups"]):
                if state := saved["state"].pop(key, None):
                    saved["state"][key] = exported(param, state, unsigned)
            for group in saved["param_groups"]:
                if group.get("clip_norm") is not None:
                    group["skipped"] = self.skipped

        with self.lock, self.register_state_dict_post_hook(translate, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """From fastopt or torch. Torch's own loading would cast state to the parameter's dtype."""
        states = {}
        clips: list[Clip] = []

        def take_state(_: Any, saved: dict[str, Any]) -> dict[str, Any]:
            sizes = [
                [len(g["params"]) for g in gs] for gs in (self.param_groups, saved["param_groups"])
            ]
            if sizes[0] != sizes[1]:
                return saved  # torch raises
            groups = []
            for own, other in zip(self.param_groups, saved["param_groups"], strict=True):
                asked = {k: own[k] for k in EXTRAS if other.get(k) is None and k in own}
                groups.append({k: own[k] for k in self.defaults if k in own} | other | asked)
                limit, skipped = groups[-1].get("clip_norm"), int(groups[-1].pop("skipped", 0))
                clips[:] = [] if limit is None else [Clip(limit, skipped)]
                entries = entries_of(self._configure(groups[-1])[0], self.state_names)
                for param, key in _paired([own], [other]):
                    if state := dict(saved["state"].get(key, {})):
                        self._check_complete(state, entries)
                        conform(param, state, entries, fresh=True)
                        states[param] = state
            return saved | {"state": {}, "param_groups": groups}

        def put_state(_: Any) -> None:
            self.state.update(states)
            self._clips = tuple(clips)

        with (
            self.lock,
            self.register_load_state_dict_pre_hook(take_state),
            self.register_load_state_dict_post_hook(put_state, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _check_complete(self, state: Mapping[str, Any], entries: list[Any]) -> None:
        always = {self.state_names.get(s.name, s.name) for s in self.rule.slots if not s.needed_for}
        if any(isinstance(value, dict) for value in state.values()):
            raise ValueError("8-bit state cannot be loaded with flatten_optimizer_state_dict=True")
        for entry in entries:
            if entry.name in always and entry.name not in state and entry.key not in state:
                raise ValueError(f"the saved state has no {entry.name!r}: another rule wrote it")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_clips": self._clips[:1]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Torch's `load_state_dict` ends here too."""
        if "lock" not in vars(self):
            self._prepare()
        self._unaveraged.clear()
        super().__setstate__(state)


_watched_step = torch.compiler.disable(Optimizer.profile_hook_step(Optimizer._step))


def _paired(groups: list[Any], saved_groups: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Each parameter with its key in a state dict."""
    for group, saved in zip(groups, saved_groups, strict=True):
        yield from zip(group["params"], saved["params"], strict=True)
