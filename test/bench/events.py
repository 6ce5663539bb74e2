"""The benchmarks' input. Row i is a function of i, so plain SQL can recompute any result."""

from dataclasses import dataclass

ROWS_PER_EVENT_SECOND = 100_000


@dataclass(frozen=True)
class Events:
    keys: int = 10_000
    key_type: str = "int"

    @property
    def columns(self) -> str:
        return f"k {self.key_type}, v int, ts timestamptz"

    def row(self, i: str) -> str:
        """The three values of the row whose number is the SQL expression `i`."""
        key = f"mod(hashint4({i}) & 2147483647, {self.keys})"
        if self.key_type == "text":
            key = f"'sensor-' || {key}"
        value = f"mod(hashint4(~ {i}) & 2147483647, 1000)"
        return f"{key}, {value}, {self.time(i)}"

    def time(self, i: str) -> str:
        step = f"interval '{1_000_000 // ROWS_PER_EVENT_SECOND} microseconds'"
        return f"timestamptz '2020-01-01 UTC' + {i} * {step}"

    def select(self, rows: range) -> str:
        numbers = f"SELECT generate_series({rows.start}, {rows.stop - 1}) AS i"
        return f"SELECT * FROM (SELECT {self.row('i')} FROM ({numbers}) numbers) ev (k, v, ts)"


def batches(rows: range, size: int) -> list[range]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
