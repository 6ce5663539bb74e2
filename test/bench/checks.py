"""Compare what a side produced with plain SQL over the rows that it was sent."""

import functools
import json
from collections import Counter

from .queries import WINDOW_ROWS
from .server import Server
from .sides import Side


class WrongResult(Exception):
    pass


def expected_sql(side: Side, rows: range) -> str:
    return side.query.sql(f"({side.events.select(rows)}) ev")


def check_result(side: Side, rows: range) -> None:
    _check(side, side.result, rows[-WINDOW_ROWS:] if side.query.windowed else rows)


def check_arrival_window(side: Side, rows: range, newest: range, batch_rows: int) -> None:
    """The clock decides what has expired, so accept any run of whole commits that ends `rows`."""
    side.server.execute(f"CREATE TEMP TABLE moment AS TABLE {side.result}")
    (held,) = side.server.row("SELECT coalesce(sum(n), 0)::int FROM moment")
    if held % batch_rows != 0 or not len(newest) <= held < len(rows):
        raise WrongResult(f"the window holds {held} of {len(rows)} rows")
    _check(side, "moment", rows[-held:])
    side.server.execute("DROP TABLE moment")


def check_messages(side: Side, rows: range, payloads: list[bytes]) -> None:
    """Applying the inserts and deletes in the messages must give the result."""
    bag: Counter[str] = Counter()
    for payload in payloads:
        message = json.loads(payload, parse_float=str)  # a float would lose digits
        bag[json.dumps(message["row"])] += 1 if message["op"] == "insert" else -1
    if -bag:
        raise WrongResult("a message deleted a row that none inserted")
    notified = f"json_populate_recordset(NULL::{side.result}, %s::json)"
    _check(side, notified, rows, f"[{','.join(bag.elements())}]")


def _check(side: Side, relation: str, rows: range, *parameters: object) -> None:
    actual = digest(side.server, f"SELECT * FROM {relation}", *parameters)
    expected = _remembered_digest(side.server, expected_sql(side, rows))
    if actual != expected:
        raise WrongResult(f"{relation} has (rows, hash) {actual}; plain SQL has {expected}")


def digest(server: Server, sql: str, *parameters: object) -> object:
    """Sum up a bag of rows, whatever their order."""
    summary = f"SELECT count(*), sum(hashtextextended(r::text, 0)) FROM ({sql}) r"
    return server.row(summary, *parameters)


_remembered_digest = functools.cache(digest)
