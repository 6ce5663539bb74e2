"""COPY into a stream has shortcuts of its own. It must do just what COPY into a table does."""

import os
import random
import struct

import psycopg
import pytest

from conftest import full_text

SEEDS = range(int(os.environ.get("COPY_SEEDS", "1")))

NUMBERS = """0 -0 7 -7 +7 007 32767 32768 -32768 -32769 2147483647 2147483648 -2147483648
    999999999999999999 9223372036854775807 9223372036854775808 -9223372036854775808 - 1.5 1e3 0x1F
    -2147483649 1_000 NaN""".split()
TIMES = [
    day + time + zone
    for day in ["2024-02-29 ", "0001-01-01 ", "9999-12-31T", "1999-12-31 "]
    for time in [
        "00:00:00",
        "23:59:59.999999",
        "04:05:06.5",
        "04:05:06.1234565",
        "04:05:06.",
        "24:00:00",
    ]
    for zone in ["", "", "+00", "-08", "+05:30", "-15:59", "+01:02:03", "Z", " BC"]
] + ["2023-02-29 00:00:00", "0000-01-01 00:00:00+00", "2001-02-03 04:05:60+16", "infinity"]
STRINGS = [
    "",
    "a",
    "abc",
    "abc  ",
    "abcd",
    "ééé",
    "x" * 200,
    "\\N",
    "\\Nx",
    "a\\tb",
    '"a"',
    '"a\nb"',
]
SPELLINGS = {
    "int2": NUMBERS,
    "int4": NUMBERS,
    "int8": NUMBERS,
    "float4": NUMBERS,
    "float8": NUMBERS,
    "numeric": NUMBERS,
    "known": NUMBERS,
    "int CHECK (tableoid > 0)": NUMBERS,
    "int NOT NULL": NUMBERS,
    "timestamp": TIMES,
    "timestamp(3)": TIMES,
    "timestamptz": TIMES,
    "timestamptz(0)": TIMES,
    "text": STRINGS,
    "varchar": STRINGS,
    "varchar(3)": STRINGS,
}
FORMATS = [
    ("FORMAT text", "\t"),
    ("DELIMITER '|', NULL ''", "|"),
    ("FORMAT csv", ","),
    ("FORMAT csv, HEADER, NULL '\\N', QUOTE ''''", ","),
    ("FORMAT csv, DELIMITER '\\', ENCODING 'LATIN1'", "\\"),
]
STRAY_BYTES = b"\0\xff\xc3\x80\r\n\t\\\"',.:-+ 09NT"


@pytest.fixture
def twins(db):
    """Makes a stream and a table, both called s."""
    db.run("""
        SET synchronous_commit = off;
        CREATE SCHEMA heap;
        CREATE SCHEMA ours;
        GRANT USAGE ON SCHEMA heap, ours TO PUBLIC;
        CREATE DOMAIN known AS int NOT NULL CHECK (VALUE <> 32767)""")

    def create(columns, then=""):
        db.run("DROP TABLE IF EXISTS heap.s, ours.s")
        for schema, method in [("heap", "heap"), ("ours", "stream")]:
            db.run(f"SET search_path = {schema}, public")
            db.run(f"CREATE TABLE s ({columns}) USING {method}; {then}")

    return create


def outcome(db, table, clauses, data, role):
    """The count and the rows, or the error."""
    try:
        with db.conn.transaction(force_rollback=True):
            db.run(f"SET LOCAL ROLE {role}")
            cursor = db.conn.cursor()
            with cursor.copy(f"COPY {table} {clauses}") as copy:
                copy.write(data)
            db.run("SET LOCAL ROLE NONE")
            return cursor.rowcount, sorted(db.column(f"SELECT s::text FROM {table}"))
    except psycopg.Error as error:
        return error.sqlstate, full_text(error), error.diag.context


def is_accepted(db, clauses, data, role="NONE"):
    """Checks that the stream and the table agree."""
    expected = outcome(db, "heap.s", clauses, data, role)
    assert outcome(db, "ours.s", clauses, data, role) == expected, (clauses, data[:1000])
    return isinstance(expected[0], int)


def mangled(rng, data, start):
    at = rng.randrange(start, len(data))
    stray = rng.choice([b"", bytes([rng.choice(STRAY_BYTES)])])
    return data[:at] + stray + data[at + rng.randrange(2) :]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("type_name", SPELLINGS)
def test_text_fields(db, twins, type_name, seed):
    rng = random.Random(f"{type_name} {seed}")
    twins(f"a text, v {type_name}, z text")
    db.run("SET TimeZone = 'Asia/Kolkata'; SET DateStyle = 'ISO, DMY'")
    spellings = SPELLINGS[type_name]
    accepted = set()
    for value in [*rng.sample(spellings, min(len(spellings), 40)), "\\N"]:
        # The first line is always PostgreSQL's to read.
        for (options, delimiter), mangle in [(FORMATS[0], False), (rng.choice(FORMATS), True)]:
            ending = rng.choice(["\n", "\n", "\r\n", "\r"]) if mangle else "\n"
            first, line = (
                (delimiter.join(["a", field, "z"]) + ending).encode()
                for field in (spellings[0], value)
            )
            data = mangled(rng, first + line * 2, len(first)) if mangle else first + line
            accepted.add(is_accepted(db, f"FROM STDIN ({options})", data))
    assert accepted == {True, False}


def binary(rows):
    def field(data):
        return struct.pack("!i", -1) if data is None else struct.pack("!i", len(data)) + data

    body = b"".join(struct.pack("!h", len(row)) + b"".join(map(field, row)) for row in rows)
    return b"PGCOPY\n\xff\r\n\0" + bytes(8) + body + b"\xff\xff"


FIRST_TIME, END_TIME = -211813488000000000, 9223371331200000000
WORDS = [0, 1, -1, 1000, 1500, -1500, 10**6, 2**63 - 1, -(2**63), FIRST_TIME, END_TIME]
BINARY_FIELDS = [
    *(struct.pack("!q", word) for word in [*WORDS, FIRST_TIME - 1, END_TIME - 1]),
    *(struct.pack("!i", word) for word in [0, -1, 32767, -(2**31)]),
    *(text.encode() for text in STRINGS),
    *(
        b"x" * at + odd + b"x" * rest
        for odd in [b"\0", b"\x80"]
        for at, rest in [(1, 0), (3, 9), (16, 0)]
    ),
    None,
]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("type_name", SPELLINGS)
def test_binary_fields(db, twins, type_name, seed):
    rng = random.Random(f"{type_name} {seed}")
    twins(f"a int, v {type_name}, z text")
    accepted = set()
    for value in [*BINARY_FIELDS, b"\0\7"]:
        data = binary([[bytes(4), value, b"z"]] * 2)
        db.run(f"SET client_encoding = {rng.choice(['UTF8', 'UTF8', 'GB18030'])}")
        if is_accepted(db, "FROM STDIN (FORMAT binary)", data):
            accepted.add(value)
            is_accepted(db, "FROM STDIN (FORMAT binary)", mangled(rng, data, 19))
    assert 0 < len(accepted) < len(BINARY_FIELDS)


@pytest.mark.parametrize("copy_format", ["text", "csv", "binary"])
def test_rows_that_cross_buffers(db, twins, copy_format):
    twins("i int, dropped int, t text, n numeric, at timestamptz", "ALTER TABLE s DROP dropped")
    rows = """SELECT i, CASE WHEN i % 1000 = 0 THEN repeat('é', 50000) WHEN i % 7 = 0 THEN E'a\\n"b'
                             WHEN i % 5 > 0 THEN repeat('x', i % 200) END,
                     i / 7.0, to_timestamp(i * 1000.001)
              FROM generate_series(1, 5000) i"""
    with db.conn.cursor().copy(f"COPY ({rows}) TO STDOUT (FORMAT {copy_format})") as copy:
        data = b"".join(copy)
    assert is_accepted(db, f"FROM STDIN (FORMAT {copy_format})", data)
    assert not is_accepted(db, f"FROM STDIN (FORMAT {copy_format})", data[:-2] + b"\1\1\1")


def test_end_marker_that_starts_with_the_delimiter(db, twins):
    twins("a text, b text")
    assert is_accepted(db, "FROM STDIN (FORMAT csv, DELIMITER '\\')", b"a\\b\n\\.\nc\\d\n")


@pytest.mark.parametrize("options", ["FORMAT text", "FORMAT csv, HEADER MATCH", "ENCODING 'SJIS'"])
def test_odd_lines(db, twins, options):
    twins("a text")
    odd = [b"\\.", b"b\\.", b"\\.b", b"", b"b\\", b"\\N", b"\0", b"\x95\\", b"\x95", b"\r", b'"']
    accepted = {
        is_accepted(db, f"FROM STDIN ({options})", ending.join([b"a", b"b", line, *rest]))
        for ending in [b"\n", b"\r\n", b"\r"]
        for line in odd
        for rest in [[], [b"c", b""]]
    }
    assert accepted == {True, False}


@pytest.mark.parametrize("bad_line, lines", [(2, "1 to 256"), (300, "257 to 300")])
def test_refused_time_is_among_the_lines_named(db, bad_line, lines):
    db.run("CREATE TABLE s (at bigint) USING stream WITH (time_column = 'at')")
    data = "".join("\\N\n" if line == bad_line else f"{line}\n" for line in range(1, 301))
    state, _, context = outcome(db, "s", "FROM STDIN", data, "NONE")
    assert (state, context) == ("23502", f"COPY s, lines {lines}")


def test_read_only_transaction_and_cancellation(db, twins):
    twins("a int CHECK (a < 3 OR pg_cancel_backend(pg_backend_pid()) AND pg_sleep(9) IS NULL)")
    assert not is_accepted(db, "FROM STDIN", b"1\n2\n3\n")
    assert is_accepted(db, "FROM STDIN", b"1\n2\n")
    db.run("SET default_transaction_read_only = on")
    assert not is_accepted(db, "FROM STDIN", b"1\n2\n")
    db.run("RESET default_transaction_read_only")


@pytest.mark.parametrize("option, since", [("DEFAULT 'x'", 16), ("ON_ERROR ignore", 17)])
def test_options_of_later_versions(db, twins, option, since):
    twins("a int DEFAULT 7")
    known = db.conn.info.server_version >= since * 10000
    assert is_accepted(db, f"FROM STDIN ({option})", b"1\n2\nx\n4\n") == known


ROWS = b"1\t2\n3\t4\n5\t\\N\n"
SKIP = """CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
          CREATE TRIGGER skip BEFORE INSERT ON s FOR EACH ROW EXECUTE FUNCTION skip()"""
PARTITION = """CREATE TABLE whole (LIKE s) PARTITION BY RANGE (a);
               ALTER TABLE whole ATTACH PARTITION s FOR VALUES FROM (0) TO (4)"""


@pytest.mark.parametrize(
    "extra_column, then, clauses, accepted",
    [
        ("", "", "(b, a) FROM STDIN", True),
        ("", "", "(b, nothing) FROM STDIN", False),
        ("", "", "FROM STDIN WHERE a > 1", True),
        ("", "", "FROM STDIN (FORMAT text, FORMAT csv)", False),
        (
            "",
            "",
            "FROM STDIN (FORMAT csv, DELIMITER E'\\t', NULL '\\N', FORCE_NOT_NULL (b))",
            False,
        ),
        (", c int", "", "(a, b) FROM STDIN", True),
        (", c int DEFAULT 7", "", "(a, b) FROM STDIN", True),
        (", c int GENERATED ALWAYS AS (a + b) STORED", "", "FROM STDIN", True),
        (", c int GENERATED ALWAYS AS IDENTITY", "", "(a, b) FROM STDIN", True),
        (", c known", "", "(a, b) FROM STDIN", True),
        (", c int NOT NULL", "", "(a, b) FROM STDIN", False),
        (", CHECK (s::text <> '(3,4)')", "", "FROM STDIN", False),
        ("", "", "FROM STDIN (FREEZE)", False),
        (", CHECK (a < 3)", "", "FROM STDIN", False),
        ("", SKIP, "FROM STDIN", True),
        ("", PARTITION, "FROM STDIN", False),
    ],
)
def test_kinds_of_statement(db, twins, extra_column, then, clauses, accepted):
    twins(f"a int, b int{extra_column}", then)
    assert is_accepted(db, clauses, ROWS) == accepted


@pytest.mark.parametrize(
    "then, clauses, accepted",
    [
        ("", "(a, b) FROM STDIN", False),
        ("GRANT INSERT (a) ON s TO PUBLIC", "(a, b) FROM STDIN", False),
        ("GRANT INSERT (a, b) ON s TO PUBLIC", "(a, b) FROM STDIN", True),
        (
            "GRANT INSERT ON s TO PUBLIC; ALTER TABLE s ALTER b SET NOT NULL",
            "(a, b) FROM STDIN",
            False,
        ),
        ("GRANT INSERT ON s TO PUBLIC", "FROM '/dev/null'", False),
        (
            "GRANT INSERT ON s TO PUBLIC; ALTER TABLE s ENABLE ROW LEVEL SECURITY",
            "(a, b) FROM STDIN",
            False,
        ),
    ],
)
def test_privileges(db, twins, then, clauses, accepted):
    twins("a int, b int, c int", then)
    assert is_accepted(db, clauses, ROWS, role="pg_monitor") == accepted
