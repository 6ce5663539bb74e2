"""A refusal points at the place in the user's text, or at the view that hides the cause."""

import psycopg
import pytest

from conftest import full_text

# The error is at the "^".
REFUSALS = [
    ("SELECT v FROM s [Rows 1] JOIN ^t USING (v)", "its own output"),
    ("SELECT v FROM s [Rows 1] JOIN ^copied USING (v)", "its own output"),
    ("SELECT v FROM s [Rows 1] JOIN ^over_t USING (v)", "its own output"),
    ("SELECT v FROM s [Rows 1] JOIN ^parent p USING (v)", "child tables"),
    ("SELECT v FROM s [Rows 1] JOIN ^nested USING (v)", "child tables"),
    ("SELECT v FROM s [Rows 1] JOIN ^chance USING (v)", "function random()"),
    ("SELECT v FROM s [Rows 1] JOIN ^counted USING (v)", "recursion"),
]


def test_positions(db):
    db.run("""
        CREATE TABLE s (v int) USING stream;
        CREATE TABLE t (v int);
        CREATE TABLE parent (v int);
        CREATE TABLE child () INHERITS (parent);
        CREATE VIEW over_t AS TABLE t;
        CREATE VIEW over_parent AS TABLE parent;
        CREATE VIEW nested AS TABLE over_parent;
        CREATE VIEW chance AS SELECT random() AS v;
        CREATE RECURSIVE VIEW counted (v) AS SELECT 1 UNION SELECT v FROM counted""")
    db.create_query("copied", "SELECT v FROM t")
    for marked, message in REFUSALS:
        with pytest.raises(psycopg.Error) as error:
            db.create_query("q", marked.replace("^", ""), into_table="t")
        assert message in full_text(error.value)
        assert error.value.diag.internal_query == marked.replace("^", "")
        assert error.value.diag.internal_position == str(marked.index("^") + 1), marked
