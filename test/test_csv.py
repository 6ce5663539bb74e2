"""Of CSV files as people save them, a stream takes and refuses just what a plain table does."""

import psycopg
import pytest

HEADER = "ts,name,amount\n"
FIRST = '2020-01-02 03:04:05,"Zoë, ""Z""",1234.50\n'
CLEAN = f"{HEADER}{FIRST}2020-01-02 03:04:06,Bob,\n"

# The file, further options of COPY, and the number of rows; None if a table refuses it.
KINDS = {
    "clean": (CLEAN, "", 2),
    "CRLF": (CLEAN.replace("\n", "\r\n"), "", 2),
    "CR": (CLEAN.replace("\n", "\r"), "", 2),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 1), "", None),
    "no last line end": (CLEAN.rstrip(), "", 2),
    "byte order mark": ("\ufeff" + CLEAN, "", 2),
    "Windows-1252": (CLEAN.encode("cp1252"), ", ENCODING 'WIN1252'", 2),
    "undeclared Windows-1252": (CLEAN.encode("cp1252"), "", None),
    "UTF-16": (CLEAN.encode("utf-16"), "", None),
    "semicolons": (CLEAN.replace(",", ";"), ", DELIMITER ';'", 2),
    "undeclared semicolons": (CLEAN.replace(",", ";"), "", None),
    "title row": ("Takings\n" + CLEAN, "", None),
    "header only": (HEADER, "", 0),
    "empty file": ("", "", 0),
    "empty row": (CLEAN + "\n", "", None),
    "trailing comma": (CLEAN.replace("\n", ",\n"), "", None),
    "line end in a field": (CLEAN.replace("Bob", '"B\r\nob"'), "", 2),
    "spaces around fields": (CLEAN.replace(",1234.50", ", 1234.50 ").replace("Bob", " B "), "", 2),
    "quoted empty number": (CLEAN.replace("Bob,", 'Bob,""'), ", FORCE_NULL (amount)", 2),
    "N/A": (CLEAN.replace("Bob,", "N/A,N/A"), ", NULL 'N/A'", 2),
    "thousands separator": (CLEAN.replace("1234.50", '"1,234.50"'), "", None),
    "exponent": (CLEAN.replace("1234.50", "1.2345E+03"), "", 2),
    "American dates": (CLEAN.replace("2020-01-02", "1/2/2020"), "", 2),
    "ISO times with a zone": (CLEAN.replace(" 03:04:05", "T05:04:05+02:00"), "", 2),
    "newest first": (CLEAN.replace(":05,", ":07,"), "", 2),
    "long field": (CLEAN.replace("Bob", "Bob" * 100_000), "", 2),
    "fault after many rows": (HEADER + FIRST * 5000 + "Total,,6172500\n", "", None),
}


def copy_outcome(db, table, data, options):
    try:
        db.copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER {options})", data)
    except psycopg.DataError as error:
        return error.diag.message_primary, error.diag.context.removeprefix(f"COPY {table}")


@pytest.mark.parametrize("with_", ["", "WITH (time_column = 'ts')"], ids=["arrival", "event"])
def test_stream_takes_what_a_table_takes(db, with_):
    db.run("CREATE TABLE plain (ts timestamptz, name text, amount numeric)")
    db.run(f"CREATE TABLE s (LIKE plain) USING stream {with_}")
    db.create_query("held", "SELECT * FROM s [Rows 100]")
    for kind, (data, options, count) in KINDS.items():
        db.run("TRUNCATE plain, s")
        refusal = copy_outcome(db, "plain", data, options)
        assert copy_outcome(db, "s", data, options) == refusal, kind
        assert (refusal is not None) == (count is None), kind
        rows = db.bag("SELECT r::text FROM plain r")
        assert rows.total() == (count or 0), kind
        for relation in ("s", "held"):
            assert db.bag(f"SELECT r::text FROM {relation} r") == rows, kind
