"""The Nexmark example gives what plain SQL gives over the same input."""

import pytest

from bench.nexmark import example
from bench.nexmark.example import QUERIES

EVENTS = 20_000
RATE = 250  # so that the input spans many windows, and bidders have several sessions


@pytest.mark.parametrize("replay", [False, True], ids=["live", "stored"])
def test_nexmark(db, tmp_path, monkeypatch, replay):
    monkeypatch.setattr(example, "COMMIT_EVENTS", 1700)
    example.generate(tmp_path, EVENTS, RATE)
    example.create_schema(db.conn)
    events = example.Input(db.conn, tmp_path, db.cluster.scratch("payload"), RATE)
    streams = list(example.SOURCES)

    if not replay:
        db.run((example.EXAMPLE / "queries.sql").read_text())
    example.send(db.conn, events.commits(streams))
    events.close_windows(db.conn, streams)
    if replay:
        for query in QUERIES.values():
            query.create(db.conn, replay=True)
    db.sync()

    assert list(QUERIES) == [f"q{number}" for number in range(23)]
    for query in QUERIES.values():
        events.check(db.conn, query)
        assert events.expected(query.name)[0] > 0, query.name

    counts = [db.value(f"SELECT count(*) FROM {stream}") for stream in streams[:3]]
    assert counts == [EVENTS // 50 * share for share in (1, 3, 46)]
    assert db.value("SELECT count(*) > count(DISTINCT bidder) FROM q11")
