"""Find Flink's best figures for a query."""

import bisect
import statistics
from contextlib import ExitStack
from pathlib import Path

from .example import Input
from .flink import HEAP_MB, Failed, running_flink, tunings, write_files

# Between them these use the reader, windows, aggregates, joins and ranks.
WARM_UP = ("q0", "q5", "q9")
# The others' state is small beside what a JVM needs to run Flink at all.
LARGE_STATE = ("q9", "q19", "q20")
# Three steps of bisection choose among these and HEAP_MB. They are megabytes for a million events.
SMALLER_HEAPS = (256, 384, 512, 768, 1024, 1536, 2048)
LEAST_HEAP_MB = 128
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

    def least_heap_mb(self, name: str, tuning: str, events: int) -> int:
        # The time to match is a new JVM's too, or warming up would pass for a lack of memory.
        allowed = TOLERANCE * self._in_new_jvm(HEAP_MB, name, tuning)
        heaps = [min(max(mb * events // 1_000_000, LEAST_HEAP_MB), HEAP_MB) for mb in SMALLER_HEAPS]

        def is_enough(heap_mb: int) -> bool:
            try:
                return self._in_new_jvm(heap_mb, name, tuning, 15 + 3 * allowed) <= allowed
            except Failed:
                return False

        return [*heaps, HEAP_MB][bisect.bisect(heaps, False, key=is_enough)]

    def _in_new_jvm(self, heap_mb: int, name: str, tuning: str, limit: float = 3600) -> float:
        """The better of two runs, of which the first warms it up."""
        with running_flink(self._jars, heap_mb) as flink:
            return min(flink.seconds(name, tuning, self._tables, limit) for _ in range(2))

    def _start_up(self, name: str, tuning: str) -> float:
        """What deploying and ending the job takes: its time on no input."""
        return min(self._flink.seconds(name, tuning, self._empty_tables) for _ in range(2))
