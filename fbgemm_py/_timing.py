"""Timing that survives a noisy machine: contenders take turns, and medians are compared."""

import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias, TypeVar

# The same call on each of several copies of the weights.
Calls: TypeAlias = Sequence[Callable[[], object]]
Name = TypeVar("Name", bound=Hashable)

COLD_BYTES = 256 * 2**20
_TURN_SECONDS = 0.003
_LONG_CALL_SECONDS = 0.1  # beside which refilling the caches is negligible


def copies_to_stay_cold(nbytes: int) -> int:
    """How many copies of the weights push each other out of the caches, as a model's layers do."""
    return max(2, math.ceil(COLD_BYTES / nbytes))


def _turn_timer(calls: Calls) -> Callable[[], float]:
    """A function that times a few milliseconds of calls, and returns the seconds for one."""
    rotation = itertools.cycle(calls)

    def time_calls(count: int) -> float:
        batch = list(itertools.islice(rotation, count))
        start = time.perf_counter()
        for call in batch:
            call()
        return (time.perf_counter() - start) / count

    time_calls(len(calls))  # a slow first use of each copy would make the turns too short to get past it
    first_time = time_calls(1)
    count = math.ceil(_TURN_SECONDS / max(first_time, 1e-7))

    def take_turn() -> float:
        if first_time < _LONG_CALL_SECONDS:
            time_calls(1)  # the other contenders have had the caches
        return time_calls(count)

    return take_turn


def median_seconds(
    contenders: Mapping[Name, Calls], seconds: float, settle: float = 0, fewest_rounds: int = 5
) -> dict[Name, float]:
    """Each contender's median time for a call, over interleaved rounds that last about `seconds` in all.

    A turn is slower after some contenders than after others, so each round has an order of its own.
    `settle` is a pause before each turn, in which the last contender's threads can stop spinning.
    """
    timers = {name: _turn_timer(calls) for name, calls in contenders.items()}
    samples: dict[Name, list[float]] = {name: [] for name in timers}
    order = random.Random(0)
    deadline = time.perf_counter() + seconds
    for rounds in itertools.count():
        if rounds >= fewest_rounds and time.perf_counter() > deadline:
            break
        for name, take_turn in order.sample(list(timers.items()), len(timers)):
            if settle:
                time.sleep(settle)
            samples[name].append(take_turn())
    return {name: statistics.median(times) for name, times in samples.items()}
