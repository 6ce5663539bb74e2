"""Find Flink's best figures for a query."""

import bisect
import statistics
from contextlib import ExitStack
from pathlib import Path

from .example import Input
from .flink import HEAP_MB, Failed, running_flink, tunings, write_files

# Between them these use the reader, windows, aggregates, joins and ranks.
WARM_UP = ("q0", "q5", "q9")
SMALLER_HEAPS_MB = (128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096)
# A heap keeps Flink's speed if a job takes no more than this times as long.
TOLERANCE = 1.25


class Rival:
    def __init__(
        self, stack: ExitStack, jars: Path, scratch: Path, events: Input, sample: Input
    ) -> None:
        self._jars = jars
        self._sample = sample
        self._tables = write_files(events, scratch / "events")
        self._sample_tables = write_files(sample, scratch / "sample")
        self._empty_tables = write_files(sample, scratch / "empty", "false")
        self._flink = stack.enter_context(running_flink(jars))
        for name in WARM_UP:
            self._flink.seconds(name, "plain", self._tables)

    def best(self, name: str, runs: int) -> tuple[str, float]:
        """The quickest tuning and its seconds. Checking the query on a sample also warms it up."""
        self._flink.check(name, "plain", self._sample_tables, self._sample)
        trials = {t: self._flink.seconds(name, t, self._tables) for t in tunings(name)}
        tuning = min(trials, key=trials.__getitem__)
        times = [self._flink.seconds(name, tuning, self._tables) for _ in range(runs - 1)]
        gross = statistics.median([trials[tuning], *times])
        # On a tiny input, chance can make the difference nothing.
        return tuning, max(gross - self._start_up(name, tuning), gross / 10)

    def least_heap_mb(self, name: str, tuning: str) -> int:
        """By bisection, each time in a new JVM that gets three runs to reach the speed."""
        # The time to match is a new JVM's too, or warming up would pass for a lack of memory.
        with running_flink(self._jars) as flink:
            allowed = TOLERANCE * min(flink.seconds(name, tuning, self._tables) for _ in range(3))
        heaps = [*SMALLER_HEAPS_MB, HEAP_MB]
        first = bisect.bisect(
            SMALLER_HEAPS_MB, False, key=lambda heap: self._is_enough(heap, name, tuning, allowed)
        )
        return heaps[first]

    def _is_enough(self, heap_mb: int, name: str, tuning: str, allowed: float) -> bool:
        limit = 20 + 3 * allowed
        with running_flink(self._jars, heap_mb) as flink:
            try:
                return any(
                    flink.seconds(name, tuning, self._tables, limit) <= allowed for _ in range(3)
                )
            except Failed:
                return False

    def _start_up(self, name: str, tuning: str) -> float:
        """What deploying and ending the job takes: its time on no input."""
        return min(self._flink.seconds(name, tuning, self._empty_tables) for _ in range(2))
