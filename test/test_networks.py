"""Starting queries that read one another."""

import pytest


@pytest.mark.parametrize("replay", [False, True])
def test_diamond_created_in_one_transaction_starts(db, replay):
    """`joined` waits for `top` to stand still, and for a chain that needs `top` to move on."""
    db.run("CREATE TABLE feed (k int) USING stream")
    with db.conn.transaction():
        db.create_query("top", "SELECT k FROM feed")
        db.create_query("counts", "SELECT k, count(*) AS n FROM top GROUP BY k")
        db.create_query("doubled", "SELECT k, 2 * n AS n FROM counts")
        db.create_query(
            "joined", "SELECT RStream(k, n) FROM top [Now] JOIN doubled USING (k)", replay=replay
        )
    db.run("INSERT INTO feed VALUES (7)")
    db.run("SELECT stream.sync(timeout => '20 seconds')")
    assert db.rows("TABLE joined") == [(7, 2)]
