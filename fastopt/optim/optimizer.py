"""`Optimizer`: groups, rates, steps and checkpoints, for any rule."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from fastopt.kernels.update._worklist import Worklist
from fastopt.kernels.update.rows import Rows
from fastopt.optim.averages import INSIDE, Averaging, Pairs, current_average, take_own_average
from fastopt.optim.clip import Clip
from fastopt.optim.functional import configure, run
from fastopt.optim.state import GroupState, check_params
from fastopt.optim.structure import Structure, is_container
from fastopt.rules.definition import Rule
from fastopt.schedules import Schedule
from fastopt.support import owners
from fastopt.support.fixed import Fixed, FixedError
from fastopt.support.locks import give_lock
from fastopt.support.ranges import NON_NEGATIVE, whole

STATE_VERSION = 2  # version 1 had no moved_at


def _checked_rate(lr: Any) -> float | Schedule:
    return lr if callable(lr) else NON_NEGATIVE.check("lr", lr)


class Group:
    """Parameters that share settings. `lr` is a number, a schedule, or None for the optimizer's."""

    __slots__ = "_lr", "_number", "_settings", "params", "state", "structure", "values", "variant"
    state: GroupState

    def __init__(self, rule: Rule, spec: Mapping[str, Any], number: int | None) -> None:
        given = dict(spec)
        params = given.pop("params")
        self.structure = params if isinstance(params, Structure) else Structure(params)
        self.params = self.structure.leaves
        self.lr = given.pop("lr", None)
        self._number = number
        self.adopt(rule, rule.resolve(given))

    @property
    def lr(self) -> float | Schedule | None:
        return self._lr

    @lr.setter
    def lr(self, lr: float | Schedule | None) -> None:
        self._lr = None if lr is None else _checked_rate(lr)

    @property
    def settings(self) -> Mapping[str, Any]:
        """Every setting but the rate, to read only."""
        return MappingProxyType({k: value for k, value in self._settings.items() if k != "lr"})

    def adopt(self, rule: Rule, settings: dict[str, Any]) -> None:
        self._settings = settings
        self.variant, self.values = configure(rule, settings)

    def __getitem__(self, index: int) -> str:
        """A parameter's name, for messages."""
        suffix = "" if self._number is None else f" of group {self._number}"
        return self.structure[index] + suffix


def _is_group(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "params" in entry


class Optimizer(Averaging):
    """Updates arrays in place by a rule. The named optimizers are its subclasses.

    Args:
        rule: One of `fastopt.rules`, or a `Rule` of your own.
        params: An array, lists and dicts of arrays, or a list of groups: dicts that hold `"params"`
            and any settings that differ for them.
        lr: The learning rate, or a schedule. By default, the rule's.
        clip_norm: Scale gradients so that their joint norm is at most this, and skip a step whose
            norm is not finite.
        **settings: The rule's own, and these for every rule. `ema` is the β of an average of the
            weights; see `averaged`. `state_dtype` is "bfloat16" or "int8", for smaller state.
            `stochastic_rounding=False` rounds 16-bit parameters to nearest, which loses small
            updates. `weight_decay` adds that multiple of p to g, or with `decoupled_weight_decay`
            shrinks p directly. `maximize` climbs instead.
    """

    _settings: Mapping[str, Any] = {}
    clip: Clip | None = None
    rule = Fixed[Rule]()
    groups = Fixed[list[Group]]()
    lock: Any  # held by whatever reads or changes the state, so that threads take turns

    def __init__(
        self,
        rule: Rule,
        params: Any,
        lr: float | Schedule | None = None,
        *,
        clip_norm: float | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(rule, Rule):
            raise TypeError(f"rule must be a Rule, such as fastopt.rules.adam, got {rule!r}")
        give_lock(self)
        self.rule, self._settings = rule, rule.defaults | rule.all_tuples
        self.steps = 0
        self.clip = None if clip_norm is None else Clip(clip_norm)
        self.lr = rule.defaults["lr"] if lr is None else lr
        shared = rule.resolve(settings)
        del shared["lr"]
        if isinstance(params, Iterator):
            params = list(params)
        self._grouped = isinstance(params, list | tuple) and any(map(_is_group, params))
        if not self._grouped:
            self.groups = [Group(rule, shared | {"params": params}, None)]
        elif all(map(_is_group, params)):
            self.groups = [Group(rule, shared | dict(s), n) for n, s in enumerate(params)]
        else:
            raise TypeError('every entry of a list of groups must be a dict with the key "params"')
        if not self.params:
            raise ValueError("there are no parameters to optimize")
        check_params((group, group.params) for group in self.groups)
        for group in self.groups:
            group.state = GroupState(group.params, group.variant)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "steps":
            value = whole("steps", value, 0)
        elif name != "lr" and (name in self._settings or name == "clip_norm"):
            raise FixedError(f"{name} is fixed when the optimizer is made; only lr can be set")
        object.__setattr__(self, name, value)

    @property
    def grad_norm(self) -> float | None:
        """With `clip_norm`, the last step's gradient norm before clipping."""
        return self.clip.norm if self.clip else None

    @property
    def skipped(self) -> int:
        """With `clip_norm`, the steps that were skipped because their norm was not finite."""
        return self.clip.skipped if self.clip else 0

    def _averages_by_device(self) -> list[Pairs]:
        pairs = []
        for group in self.groups:
            beta, state = group.settings["ema"], group.state
            for at in np.flatnonzero(state.steps()).tolist():
                param = group.params[at]
                if beta is not None:
                    pairs.append((param, current_average(state, at, param, beta)))
                elif self.rule.average:
                    pairs.append((param, None))
        return [pairs]

    def _take_own_averages(self) -> None:
        for group in self.groups:
            if self.rule.average and not group.variant.averages:
                slots = dict(zip(group.state.slots, group.state.arrays, strict=True))
                take_own_average(self.rule.average, group.settings, group.params, slots)

    @property
    def averages(self) -> bool:
        return bool(self.rule.average) or any(group.variant.averages for group in self.groups)

    @property
    def rate_sources(self) -> list[Any]:
        """The number or schedule that `lr` was given, then each group's own or None."""
        return [self._lr, *(group.lr for group in self.groups)]

    @rate_sources.setter
    def rate_sources(self, sources: Sequence[Any]) -> None:
        self.lr = sources[0]
        for group, lr in zip(self.groups, sources[1:], strict=True):
            group.lr = lr

    @property
    def params(self) -> list[Any]:
        """Every parameter, group after group."""
        return [param for group in self.groups for param in group.params]

    @property
    def lr(self) -> Any:
        """The next step's rate. Set a number or a schedule; a group with its own `lr` keeps it."""
        return self._rate(self._lr, self.steps)

    @lr.setter
    def lr(self, lr: float | Schedule) -> None:
        self._lr = _checked_rate(lr)

    def _source_of_rate(self, group: Group) -> float | Schedule:
        return self._lr if group._lr is None else group._lr

    @staticmethod
    def _rate(lr: float | Schedule, steps: int) -> float:
        if not callable(lr):
            return lr
        rate = lr(steps)
        if type(rate) is float and 0 <= rate < math.inf:
            return rate
        return NON_NEGATIVE.check(f"the schedule's lr after {steps} steps", rate)

    def rates(self, count: int, start: int | None = None) -> np.ndarray:
        """The rates of `count` steps, by default the next ones, with a column for each group."""
        start = self.steps if start is None else start
        rates = np.empty((count, len(self.groups)))
        steps = range(start, start + count)
        sources = [self._source_of_rate(group) for group in self.groups]
        for column, lr in enumerate(sources):
            if not callable(lr):
                rates[:, column] = lr
            elif lr in sources[:column]:
                rates[:, column] = rates[:, sources.index(lr)]
            else:
                rates[:, column] = [self._rate(lr, step) for step in steps]
        return rates

    def step(self, grads: Any) -> None:
        """Update every parameter whose gradient is not None.

        Args:
            grads: Structured like the parameters. Each is an array, `Rows` or None.
        """
        if self._grouped:
            grads = self._split(grads)
        else:
            grads = [self.groups[0].structure.flatten(grads, "gradients")]
        with self.lock:
            run(worklist := self.worklist(grads), clip := self.clip)
            # Past __setattr__, which would take a tenth of a small step.
            self.__dict__["steps"] += 1
        if clip is not None:
            clip.check_progress(worklist)

    def worklist(self, grads_by_group: list[list[Any]]) -> Worklist:
        """The next step's work, not yet run."""
        if self._averaging:
            raise RuntimeError(INSIDE)
        worklist = Worklist()
        for at, group in enumerate(self.groups):
            lr, grads = self._lr if group._lr is None else group._lr, grads_by_group[at]
            group.values[0] = lr if type(lr) is float else self._rate(lr, self.steps)
            state = group.state
            for at in list(state.moved_at) if state.moved_at else ():
                if not (grads[at] is None or isinstance(grads[at], Rows)):
                    current_average(state, at, group.params[at], group.settings["ema"], store=True)
            worklist.add(
                group.variant,
                group.values,
                group,
                group.params,
                grads,
                state.arrays,
                state.counters,
                None,
                state.track_rows,
            )
        return worklist

    def _split(self, grads: Any) -> list[list[Any]]:
        """Each group's gradients, from one flat list or from an entry for each group."""
        if isinstance(grads, Mapping) or not is_container(grads):
            raise TypeError(f"with groups, gradients must be a list, not {type(grads).__name__}")
        entries = list(grads)
        total = sum(len(group.params) for group in self.groups)
        if len(entries) == total and not any(map(is_container, entries)):
            remaining = iter(entries)
            return [[next(remaining) for _ in group.params] for group in self.groups]
        if len(entries) != len(self.groups):
            raise ValueError(
                f"got {len(entries)} gradients for {total} parameters in {len(self.groups)} groups"
            )
        trees = [entry["params"] if _is_group(entry) else entry for entry in entries]
        pairs = zip(self.groups, trees, strict=True)
        return [group.structure.flatten(tree, "gradients") for group, tree in pairs]

    def undoer(self) -> Callable[[], None]:
        """As `load_state_dict` of the present state would, at a fraction of the cost of saving."""
        with self.lock:
            steps, rates, clip = self.steps, self.rate_sources, copy.copy(self.clip)
            kept = [(g, g._settings, g.state, g.state.undoer()) for g in self.groups]

        def undo() -> None:
            with self.lock:
                self.steps, self.rate_sources, self.clip = steps, rates, clip
                for group, settings, state, undo_state in kept:
                    undo_state()
                    group.state = state
                    group.adopt(self.rule, settings)

        return undo

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings, step counts and state, as plain values and NumPy arrays.

        A schedule is recorded as "schedule": pass it again to the optimizer that loads this.
        """

        def recorded(lr: float | Schedule | None) -> float | str | None:
            return "schedule" if callable(lr) else lr

        with self.lock:
            groups = [
                {"lr": recorded(group.lr), "settings": dict(group.settings), **group.state.export()}
                for group in self.groups
            ]
            return {
                "version": STATE_VERSION,
                "rule": self.rule.name,
                "steps": self.steps,
                "lr": recorded(self._lr),
                "clip": self.clip and self.clip.state_dict(),
                "groups": groups,
            }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Carry on from a saved state, with its settings. A schedule set here stays in force.

        Args:
            saved: What `state_dict` returned.
        """
        if not isinstance(saved, Mapping) or saved.get("version") not in (1, STATE_VERSION):
            raise ValueError(
                f"this is not a fastopt optimizer state of version 1 to {STATE_VERSION}"
            )
        try:
            clip = saved["clip"] and Clip(**saved["clip"])
            with self.lock:
                self._load(saved["rule"], saved["steps"], saved["lr"], saved["groups"])
                self.clip = clip or self.clip
        except KeyError as error:
            raise ValueError(f"the saved optimizer state lacks the entry {error}") from None

    def _load(self, rule: str, steps: int, lr: Any, groups: Sequence[Mapping[str, Any]]) -> None:
        def restored(current: Any, saved: Any) -> Any:
            if callable(current):
                return current
            if saved == "schedule":
                raise ValueError(
                    "the state was saved under a schedule: pass that schedule as lr before loading"
                )
            return saved if saved is None else _checked_rate(saved)

        if rule != self.rule.name:
            raise ValueError(f"the state was saved by {rule}, and this is {self.rule.name}")
        if len(groups) != len(self.groups):
            raise ValueError(f"the saved state has {len(groups)} groups, not {len(self.groups)}")
        steps, lr = whole("steps", steps, 0), _checked_rate(restored(self._lr, lr))
        loaded = []
        for group, entry in zip(self.groups, groups, strict=True):
            settings = self.rule.resolve(entry["settings"])
            state = GroupState(group.params, configure(self.rule, settings)[0])
            state.restore(entry, group)
            loaded.append((group, restored(group.lr, entry["lr"]), settings, state))
        self.steps, self._lr = steps, lr
        for group, group_lr, settings, state in loaded:
            group.lr, group.state = group_lr, state
            group.adopt(self.rule, settings)

    def __getstate__(self) -> dict[str, Any]:
        # Addresses mean nothing in a copy, so it is built anew.
        specs = [{"params": group.structure, "lr": group.lr} for group in self.groups]
        return {
            "rule": self.rule,
            "lr": self._lr,
            "grouped": self._grouped,
            "specs": specs,
            "owners": list(map(owners.place_of, self.params)),
            "saved": self.state_dict(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        give_lock(self)
        self.rule, self._lr, self._grouped = state["rule"], state["lr"], state["grouped"]
        self._settings = self.rule.defaults | self.rule.all_tuples
        places, groups = iter(state.get("owners", ())), []
        for number, spec in enumerate(state["specs"]):
            found = [(leaf, next(places, None)) for leaf in spec["params"].leaves]
            leaves = [place[0].params[place[1]] if place else leaf for leaf, place in found]
            params = Structure(spec["params"].unflatten(leaves))
            groups.append(
                Group(self.rule, spec | {"params": params}, number if self._grouped else None)
            )
        self.groups = groups
        self.load_state_dict(state["saved"])
