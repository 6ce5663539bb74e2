"""A database with a little of everything, for the tests that move one and carry on in the copy."""

from datetime import UTC, datetime, timedelta

# Time never goes back, so it stands still in a copy until the test moves it.
OPENING = datetime(2200, 1, 1, tzinfo=UTC)

SCHEMA = """
CREATE TYPE size AS ENUM ('small', 'large');
CREATE TYPE parcel AS (size size, weight numeric);
CREATE DOMAIN label AS text CHECK (VALUE <> '');
CREATE SCHEMA "Zone B";
CREATE TABLE items (gone int, item int PRIMARY KEY, name label, size size);
ALTER TABLE items DROP gone;
INSERT INTO items VALUES (0, 'nail', 'small'), (1, 'żłób', 'large'), (2, E'a\\t"b"', NULL);
CREATE TABLE orders (gone text, n int, item int, size size, sizes size[], parcel parcel,
                     price float8, twice int GENERATED ALWAYS AS (n * 2) STORED)
USING stream WITH (retention = '1 hour');
ALTER TABLE orders DROP gone;
CREATE TABLE "Zone B".ticks (at bigint, n int, size size)
USING stream WITH (time_column = 'at', retention = '0');
CREATE TABLE early (at bigint, size size)
USING stream WITH (time_column = 'at', lateness = '20 seconds', retention = '0');
CREATE TABLE quiet (at timestamptz) USING stream WITH (time_column = 'at', max_delay = '1 minute');
CREATE TABLE stock (n int, size size) PARTITION BY RANGE (n);
CREATE TABLE stock_low PARTITION OF stock FOR VALUES FROM (0) TO (30);
CREATE TABLE stock_high (size size, n int);
ALTER TABLE stock ATTACH PARTITION stock_high DEFAULT;
CREATE TABLE late (at bigint, size size) USING stream WITH (time_column = 'at');
CREATE TABLE routed (n int) PARTITION BY LIST (n);
CREATE TABLE rest PARTITION OF routed DEFAULT USING stream;
CREATE UNLOGGED TABLE clicks (n int) USING stream;
CREATE TABLE "Zone B".unread (n int, size size) USING stream;
CREATE VIEW large_items AS SELECT item, name FROM items WHERE size = 'large';
"""

QUERIES = {
    "totals": (
        "SELECT size, count(*), sum(n), sum(price) AS price, max(sizes) FROM orders GROUP BY size",
        dict(into_table="totals_mirror", notify="totals"),
    ),
    "latest": ("SELECT n, sizes, parcel FROM orders [Partition By size Rows 2]", {}),
    "recent": (
        "SELECT parcel, count(DISTINCT size), min(size), stddev(n) FROM orders [Range 3 Hours]"
        " GROUP BY parcel",
        {},
    ),
    "lists": ("SELECT array_agg(size) AS a, string_agg(n::text, ',') AS s FROM clicked", {}),
    "named": (
        "SELECT RStream(n, name, i.size, parcel) FROM orders [Now] JOIN items i USING (item)",
        dict(into_table="named_log", retention="1 day"),
    ),
    "large": (
        "SELECT name, count(*) FROM orders [Rows 7] JOIN large_items USING (item) GROUP BY 1",
        {},
    ),
    "by_name": ("SELECT name, sum(n) FROM named GROUP BY name", {}),
    "grand": ("SELECT IStream(sum(count) AS orders) FROM totals", dict(into_table="grand_log")),
    "slides": (
        'SELECT RStream(Instant() AS until, size, sum(n)) FROM "Zone B".ticks [Range 10 Slide 5]'
        " GROUP BY size",
        {},
    ),
    "sampled": ("SELECT n FROM orders Sample(50) [Rows 40]", dict(into_table="sampled_mirror")),
    "alike": (
        "SELECT n, (SELECT count(*) FROM orders [Rows 9] b WHERE b.parcel = a.parcel AND b.n < a.n)"
        " FROM orders [Rows 5] a",
        {},
    ),
    "admitted": ("SELECT size, count(*), max(at) FROM early GROUP BY size", {}),
    "stocked": ("SELECT size, count(*) FROM stock GROUP BY size", {}),
    "skipping": ("SELECT sum(12 / (n % 7)) FROM orders", dict(on_error="skip")),
    "punctual": ("SELECT count(*) FROM late [Range 2]", {}),
    "replaced": ("SELECT sum(n) FROM rest", {}),
    "clicks_so_far": ("SELECT count(*) FROM clicks", {}),
    "paused": ("SELECT IStream(count(*)) FROM orders", dict(retention="1 day")),
}
QUERIES = {"clicked": ("SELECT n, size FROM orders WHERE n % 5 = 0", {}), **QUERIES}
TABLES = [
    "negated",
    "totals_mirror",
    "named_log",
    "grand_log",
    "sampled_mirror",
    "items",
    "stream.errors",
    "stream.late_rows",
]
STREAMS = ["orders", "clicks", '"Zone B".unread']


def set_hour(db, hour):
    db.set_clock(OPENING + timedelta(hours=hour))


def trade(db, hour):
    """An hour's commits, which depend on nothing but the hour."""
    set_hour(db, hour)
    for first in range(hour * 12, hour * 12 + 12, 4):
        db.run(f"""
            WITH new AS (
                SELECT n, (ARRAY['small', 'large', NULL]::size[])[n % 3 + 1] AS size
                FROM generate_series({first}, {first + 3}) n),
            ticked AS (INSERT INTO "Zone B".ticks SELECT n, n, size FROM new),
            early AS (INSERT INTO early SELECT n - n % 2 * 9, size FROM new),
            late AS (INSERT INTO late SELECT n - n % 2 * 9, size FROM new),
            routed AS (INSERT INTO routed SELECT n FROM new),
            stocked AS (INSERT INTO stock SELECT n, size FROM new),
            clicked AS (INSERT INTO clicks SELECT n FROM new),
            unread AS (INSERT INTO "Zone B".unread SELECT n, size FROM new)
            INSERT INTO orders (n, item, size, sizes, parcel, price)
            SELECT n, n % 4, size, ARRAY[size, 'small'], (size, n % 2)::parcel, n / 3.0 FROM new""")
    db.run(f"UPDATE items SET name = 'item {hour}' WHERE item = {hour % 3}")
    db.run(f"SELECT stream.advance('\"Zone B\".ticks', {hour * 12 + 11})")
    db.sync()


def open_shop(db, midway=lambda: None):
    """Leaves trimmed history, checkpoints, later commits, and a paused query with a backlog."""
    set_hour(db, 0)
    db.run(SCHEMA)
    for name, (query, options) in QUERIES.items():
        db.create_query(name, query, **options)
    trade(db, 0)
    db.create_query("replaced", "SELECT sum(-n) FROM rest", replace=True, into_table="negated")
    midway()
    trade(db, 2)
    db.checkpoint()
    db.run("ALTER TABLE orders ADD note text DEFAULT 'none'")
    db.run("SELECT stream.pause_query('paused')")
    trade(db, 3)
    db.run("ALTER TABLE named_log RENAME TO renamed; ALTER TABLE renamed RENAME TO named_log")
    assert db.value("SELECT min(n) FROM orders") == 24
    assert db.rows("TABLE stream.errors") and db.rows("TABLE stream.late_rows")


def picture(db):
    """All that users can see, but for what trimming may remove at any time."""
    db.sync()
    views = db.column("SELECT name::text FROM stream.queries WHERE kind = 'relation'")
    seen = {name: db.bag(f"SELECT r::text FROM {name} r") for name in views + TABLES}
    for name in ("named", "paused"):
        seen[name] = db.messages(name)
    for name in ("totals", "slides"):
        seen[name, "last"] = db.messages(name)[-1]
    for name in STREAMS:
        seen[name] = db.bag(
            f"SELECT r::text FROM {name} r TABLESAMPLE stream.window('Range 1 Minute')"
        )
    seen["queries"] = db.bag(
        "SELECT name::text, state, error, into_table::text, notify, query FROM stream.queries"
    )
    return seen


def carry_on(db):
    """Pictures as it stands, and after further hours."""
    pictures = [picture(db)]
    db.run("SELECT stream.resume_query('paused')")
    for hour in (4, 6):
        trade(db, hour)
        pictures.append(picture(db))
    return pictures


def assert_same(actual, expected, but_for=()):
    for step, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        for name in theirs.keys() - but_for:
            assert ours.get(name) == theirs[name], f"{name} differs in picture {step}"
