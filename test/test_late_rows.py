"""stream.late_rows, and the further instants that late rows open."""

from datetime import timedelta

import pytest

from conftest import T0

LISTED = "SELECT row_time::int FROM stream.late_rows WHERE name = %s::regclass ORDER BY number"


def create(db):
    db.run("CREATE TABLE s (ts int, k int) USING stream WITH (time_column = ts)")


@pytest.mark.parametrize(
    ("window", "missed"),
    [
        ("Now", []),
        ("Rows 2", []),
        ("Range 10", [10, 2]),
        ("Range 10 Where k = 0", []),
        ("Partition By k Rows 1 Range 10", [10, 2]),
        ("Range 10 Slide 10", [2, 19]),
        ("Range 30 Slide 10", [2, 19]),
        ("Range 3 Slide 10", [19]),
        ("Partition By k Session 3", [11, 10, 2]),
    ],
)
def test_a_row_is_listed_if_it_missed_a_window(db, frozen, window, missed):
    create(db)
    db.create_query("q", f"SELECT k FROM s [{window}]")
    for ts in (20, 11, 10, 2):
        db.run("INSERT INTO s VALUES (%s, 1)", ts)
    db.run("SELECT stream.advance('s', 20)")
    db.run("INSERT INTO s VALUES (19, 1), (20, 1)")
    db.sync()
    assert db.column(LISTED, "q") == missed
    assert db.status("q").rows_late == len(missed)


def test_a_row_that_missed_a_session_is_listed_though_it_starts_another(db, frozen):
    create(db)
    db.create_query("q", "SELECT RStream(Instant(), count(*)) FROM s [Partition By k Session 5]")
    db.run("INSERT INTO s VALUES (10, 1), (16, 2)")
    db.checkpoint()
    db.restart_worker()
    db.run("INSERT INTO s VALUES (14, 1), (15, 1), (14, 3)")
    db.run("SELECT stream.advance('s', 20)")
    db.sync()
    assert (db.rows("TABLE q"), db.column(LISTED, "q")) == (
        [(15, 1), (16, 0), (19, 1), (20, 2)],
        [14],
    )


def test_the_count_is_exact_past_the_cap_and_through_crashes(own_db):
    db = own_db
    create(db)
    for name in ("q", "twin"):
        db.create_query(name, "SELECT sum(k) FROM s [Range 10]")
    db.run("INSERT INTO s VALUES (5000, 0)")
    for first in (1, 701, 1401):
        db.run("INSERT INTO s SELECT i, -i FROM generate_series(%s::int, %s + 699) i", first, first)
        if first == 701:
            db.checkpoint()
        elif first == 1:
            db.sync()
        db.cluster.stop("immediate")
        db.cluster.start()
        db.reconnect()
    db.sync()
    db.restart_worker()
    db.sync()
    for name in ("q", "twin"):
        assert db.status(name).rows_late == 2100
        assert db.column(LISTED, name) == list(range(1101, 2101))
    assert db.rows("SELECT DISTINCT instant, row FROM stream.late_rows WHERE number = 2100") == [
        ("5000", {"k": -2100})
    ]


def test_only_a_role_that_may_read_the_row_sees_it(db, new_user):
    create(db)
    db.create_query("q", "SELECT sum(k) FROM s [Range 10]")
    db.run("INSERT INTO s VALUES (100, 1)")
    db.run("INSERT INTO s VALUES (1, 2)")
    db.sync()
    user = new_user()
    for change, visible in [
        ("GRANT SELECT ON q TO {}", []),
        ("GRANT SELECT (ts) ON s TO {}", []),
        ("GRANT SELECT ON s TO {}", [1]),
        ("CREATE POLICY p ON s USING (k = 1); ALTER TABLE s ENABLE ROW LEVEL SECURITY", []),
    ]:
        db.run(change.format(user.user))
        assert user.column(LISTED, "q") == visible, change


def test_a_new_reader_of_a_derived_stream_tells_its_further_instants_apart(db, frozen):
    create(db)
    db.create_query("derived", "SELECT k FROM s WHERE k > 0", retention="1 minute")
    db.run("INSERT INTO s VALUES (9, 7); SELECT stream.advance('s', 9)")
    db.run("INSERT INTO s VALUES (9, 0)")
    db.run("TRUNCATE s")
    for k in (1, 2, 0, 3):
        db.run(f"INSERT INTO s VALUES (5, {k}); SELECT stream.advance('s', 5)")
    db.run("SELECT stream.advance('s', 20)")
    db.checkpoint()
    db.create_query("q", "SELECT DStream(Instant() AS at, k) FROM derived [Now]", replay=True)
    db.sync()
    assert db.rows("TABLE q") == [(5, 1), (5, 2), (6, 3)]

    db.run("SELECT stream.drop_query('q')")
    db.set_clock(T0 + timedelta(minutes=2))
    db.checkpoint()
    db.checkpoint()
    assert db.value("SELECT count(*) FROM stream.log WHERE kind = 'r'") == 0
