"""A seed's queries, commits, faults and checks, all decided before anything runs."""

import random
from dataclasses import dataclass

from . import data
from .queries import Query, random_query
from .timekinds import SECOND, random_time_kind, to_datetime, to_ticks
from .timeline import BEGINNING, Moment, Timeline

TIME_COLUMN_TYPES = [None, "timestamptz", "int", None, "timestamp", "bigint", "timestamptz"]
FIRST_QUERIES = 30
EVENT_COUNT = 45
FOR_EVER = "10000 days"


@dataclass
class Sql:
    text: str

    def script(self):
        return self.text + ";"


@dataclass
class Copy:
    data: str
    statement = "COPY s FROM STDIN"

    def script(self):
        return f"{self.statement};\n{self.data}\\."


class RestartWorker:
    def script(self):
        return (
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity"
            " WHERE backend_type = 'stream_ext worker' AND datname = current_database();"
        )


@dataclass
class Check:
    """Sync, then compare every output of these queries with the reference."""

    queries: list[Query]
    now: Moment
    open: bool

    def script(self):
        return f"SELECT stream.sync(); -- check at {self.now}, {'open' if self.open else 'closed'}"


class Scenario:
    def __init__(self, seed):
        self.seed = seed
        self.rng = rng = random.Random(seed)
        self.time = random_time_kind(rng, TIME_COLUMN_TYPES[seed % len(TIME_COLUMN_TYPES)])
        self.late_rows = not self.time.arrival and rng.random() < 0.6
        self.keeps_history = rng.random() < 0.7  # otherwise recovery has only checkpoints
        self.null_share = rng.choice([0, 0.1, 0.1, 0.4])
        self.rare_share = rng.choice([0, 0.03, 0.15])

        self.timeline = Timeline()
        self.rows = []  # every row written, rolled back or not; the first value is its id
        self.queries = []
        self.emits_after = {}  # query name to moment
        self.paused = []
        self.steps = []
        self.server_clock = self.time.start if self.time.arrival else to_ticks("2100-01-01")
        if self.time.arrival:
            self.timeline.advance(self.server_clock)

        self.setup = [Sql(text) for text in self.definitions()]
        for _ in range(FIRST_QUERIES):
            self.create_query(replay=False)
        self.sql("SELECT stream.sync()")
        events, weights = zip(*self.EVENTS.items(), strict=True)
        for event in rng.choices(events, weights, k=EVENT_COUNT):
            event(self)
        self.check()
        self.advance_to(self.clock + 500 * self.time.step)  # empties the windows over time
        self.check()

    @property
    def columns(self):
        time_column = [] if self.time.arrival else [f"ts {self.time.column_type}"]
        others = [f"{name} {column.type}" for name, column in data.COLUMNS.items()]
        return ", ".join(["id int", *time_column, *others])

    @property
    def clock(self):
        return self.time.start if self.timeline.now == BEGINNING else self.timeline.instant.time

    def definitions(self):
        options = f"retention = '{FOR_EVER if self.keeps_history else '1 millisecond'}'"
        if not self.time.arrival:
            options += ", time_column = 'ts'"
        return [
            f"SET TimeZone = '{self.time.zone}'",
            data.TYPES,
            self.mock_clock(),
            f"CREATE TABLE s ({self.columns}) USING stream WITH ({options})",
        ]

    # Parts of events

    def sql(self, text):
        self.steps.append(Sql(text))

    def mock_clock(self):
        return f"SELECT stream.mock_clock('{to_datetime(self.server_clock)}')"

    def heartbeat(self, time):
        self.sql(f"SELECT stream.advance('s', '{self.time.text(time)}'::{self.time.instant_type})")

    def advance_to(self, time):
        if self.time.arrival:
            self.server_clock = time
            self.sql(self.mock_clock())
        else:
            self.heartbeat(time)
        self.timeline.advance(time)

    def later(self, time):
        """A time at or after this one: often a tie, a multiple of the step, or a tick off one."""
        steps = self.rng.choices([0, 1, 2, 3, 7, 40], [30, 40, 15, 8, 5, 2])[0]
        on_grid = (time // self.time.step + steps) * self.time.step
        return max(time, on_grid + self.rng.choice([0, 0, 0, 0, -1, 1]))

    def random_times(self, count):
        """Event times for one statement's rows, perhaps unsorted and perhaps late."""
        time = self.clock if self.timeline.open or self.late_rows else self.clock + 1
        times = []
        for _ in range(count):
            time = self.later(time)
            late = self.late_rows and self.rng.random() < 0.2
            times.append(self.clock - self.rng.randint(0, 8) * self.time.step if late else time)
        if self.rng.random() < 0.4:
            self.rng.shuffle(times)
        return times

    def write(self):
        """One INSERT or COPY. Returns the (id, ts) of its rows."""
        times = self.random_times(self.rng.choice([1, 1, 1, 2, 3, 8]))
        rows = []
        for ts in times:
            if self.rows and self.rng.random() < 0.25:
                values = self.rng.choice(self.rows[-4:])[-len(data.COLUMNS) :]
            else:
                values = data.random_values(self.rng, self.null_share, self.rare_share)
            time_value = [] if self.time.arrival else [self.time.text(ts)]
            rows.append([len(self.rows), *time_value, *values])
            self.rows.append(rows[-1])
        if self.rng.random() < 0.3:
            self.steps.append(Copy(data.as_copy_text(rows)))
        else:
            self.sql(f"INSERT INTO s {data.as_values(rows)}")
        return [(row[0], ts) for row, ts in zip(rows, times, strict=True)]

    def admit(self, rows, advance_to=None):
        if self.time.arrival:
            self.timeline.commit_on_arrival([row_id for row_id, _ in rows])
        else:
            self.timeline.commit(rows, advance_to)

    def create_query(self, replay):
        query = random_query(self.rng, f"q{len(self.queries)}", self.time, self.late_rows)
        query.replay = replay
        self.queries.append(query)
        self.emits_after[query.name] = BEGINNING if replay else self.timeline.now
        self.sql(
            f"SELECT stream.create_query('{query.name}', $${query.cql}$$,"
            f" into_table => {data.literal(query.into_table)},"
            f" notify => {data.literal(query.notify)},"
            f" replay => {replay}, retention => '{FOR_EVER}')"
        )

    # Events

    def autocommit(self):
        self.admit(self.write())

    def transaction(self):
        """Several statements with savepoints, and a heartbeat that applies after them all."""
        self.sql("BEGIN")
        advance_to = None
        if not self.time.arrival and self.rng.random() < 0.3:
            advance_to = self.later(self.later(self.clock))
            self.heartbeat(advance_to)
        rows = self.write()
        for _ in range(self.rng.randint(0, 2)):
            self.sql("SAVEPOINT p")
            written = self.write()
            if self.rng.random() < 0.5:
                self.sql("RELEASE p")
                rows += written
            else:
                if not self.time.arrival:
                    self.heartbeat(self.clock + 50 * self.time.step)
                self.sql("ROLLBACK TO p")
        if self.rng.random() < 0.25:
            self.sql("ROLLBACK")
        else:
            self.sql("COMMIT")
            self.admit(rows, advance_to)

    def pass_time(self):
        if self.time.arrival:
            self.advance_to(max(self.later(self.later(self.clock)), self.clock + 1))
        elif self.rng.random() < 0.4:
            self.idle()
        else:
            self.advance_to(self.later(self.clock - self.rng.choice([0, 0, 2]) * self.time.step))

    def idle(self):
        if not self.time.arrival:
            self.server_clock += 2 * SECOND
            self.sql(self.mock_clock())
            self.timeline.close()
        self.sql("SELECT stream.sync()")

    def checkpoint(self):
        if not self.time.arrival:
            self.server_clock += 2000  # past the short retention, and far short of idle
            self.sql(self.mock_clock())
        self.sql("SELECT stream.checkpoint()")

    def restart_worker(self):
        self.steps.append(RestartWorker())

    def pause(self):
        query = self.rng.choice(self.queries).name
        if query not in self.paused:
            self.paused.append(query)
            self.sql(f"SELECT stream.pause_query('{query}')")

    def add_queries(self):
        if not self.keeps_history:
            return
        replay = self.rng.random() < 0.5
        if not replay:
            self.idle()  # so that each instant is either all history or all new
        for _ in range(3):
            self.create_query(replay)
        self.sql("SELECT stream.sync()")

    def check(self):
        while self.paused:
            self.sql(f"SELECT stream.resume_query('{self.paused.pop()}')")
        self.steps.append(Check(list(self.queries), self.timeline.now, self.timeline.open))

    EVENTS = {
        autocommit: 32,
        transaction: 16,
        pass_time: 20,
        check: 17,
        checkpoint: 5,
        add_queries: 4,
        pause: 3,
        restart_worker: 3,
    }
