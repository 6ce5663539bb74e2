"""Queries over window views and derived streams.

A feeder is a query that others may read. Its columns are k, v and t, which the streams and the
table have too, so these shapes take any source.
"""

from . import windows
from .queries import Growth, Select, Source, maybe, random_session, random_window
from .shapes import JOIN_KINDS, SET_OPERATORS

FEEDER_COLUMNS = ("k", "v", "t")
MAX_DEPTH = 3
CONDITIONS = ["x.v > 0", "x.k <> 2", "x.t < 'b'", "x.k IS NOT NULL"]
# The rows that a query emits at one instant have no order, which a Rows window would need.
OVER_TIME = windows.Now | windows.Range | windows.FixedSlide


def base(rng, sources, alias, may_be_table=False):
    """In event time, further instants would differ between a query and one with more inputs."""
    if not sources.time.arrival:
        return sources(alias, small=True)
    if may_be_table and sources.first and rng.random() < 0.3:
        return sources.table(alias)
    return sources(alias, rng.choice(["s", "s", "s2"]), small=True)


def upstream(rng, sources, alias, may_be_unbounded=False):
    """Mostly a feeder, if there is one yet."""
    feeders = [query for query in sources.feeders if query.select.depth < MAX_DEPTH]
    if not feeders or (sources.first and rng.random() < 0.15):
        return base(rng, sources, alias)
    query = rng.choice(feeders)
    if query.operator is None:
        return Source(f"{query.name} {alias}", None, input=query, alias=alias)
    if may_be_unbounded and rng.random() < 0.15:
        return Source(f"{query.name} {alias}", windows.Unbounded(), input=query, alias=alias)
    window = None
    while not isinstance(window, OVER_TIME):
        text, window, key = random_window(rng, sources.time)
    if sources.sessions and not sources.late_rows and rng.random() < 0.1:
        text, window, key = random_session(rng, sources.time, FEEDER_COLUMNS)
    # The feeder's text does as well as its name, where both have seen the same rows.
    inline = sources.first and query.cql.startswith("SELECT IStream") and rng.random() < 0.3
    name = f"({query.cql})" if inline else query.name
    source = Source(f"{name} {alias} [{text}]", window, input=query, alias=alias)
    source.partition_by = key or source.partition_by
    return source


def pair(rng, sources):
    other = upstream(rng, sources, "y") if rng.random() < 0.5 else base(rng, sources, "y", True)
    return [upstream(rng, sources, "x"), other]


def feeder(sources, targets, tail, inputs, growth=Growth.CANCELS, **parts):
    """Only the first queries feed others: a later one's past is not that of its windows."""
    names = FEEDER_COLUMNS if sources.first else ()
    return Select(targets, tail, inputs, growth, names=names, **parts)


def filtered(rng, sources):
    tail = "FROM {0}" + maybe(rng, 0.6, f" WHERE {rng.choice(CONDITIONS)}")
    targets = ["x.k", rng.choice(["x.v", "x.v % 3"]), "x.t"]
    return feeder(sources, targets, tail, [upstream(rng, sources, "x")], Growth.GROWS)


def summed(rng, sources):
    total = rng.choice(["count(*)::int", "(sum(x.v) % 100)::int", "max(x.v)"])
    key, rest = rng.choice([("x.k", " GROUP BY x.k")] * 3 + [("min(x.k)", "")])
    inputs = [upstream(rng, sources, "x", may_be_unbounded=True)]
    return feeder(sources, [key, total, "max(x.t)"], "FROM {0}" + rest, inputs)


def joined_and_summed(rng, sources):
    tail = f"FROM {{0}} {rng.choice(JOIN_KINDS)} {{1}} ON x.k = y.k GROUP BY x.k"
    targets = ["x.k", "(sum(x.v + y.v) % 100)::int", "min(y.t)"]
    return feeder(sources, targets, tail, pair(rng, sources))


def combined(rng, sources):
    operator = rng.choice(SET_OPERATORS)
    growth = Growth.GROWS if operator == "UNION ALL" else Growth.CANCELS
    tail = f"FROM {{0}} {operator} SELECT k, v, t FROM {{1}}"
    return feeder(sources, list(FEEDER_COLUMNS), tail, pair(rng, sources), growth, compound=True)


def joined(rng, sources):
    """Would show a row that is in one input an instant before it is in the other."""
    kind = rng.choice(JOIN_KINDS)
    growth = Growth.GROWS if kind == "JOIN" else Growth.CANCELS
    tail = f"FROM {{0}} {kind} {{1}} ON x.k = y.k"
    return Select(["x.k", "x.v", "y.v"], tail, pair(rng, sources), growth)


def unmatched(rng, sources):
    tail = "FROM {0} WHERE NOT EXISTS (SELECT FROM {1} WHERE y.k = x.k AND y.v >= x.v)"
    return Select(["x.k", "x.t"], tail, pair(rng, sources))


SHAPES = [filtered, summed, summed, joined_and_summed, combined, joined, unmatched]
