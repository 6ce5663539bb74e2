"""The stream's columns, and random values for them, as SQL input text."""

from typing import NamedTuple


class Column(NamedTuple):
    type: str
    common: list
    rare: tuple = ()  # values that would hide all others in an aggregate if they were common


NOT_FINITE = ("NaN", "Infinity", "-Infinity")

TYPES = "CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy')"

# The table has the streams' columns. The view hides some of its rows and changes a column.
TABLE = "dim"
VIEW = "dim_view"

# Neither can combine, and only the second can take a row out.
AGGREGATES = """
CREATE FUNCTION add_square(bigint, int) RETURNS bigint IMMUTABLE STRICT RETURN $1 + $2 * $2;
CREATE FUNCTION drop_square(bigint, int) RETURNS bigint IMMUTABLE STRICT RETURN $1 - $2 * $2;
CREATE AGGREGATE squares(int) (sfunc = add_square, stype = bigint, initcond = 0);
CREATE AGGREGATE moving_squares(int) (sfunc = add_square, stype = bigint, initcond = 0,
  msfunc = add_square, minvfunc = drop_square, mstype = bigint, minitcond = 0)"""

# Sums of f and r are exact in any order. Those of g are not: see EXACT_SUM in queries.py.
COLUMNS = {
    "k": Column("int", [0, 1, 2, 3]),
    "v": Column("int", [-7, -1, 0, 1, 1, 2, 5, 40, 100]),
    "m": Column("smallint", [-32768, -1, 0, 3, 32767]),
    "b": Column("bigint", [-5, 0, 1, 2**31, 2**63 - 1, 2**63 - 2], (-(2**63),)),
    "n": Column(
        "numeric",
        ["1", "1.0", "1.00", "-2.5", "0", "0.000", "3.14159", "99999999999999999999.9"],
        (*NOT_FINITE, "1e-25", "1e45"),
    ),
    "f": Column("float8", ["0", "-0", "0.25", "1", "-3.5", "90.75", "1048576"], NOT_FINITE),
    "g": Column("float8", ["1e20", "-1e20", "1e15", "1", "1", "0.5", "3"]),
    "r": Column("float4", ["0", "0.5", "-2", "17.25"], NOT_FINITE),
    "t": Column("text", ["", "a", "A", "ab", "b", "it's", "żółw", 'x,"y"'], ("long " * 600,)),
    "c": Column("char(3)", ["a", "a  ", "ab", "abc"]),
    "iv": Column("interval", ["1 day", "24:00:00", "1 mon", "30 days", "-00:00:01.5", "0"]),
    "d": Column("date", ["1999-12-31", "2000-01-01", "2024-02-29"], ("infinity",)),
    "flag": Column("boolean", ["true", "false"]),
    "arr": Column("int[]", ["{}", "{1}", "{1,2}", "{2,NULL}"]),
    "u": Column("uuid", [f"00000000-0000-0000-0000-00000000000{i}" for i in range(3)]),
    "e": Column("mood", ["sad", "ok", "happy"]),
    "j": Column("json", ['{"a": 1}', '{"a": "x"}', "[1, 2]"]),  # has no equality
}


def random_values(rng, null_share, rare_share):
    """One value for each of COLUMNS."""

    def value(column):
        if rng.random() < null_share:
            return None
        rare = column.rare and rng.random() < rare_share
        return str(rng.choice(column.rare if rare else column.common))

    return [value(column) for column in COLUMNS.values()]


def literal(value):
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


def as_values(rows):
    return "VALUES " + ",\n  ".join(f"({', '.join(map(literal, row))})" for row in rows)


def as_copy_text(rows):
    """No value holds a tab, a newline or a backslash, so none needs escaping."""
    return "".join("\t".join(r"\N" if v is None else str(v) for v in row) + "\n" for row in rows)
