"""Random windows and queries over the stream s, as CQL and as plain SQL."""

from dataclasses import dataclass

from . import windows
from .data import COLUMNS
from .timekinds import DAY, HOUR

KEYS = ["k", "k", "k", "v", "m", "b", "n", "f", "t", "c", "iv", "d", "flag", "arr", "u", "e"]
KEY_EXPRESSIONS = ["v % 2", "lower(t)", "f > 0", "coalesce(k, -1)"]

PREDICATES = [
    *["k = 1", "k <> 2", "v > 0", "v BETWEEN -1 AND 5", "0 >= v", "k < v", "b >= 1", "m < 3"],
    *["f < 1", "f >= 0.25", "f = 0", "r > 0", "n = 1", "n > 0.5", "iv >= '1 day'", "e > 'sad'"],
    *["t LIKE 'a%'", "t <> '[Now]'", "k IS NULL", "f IS NOT NULL", "flag", "NOT flag"],
    *["k IN (0, 3)", "k NOT IN (1, NULL)", "arr[1] = 1", "d < '2024-01-01'", "id % 3 <> 0"],
]

EXPRESSIONS = [
    *KEYS,
    *KEY_EXPRESSIONS,
    *["id", "j", "g", "r", "k + v", "n * 2", "n::text", "f / 4", "-iv", "arr[2]", "j ->> 'a'"],
    *["t || '!'", "length(t)", "ARRAY[k, v]", "CASE WHEN flag THEN v ELSE k END", "42"],
]

ORDERED = ["v", "m", "b", "n", "f", "r", "t", "c", "iv", "d", "arr", "e", "id"]
SUMMABLE = ["v", "v", "m", "b", "n", "f", "f", "r", "iv", "k * v"]

# A float sum is exact and then rounded once, which plain SQL gets by way of numeric.
EXACT_SUM = ("sum(g)", "sum(g::numeric)::float8")

# sum(n)::text shows the scale, on which a row that has left must leave no trace.
COMPOSITES = [EXACT_SUM[0], "sum(n)::text", "max(v) - min(v)", "coalesce(sum(v), 0) + count(*)"]

HAVING = ["count(*) > 1", "count(*) = 1", "sum(v) > 0", "avg(f) < 60", "max(t) > 'a'"]


@dataclass
class Source:
    """A window over the stream, or over a subquery that filters and projects it."""

    cql: str
    window: windows.Window
    where: str = "true"
    partition_by: str = "true::boolean"
    rows: str = "SELECT * FROM {stream}"


@dataclass
class Select:
    """A SELECT whose tail has a numbered {} for each of its sources."""

    targets: list
    tail: str
    sources: list
    aggregates: bool

    def text(self, sources, extra=(), operator=None):
        named = [f"{target} AS c{i}" for i, target in enumerate(self.targets)]
        targets = ", ".join([*extra, *named])
        if operator:
            targets = f"{operator}({targets})"
        return f"SELECT {targets} {self.tail.format(*sources)}"

    def plain_sql(self, sources):
        return self.text(sources).replace(*EXACT_SUM)

    @property
    def only_grows(self):
        unbounded = all(isinstance(source.window, windows.Unbounded) for source in self.sources)
        return unbounded and not self.aggregates


@dataclass
class Query:
    name: str
    select: Select
    cql: str
    operator: str | None  # IStream, DStream or RStream, stated or implied; None for a relation
    with_instant: bool  # its first column is Instant() AS tau
    into_table: str | None
    notify: str | None
    replay: bool = False


def random_predicate(rng):
    if rng.random() < 0.7:
        return rng.choice(PREDICATES)
    left, right = rng.sample(PREDICATES, 2)
    return f"({left} {rng.choice(['AND', 'OR'])} {right})"


def random_window(rng, time):
    """The text between the brackets, its model, and its partitioning columns if any."""
    size, slide = rng.randint(1, 10) * time.step, rng.randint(1, 4) * time.step
    count, every = rng.choice([1, 2, 3, 5, 12]), rng.randint(1, 4)
    size_text, slide_text = time.size(rng, size), time.size(rng, slide)
    preceding = rng.choice(["", "", " Preceding"])
    keys = ", ".join(dict.fromkeys(rng.sample(KEYS, rng.choice([1, 1, 2]))))
    by_count, by_time = windows.Rows(count), windows.Range(size)
    choices = [
        ("Now", windows.Now(), None),
        (rng.choice(["Range Unbounded", "Rows Unbounded"]), windows.Unbounded(), None),
        *[(f"Range {size_text}{preceding}", by_time, None)] * 2,
        (f"Rows {count}{preceding}", by_count, None),
        (f"Partition By {keys} Rows {count}", by_count, keys),
        (
            f"Partition By {keys} Rows {count} Range {size_text}",
            windows.RowsAndRange(by_count, by_time),
            keys,
        ),
        (f"Rows {count} Slide {every}", windows.RowsSlide(count, every), None),
        (f"Range {size_text} Slide {slide_text}", windows.FixedSlide(size, slide), None),
        (f"Range {slide_text} Slide {slide_text}", windows.FixedSlide(slide, slide), None),
    ]
    if time.step > HOUR:
        choices.append(("Range 1 Day", windows.Range(DAY), None))
        for unit in ["Day", "Day", "Week", "Month"]:
            units = rng.choice([1, 1, 2, 3])
            model = windows.CalendarSlide(units, unit, time.calendar_zone)
            choices.append((f"Range {units} {unit}s Slide 1 {unit}", model, None))
    return rng.choice(choices)


def random_source(rng, time, late_rows):
    if rng.random() < 0.05:
        return Source("s", windows.Unbounded())
    text, window, keys = random_window(rng, time)
    source = Source("", window)
    text = rng.choice([str, str, str.lower, str.upper])(text)
    if keys:
        source.partition_by = keys
    if rng.random() < 0.2:
        source.where = random_predicate(rng)
        text += f" Where {source.where}"
    # A subquery emits a late row at the instant that admits it, which Source does not model.
    if not late_rows and rng.random() < 0.2:
        columns = ", ".join("v + 1 AS v" if name == "v" else name for name in COLUMNS)
        source.rows = f"SELECT id, {columns} FROM {{stream}} WHERE {random_predicate(rng)}"
        forms = [f"({source.rows.format(stream='s')}) {rest}" for rest in ("x [@]", "[@] AS x")]
    else:
        forms = ["s [@]"] * 4 + ["s x [@]", "s AS x [@]", "s [@] x", "s x Sample(100) [@]"]
    source.cql = rng.choice(forms).replace("@", text)
    return source


def random_aggregate(rng):
    if rng.random() < 0.15:
        return rng.choice(COMPOSITES)
    call = rng.choice(
        [
            "count(*)",
            f"count({rng.choice(list(COLUMNS))})",
            *[f"{name}({rng.choice(SUMMABLE)})" for name in ("sum", "sum", "avg")],
            *[f"{name}({rng.choice(ORDERED)})" for name in ("min", "max")],
        ]
    )
    return call + maybe(rng, 0.2, f" FILTER (WHERE {random_predicate(rng)})")


def maybe(rng, chance, text):
    return text if rng.random() < chance else ""


def random_from(rng):
    """FROM and WHERE over one source, which may sit in a subquery."""
    inner = f"(SELECT * FROM {{0}} WHERE {random_predicate(rng)}) y"
    where = maybe(rng, 0.3, f" WHERE {random_predicate(rng)}")
    return f"FROM {inner if rng.random() < 0.15 else '{0}'}{where}"


def projection(rng, new_source):
    targets = rng.sample(EXPRESSIONS, rng.choice([1, 1, 2, 4]))
    return Select(targets, random_from(rng), [new_source()], aggregates=False)


def ungrouped(rng, new_source):
    targets = [random_aggregate(rng) for _ in range(rng.randint(1, 4))]
    tail = random_from(rng) + maybe(rng, 0.15, f" HAVING {rng.choice(HAVING)}")
    return Select(targets, tail, [new_source()], aggregates=True)


def grouped(rng, new_source):
    keys = rng.sample(KEYS + KEY_EXPRESSIONS, rng.choice([1, 1, 2]))
    shown = [key for key in keys if rng.random() < 0.85]  # hidden keys make duplicate rows
    targets = shown + [random_aggregate(rng) for _ in range(rng.randint(0 if shown else 1, 3))]
    tail = f"{random_from(rng)} GROUP BY {', '.join(keys)}"
    tail += maybe(rng, 0.3, f" HAVING {rng.choice(HAVING)}")
    return Select(targets, tail, [new_source()], aggregates=True)


def over_groups(rng, new_source):
    """A filter or further aggregates over a grouped subquery."""
    key = rng.choice(KEYS)
    inner = (
        f"FROM (SELECT {key} AS grp, count(*) AS size, sum(v) AS total, max(f) AS top"
        f" {random_from(rng)} GROUP BY {key}) z"
    )
    outer = rng.sample(["count(*)", "max(size)", "avg(total)", "min(total)", "sum(top)"], 2)
    targets, rest = rng.choice(
        [
            (outer, ""),
            (["size", *outer], " GROUP BY size"),
            (["grp", "total + size"], " WHERE size > 1"),
        ]
    )
    return Select(targets, inner + rest, [new_source()], aggregates=True)


SHAPES = [projection, projection, ungrouped, grouped, grouped, grouped, over_groups]


def random_query(rng, name, time, late_rows):
    select = rng.choice(SHAPES)(rng, lambda: random_source(rng, time, late_rows))
    operator = rng.choice([None, None, "IStream", "DStream", "RStream"])
    with_instant = operator is not None and rng.random() < 0.6
    sources = [source.cql for source in select.sources]
    extra = ["Instant() AS tau"] if with_instant else []
    if operator and rng.random() < 0.3:
        cql = f"{operator}({select.text(sources, extra)})"
    else:
        cql = select.text(sources, extra, operator)
    if operator is None and select.only_grows:
        operator = "IStream"
    # Some relations have no output at all, since the engine may then skip instants.
    into_table = f"{name}_table" if rng.random() < 0.5 else None
    notify = "changes" if rng.random() < (0.1 if operator else 0.5) else None
    return Query(name, select, cql, operator, with_instant, into_table, notify)
