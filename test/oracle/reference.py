"""What a query must show and emit. The model fills its windows; PostgreSQL does the rest."""

import functools
import json
import re
from collections import Counter
from decimal import Decimal
from typing import NamedTuple

from . import data
from .timekinds import DAY, HOUR, MINUTE, SECOND, to_ticks
from .timeline import BEGINNING, Moment

TABLE = "all_rows"


class Batch(NamedTuple):
    """Messages that come together, in any order."""

    moment: Moment
    op: str
    rows: Counter


def load_rows(db, scenario):
    db.run(f"CREATE TABLE {TABLE} ({scenario.columns})")
    db.copy(f"COPY {TABLE} FROM STDIN", data.as_copy_text(scenario.rows))


def columns_of(db, select):
    """The names and types of a SELECT's columns."""
    description = db.run(f"SELECT * FROM ({select}) _ LIMIT 0").description
    return tuple((column.name, type_name(db, column.type_code)) for column in description)


def type_name(db, oid):
    known = db.conn.adapters.types.get(oid)
    return known.name if known and known.oid == oid else oid


def interval_length(text):
    """The microseconds by which PostgreSQL compares intervals."""
    days = {"year": 360, "mon": 30, "day": 1}
    length = sum(int(n) * days[unit] * DAY for n, unit in re.findall(r"(-?\d+) (\w+?)s?\b", text))
    if clock := re.search(r"(-?)(\d+):(\d+):([\d.]+)", text):
        ticks = int(clock[2]) * HOUR + int(clock[3]) * MINUTE + int(Decimal(clock[4]) * SECOND)
        length += -ticks if clock[1] else ticks
    return length


def comparable(value, type_=None):
    """A JSON value as a hashable one that is equal where SQL's is, as 1.0 is to 1.00."""
    if isinstance(value, list):
        return tuple(map(comparable, value))
    if isinstance(value, dict):
        return tuple((key, comparable(item)) for key, item in sorted(value.items()))
    if value is not None and type_ == "interval":
        return interval_length(value)
    if value is not None and type_ in ("timestamp", "timestamptz"):
        return to_ticks(value)
    return value


@functools.lru_cache(maxsize=100_000)
def parse_row(text, columns):
    row = json.loads(text, parse_float=Decimal)
    assert set(row) == {name for name, _ in columns}, f"wrong columns in {text}"
    return tuple(comparable(row[name], type_) for name, type_ in columns)


class Reference:
    def __init__(self, db, scenario, query, checked_moments):
        self.query = query
        self._db = db
        self._timeline = timeline = scenario.timeline
        self._sources = query.select.sources
        self._partitions = [self._partitions_of(source) for source in self._sources]

        wakes = {
            time
            for source in self._sources
            for row in timeline.rows
            for time in source.window.wakes(row)
        }
        moments = [BEGINNING, *timeline.moments(wakes)]
        if query.operator is None:  # a relation also reports an open instant after each commit
            moments = sorted({*moments, *timeline.commit_ends})
        self._contents = {moment: self._contents_at(moment) for moment in moments + checked_moments}
        self._evaluate()

        self.columns = self._select_columns
        if query.with_instant:
            instant = columns_of(db, f"SELECT NULL::{scenario.time.instant_type} AS tau")
            self.columns = instant + self.columns
        self.batches = [
            batch
            for before, moment in zip(moments, moments[1:], strict=False)
            for batch in self._changes(before, moment)
            if batch.rows and moment > scenario.emits_after[query.name]
        ]

    def result(self, moment):
        return self._results[self._contents[moment]]

    def _partitions_of(self, source):
        """The partition of each row that passes the source's conditions."""
        return dict(
            self._db.value(
                "SELECT coalesce(json_agg(ARRAY[id, partition]), '[]') FROM"
                f" (SELECT id, dense_rank() OVER (ORDER BY {source.partition_by}) AS partition"
                f"  FROM ({source.rows.format(stream=TABLE)}) x WHERE {source.where}) _"
            )
        )

    def _contents_at(self, moment):
        """For each source, the ids of the rows in its window."""
        admitted = self._timeline.rows[: moment.admitted]
        contents = []
        for source, partition_of in zip(self._sources, self._partitions, strict=True):
            passing = [row for row in admitted if row.id in partition_of]
            held = source.window.holds(passing, moment.instant, partition_of)
            contents.append(tuple(sorted(row.id for row in held)))
        return tuple(contents)

    def _evaluate(self):
        """Run the SELECT over each distinct content of the windows, all in one statement."""
        cases = list(set(self._contents.values()))
        select = self.query.select.plain_sql(
            [
                f"(SELECT * FROM ({source.rows.format(stream=TABLE)}) _"
                f" WHERE contents -> {i} @> to_jsonb(id)) x{i}"
                for i, source in enumerate(self._sources)
            ]
        )
        self._select_columns = columns_of(
            self._db, f"SELECT r.* FROM to_jsonb(0) contents, LATERAL ({select}) r"
        )
        results = self._db.value(
            f"SELECT json_agg(ARRAY(SELECT to_jsonb(_row)::text FROM ({select}) _row) ORDER BY no)"
            f" FROM jsonb_array_elements('{json.dumps(cases)}') WITH ORDINALITY _(contents, no)"
        )
        self._results = {
            case: Counter(parse_row(text, self._select_columns) for text in rows)
            for case, rows in zip(cases, results, strict=True)
        }

    def _is_instant(self, before, moment):
        contents = self._contents[moment]
        return contents != self._contents[before] or any(
            held and source.window.is_boundary(moment.instant)
            for source, held in zip(self._sources, contents, strict=True)
        )

    def _changes(self, before, moment):
        if not self._is_instant(before, moment):
            return []
        old, new = self.result(before), self.result(moment)
        if self.query.operator is None:
            return [Batch(moment, "delete", old - new), Batch(moment, "insert", new - old)]
        rows = {"IStream": new - old, "DStream": old - new, "RStream": new}[self.query.operator]
        if self.query.with_instant:
            rows = Counter({(moment.instant.time, *row): count for row, count in rows.items()})
        return [Batch(moment, "insert", rows)]
