"""The benchmarks' input. Row i is a function of i, so plain SQL can recompute any result."""

from dataclasses import dataclass

ROWS_PER_EVENT_SECOND = 100_000

# A key or a value of each type, from an integer.
KEYS = {
    "int": "{}",
    "text": "'sensor-' || {}",
    "numeric": "{} * 0.01",
    "uuid": "md5({}::text)::uuid",
    "jsonb": "jsonb_build_object('sensor', {})",
}
VALUES = {"int": "{}", "numeric": "{} * 0.01", "float8": "{} * 0.25::float8"}


@dataclass(frozen=True)
class Events:
    keys: int = 10_000
    key_type: str = "int"
    value_type: str = "int"
    # Key k is then about as frequent as 1 / k.
    skewed: bool = False

    @property
    def columns(self) -> str:
        return f"k {self.key_type}, v {self.value_type}, ts timestamptz"

    def row(self, i: str) -> str:
        """The three values of the row whose number is the SQL expression `i`."""
        key = f"mod(hashint4({i}) & 2147483647, {self.keys})"
        if self.skewed:
            key = f"power({self.keys}, {key}::float8 / {self.keys})::int"
        value = f"mod(hashint4(~ {i}) & 2147483647, 1000)"
        key, value = KEYS[self.key_type].format(key), VALUES[self.value_type].format(value)
        return f"{key}, {value}, {self.time(i)}"

    def time(self, i: str) -> str:
        step = f"interval '{1_000_000 // ROWS_PER_EVENT_SECOND} microseconds'"
        return f"timestamptz '2020-01-01 UTC' + {i} * {step}"

    def select(self, rows: range) -> str:
        numbers = f"SELECT generate_series({rows.start}, {rows.stop - 1}) AS i"
        return f"SELECT * FROM (SELECT {self.row('i')} FROM ({numbers}) numbers) ev (k, v, ts)"


def batches(rows: range, size: int) -> list[range]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
