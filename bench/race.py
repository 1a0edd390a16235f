"""Times fastopt, its peers and the hardware limit in turn, round after round."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

OURS, LIMIT, BEST = "fastopt", "limit", "fastest peer"


@dataclass
class Entry:
    """`prepare` is not timed. A slow peer may do a `share` of the work, and is scaled up."""

    run: Callable[[], Any]
    prepare: Callable[[], Any] = lambda: None
    share: float = 1.0
    spins_for: float = 0.03  # seconds that its threads go on spinning, which would slow the next

    def once(self) -> float:
        start = time.perf_counter()
        self.run()
        return (time.perf_counter() - start) / self.share

    def repeat(self, count: int) -> list[float]:
        times = []
        for _ in range(count):
            self.prepare()
            times.append(self.once())
        return times


def race(
    benchmark: Any,
    case: str,
    entries: dict[str, Any],
    targets: dict[str, float] | None = None,
    repeat: int = 1,
    rounds: int = 7,
    **notes: Any,
) -> None:
    """A round's time is the median of `repeat` calls. Targets are ratios of their time to ours."""
    others = {name: e if isinstance(e, Entry) else Entry(e) for name, e in entries.items()}
    ours, times = others.pop(OURS), {name: [] for name in entries}
    if benchmark.disabled:
        repeat = 1
    earlier: list[float] = []

    def everything_before_our_last_call() -> None:
        for name, entry in others.items():
            times[name].append(statistics.median(entry.repeat(repeat)))
            time.sleep(0 if benchmark.disabled else entry.spins_for)
        earlier[:] = ours.repeat(repeat - 1)
        ours.prepare()

    def our_last_call() -> None:
        times[OURS].append(statistics.median([*earlier, ours.once()]))

    benchmark.pedantic(our_last_call, setup=everything_before_our_last_call, rounds=rounds)
    benchmark.extra_info.update(case=case, seconds=times, targets=targets or {}, **notes)


def gauge(
    benchmark: Any,
    case: str,
    measure: Callable[[], float],
    unit: str,
    most: float | None = None,
    rounds: int = 3,
) -> None:
    """Records a figure that has no peer. `most` is its target."""
    values: list[float] = []
    benchmark.pedantic(lambda: values.append(measure()), rounds=rounds)
    benchmark.extra_info.update(case=case, values=values, unit=unit, most=most)


def repeats_for(elements: int) -> int:
    return min(max(100_000_000 // (elements + 200_000), 3), 300)
