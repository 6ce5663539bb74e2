"""The kinds of time that a stream can have. The model counts them all in integer ticks."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TICK = timedelta(microseconds=1)
SECOND = 10**6
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR


def to_datetime(ticks):
    return EPOCH + ticks * TICK


def to_ticks(value):
    """Ticks from an integer, a datetime or its ISO text. Without a zone, it counts as UTC."""
    if isinstance(value, int):
        return value
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    return (value.replace(tzinfo=value.tzinfo or UTC) - EPOCH) // TICK


@dataclass(frozen=True)
class TimeKind:
    column_type: str | None  # None for arrival time
    zone: str  # the TimeZone of the session that creates the queries
    start: int
    step: int  # window sizes and most gaps between rows are small multiples of this

    @property
    def arrival(self):
        return self.column_type is None

    @property
    def integer(self):
        return self.column_type in ("int", "bigint")

    @property
    def instant_type(self):
        return "bigint" if self.integer else self.column_type or "timestamptz"

    @property
    def calendar_zone(self):
        """A timestamp without time zone is a calendar time already."""
        return "UTC" if self.column_type == "timestamp" else self.zone

    @property
    def tick(self):
        """In microseconds."""
        return SECOND if self.integer else 1

    def reading(self, server_time):
        """The greatest time that the server's clock has shown by then, in this kind of time."""
        if self.column_type != "timestamp":
            return server_time // self.tick
        hour_ends = [server_time // HOUR * HOUR - back * HOUR - 1 for back in range(2)]
        return max(
            to_ticks(to_datetime(time).astimezone(ZoneInfo(self.zone)).replace(tzinfo=None))
            for time in [server_time, *hour_ends]
        )

    def text(self, ticks):
        if self.integer:
            return str(ticks)
        when = to_datetime(ticks)
        return str(when.replace(tzinfo=None) if self.column_type == "timestamp" else when)

    def size(self, rng, ticks):
        """A length of time, as a window spells it."""
        if self.integer:
            return rng.choice([f"{ticks}", f"{ticks}", f"{ticks} Seconds"])
        units = {"Hour": HOUR, "Minute": MINUTE, "Second": SECOND}
        unit = rng.choice([name for name, length in units.items() if ticks % length == 0])
        return f"{ticks // units[unit]} {unit}{rng.choice(['', 's'])}"


def random_time_kind(rng, column_type):
    zone = rng.choice(["UTC", "America/New_York", "Europe/Berlin", "Asia/Kolkata"])
    if column_type == "int":
        return TimeKind(column_type, zone, rng.choice([-25, 0, 1000]), 1)
    if column_type == "bigint":
        return TimeKind(column_type, zone, rng.choice([-(2**40), -25, 1_600_000_000]), 3)
    # Just before daylight saving time changes, and for event time before PostgreSQL's own epoch.
    early = "1999-12-31" if column_type else "2000-01-02"
    start = to_ticks(rng.choice(["2021-03-12", "2021-10-29", early]))
    return TimeKind(column_type, zone, start, rng.choice([SECOND, MINUTE, 5 * HOUR]))
