"""The model of time: which row is admitted at which instant."""

from typing import NamedTuple

from .data import TABLE


class Instant(NamedTuple):
    time: int
    repeat: int = 0  # counts the further instants that late rows open at the same time


class Admitted(NamedTuple):
    id: int
    ts: int
    instant: Instant
    input: str = "s"  # for a change of the table, id is the ids of all its rows from then on


class Moment(NamedTuple):
    """An instant, as it stood when so many rows had been admitted in all."""

    instant: Instant
    admitted: int


BEGINNING = Moment(Instant(-(2**62)), 0)


class Progress(NamedTuple):
    now: Moment
    open: bool


class Event(NamedTuple):
    """What one commit, or one move of the server's clock, did."""

    rows: list  # what the streams admitted, each by its own clock
    clocks: dict  # the Progress of each stream afterwards
    table: tuple | None = None  # the ids of the table's rows, if they changed
    arrival: int | None = None  # the commit's instant, in arrival time


class Timeline:
    """The time of one stream."""

    def __init__(self, lateness=0):
        self.lateness = lateness
        self.latest = BEGINNING.instant.time  # the greatest timestamp committed
        self.early = []  # (id, ts) of the rows that are ahead of the clock, in order of arrival
        self.rows = []  # in order of admission
        self.instant = BEGINNING.instant
        self.open = False

    @property
    def now(self):
        return Moment(self.instant, len(self.rows))

    def commit(self, rows, advance_to=None):
        """Admit one transaction's (id, ts) pairs, then apply its heartbeat."""
        self.early += rows
        self.latest = max([self.latest, *(ts for _, ts in rows)])
        self.reach(self.latest - self.lateness)
        if advance_to is not None:
            self.reach(advance_to)
            self.advance(advance_to)

    def reach(self, time):
        """Move the clock on, if this is ahead of it, and admit the rows that it has reached."""
        time = max(time, self.instant.time)
        for row_id, ts in sorted(self.early, key=lambda row: row[1]):
            if ts <= time:
                self.admit(row_id, ts, ts)
        self.early = [(row_id, ts) for row_id, ts in self.early if ts > time]
        if time > self.instant.time:
            self.instant, self.open = Instant(time), True

    def admit(self, row_id, ts, time, input_="s"):
        if time > self.instant.time:
            self.instant = Instant(time)
        elif not self.open:
            self.instant = Instant(self.instant.time, self.instant.repeat + 1)
        self.open = True
        self.rows.append(Admitted(row_id, ts, self.instant, input_))

    def advance(self, time):
        if time > self.instant.time:
            self.instant = Instant(time)
        if time == self.instant.time:
            self.close()

    def close(self):
        self.open = False

    def moments(self, times):
        """The last moment of each instant that admits a row or is at one of times, in order."""
        instants = {row.instant for row in self.rows}
        instants |= {Instant(time) for time in times if time <= self.instant.time}
        return [
            Moment(instant, sum(row.instant <= instant for row in self.rows))
            for instant in sorted(instants)
        ]


class QueryTimeline(Timeline):
    """The time of a query, whose clock is the least of its streams' clocks.

    It sees the table change from event number `table_from` on, or never if that is None.
    """

    def __init__(self, events, streams, table_from=None):
        super().__init__()
        self.progress = [Progress(self.now, self.open)]  # after so many events
        self._waiting = []
        for number, event in enumerate(events):
            sees_table = table_from is not None and number >= table_from
            self._apply(event, streams, event.table if sees_table else None)
            self.progress.append(Progress(self.now, self.open))

    def _apply(self, event, streams, table):
        clocks = [event.clocks[stream] for stream in streams]
        time = min(clock.now.instant.time for clock in clocks)
        self._waiting += [row for row in event.rows if row.input in streams]
        self._waiting.sort(key=lambda row: row.instant.time)
        while self._waiting and self._waiting[0].instant.time <= time:
            row = self._waiting.pop(0)
            self.admit(row.id, row.ts, row.instant.time, row.input)
        if table is not None and event.arrival is not None:
            self.admit(table, event.arrival, event.arrival, TABLE)

        self.advance(time)
        is_open = any(clock.open for clock in clocks if clock.now.instant.time == time)
        self.open = is_open
        if table is not None and event.arrival is None:
            self.admit(table, time, time, TABLE)
            self.open = is_open
