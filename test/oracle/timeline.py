"""The model of time: which row is admitted at which instant."""

from typing import NamedTuple


class Instant(NamedTuple):
    time: int
    repeat: int = 0  # counts the further instants that late rows open at the same time


class Admitted(NamedTuple):
    id: int
    ts: int
    instant: Instant


class Moment(NamedTuple):
    """An instant, as it stood when so many rows had been admitted in all."""

    instant: Instant
    admitted: int


BEGINNING = Moment(Instant(-(2**62)), 0)


class Timeline:
    def __init__(self):
        self.rows = []  # in order of admission
        self.instant = BEGINNING.instant
        self.open = False
        self.commit_ends = []

    @property
    def now(self):
        return Moment(self.instant, len(self.rows))

    def commit(self, rows, advance_to=None):
        """Admit one transaction's (id, ts) pairs, then apply its heartbeat."""
        for row_id, ts in sorted(rows, key=lambda row: row[1]):
            if ts > self.instant.time:
                self.instant = Instant(ts)
            elif not self.open:
                self.instant = Instant(self.instant.time, self.instant.repeat + 1)
            self.open = True
            self.rows.append(Admitted(row_id, ts, self.instant))
        if advance_to is not None:
            self.advance(advance_to)
        self.commit_ends.append(self.now)

    def commit_on_arrival(self, ids):
        """Under the mock clock, a commit is the next tick and moves the clock one further."""
        ts = self.instant.time + 1
        self.commit([(row_id, ts) for row_id in ids], advance_to=ts + 1)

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
