"""The model of each window, straight from its definition. Nothing here is incremental."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from .timekinds import to_datetime, to_ticks
from .timeline import Instant


class Window:
    def holds(self, rows, instant, partition_of):
        """Which of the rows admitted so far are in the window at the instant."""
        raise NotImplementedError

    def wakes(self, row):
        """Times, besides its admission, at which the row may enter or leave."""
        return []

    def is_boundary(self, instant):
        """Whether this is an instant even without a change, if the window holds rows."""
        return False


class Unbounded(Window):
    def holds(self, rows, instant, partition_of):
        return rows


class Now(Window):
    """At a further instant, its late rows replace the closed instant's rows in one step."""

    def holds(self, rows, instant, partition_of):
        return [row for row in rows if row.instant == instant]

    def wakes(self, row):
        return [row.instant.time + 1]


@dataclass
class Range(Window):
    size: int

    def holds(self, rows, instant, partition_of):
        return [row for row in rows if instant.time - self.size < row.ts]

    def wakes(self, row):
        return [row.ts + self.size]


@dataclass
class Rows(Window):
    """The last rows of each partition; without Partition By, all are in one."""

    count: int

    def holds(self, rows, instant, partition_of):
        partitions = {}
        for row in rows:
            partitions.setdefault(partition_of[row.id], []).append(row)
        return [row for members in partitions.values() for row in members[-self.count :]]


@dataclass
class RowsAndRange(Window):
    """The rows that both windows hold, so a late row takes its place among N even if too old."""

    rows: Rows
    range: Range

    def holds(self, rows, instant, partition_of):
        last = self.rows.holds(rows, instant, partition_of)
        return self.range.holds(last, instant, partition_of)

    def wakes(self, row):
        return self.range.wakes(row)


@dataclass
class RowsSlide(Window):
    count: int
    slide: int

    def holds(self, rows, instant, partition_of):
        return rows[: len(rows) - len(rows) % self.slide][-self.count :]


@dataclass
class Session(Window):
    """Does not model late rows."""

    gap: int

    def holds(self, rows, instant, partition_of):
        latest = {}
        for row in rows:
            if row.ts < instant.time:
                session = latest.setdefault(partition_of[row.id], [])
                if session and row.ts >= session[-1].ts + self.gap:
                    session.clear()
                session.append(row)
        ending = [s for s in latest.values() if instant == Instant(s[-1].ts + self.gap)]
        return [row for session in ending for row in session]

    def wakes(self, row):
        return [row.ts + self.gap, row.ts + self.gap + 1]


class Slide(Window):
    """Subclasses number the boundaries and say where each one's window starts."""

    def number(self, time):
        """The number of the last boundary at or before time."""
        raise NotImplementedError

    def boundary(self, number):
        raise NotImplementedError

    def start(self, number):
        raise NotImplementedError

    def holds(self, rows, instant, partition_of):
        if not rows:
            return []
        number = self.number(instant.time)
        start, end = self.start(number), self.boundary(number)
        return [row for row in rows if start <= row.ts < end and row.instant <= Instant(end)]

    def wakes(self, row):
        first = last = self.number(row.ts) + 1
        while self.start(last) <= row.ts:
            last += 1
        return [self.boundary(number) for number in range(first, last + 1)]

    def is_boundary(self, instant):
        return instant == Instant(self.boundary(self.number(instant.time)))


@dataclass
class FixedSlide(Slide):
    size: int
    slide: int

    def number(self, time):
        return time // self.slide

    def boundary(self, number):
        return number * self.slide

    def start(self, number):
        return self.boundary(number) - self.size


@dataclass
class CalendarSlide(Slide):
    """So many days, weeks or months, sliding by one."""

    count: int
    unit: str
    zone: str

    MONDAY = date(1970, 1, 5)
    DAYS = {"Day": 1, "Week": 7}

    def number(self, time):
        day = to_datetime(time).astimezone(ZoneInfo(self.zone)).date()
        if self.unit == "Month":
            return day.year * 12 + day.month - 1
        return (day - self.MONDAY).days // self.DAYS[self.unit]

    def boundary(self, number):
        if self.unit == "Month":
            day = date(number // 12, number % 12 + 1, 1)
        else:
            day = self.MONDAY + timedelta(days=number * self.DAYS[self.unit])
        return to_ticks(datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(self.zone)))

    def start(self, number):
        return self.boundary(number - self.count)
