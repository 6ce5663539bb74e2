"""The shapes of joins, sets and subqueries, other aggregates, and ordering.

Sources have the aliases x, y and z. Whatever depends on an order gets a total one, by way of id.
"""

from . import windows
from .queries import (
    HAVING,
    KEYS,
    Growth,
    Select,
    Source,
    maybe,
    random_aggregate,
    random_from,
    random_predicate,
)

# Joins

JOIN_KINDS = ["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]

# In these, @ and # stand for the two aliases.
MIXED_EQUALITIES = ["@.k = #.v", "@.k = #.b", "@.m = #.k", "@.f = #.r", "@.n = #.v"]
COMPUTED_EQUALITIES = ["@.k + 1 = #.k", "lower(@.t) = lower(#.t)", "@.k = #.k AND @.flag = #.flag"]
FURTHER = ["@.v < #.v", "@.id <> #.id", "@.v > 0", "#.flag", "(@.flag OR #.v > 1)", "#.t IS NULL"]
NO_EQUALITY = [
    *["@.v BETWEEN #.v - 1 AND #.v + 2", "@.id BETWEEN #.id - 3 AND #.id", "@.f < #.f"],
    *["@.d BETWEEN #.d - 1 AND #.d + 1", "@.n >= #.n", "@.k <> #.k", "@.t LIKE #.t || '%'"],
    *["@.k IS NOT DISTINCT FROM #.k", "(@.k = #.k OR @.v = #.v)", "@.k = ANY (#.arr)", "true"],
]


BANDS = [
    *["@.v BETWEEN #.v - 2 AND #.v + 2", "@.id BETWEEN #.k AND #.id", "@.m <= #.v", "@.t > #.t"],
    *["@.f >= #.f AND @.f < #.f * 2", "@.n < #.n + 1 AND @.n > #.n - 1", "@.iv <= #.iv"],
    *["@.d > #.d - 1 AND @.e <= #.e", "@.id > #.id AND @.b > #.b AND @.c <= #.c", "@.arr < #.arr"],
]


def between(condition, left, right):
    return condition.replace("@", left).replace("#", right)


def equality(rng, left="x", right="y"):
    key = rng.choice(KEYS)
    other = rng.choice(MIXED_EQUALITIES + COMPUTED_EQUALITIES)
    condition = f"@.{key} = #.{key}" if rng.random() < 0.7 else other
    return between(condition + maybe(rng, 0.35, f" AND {rng.choice(FURTHER)}"), left, right)


def correlation(rng):
    return equality(rng) if rng.random() < 0.75 else between(rng.choice(NO_EQUALITY), "x", "y")


def over_join(rng, from_, inputs, inner):
    """Columns or aggregates of a join."""
    first, last = inputs[0].alias, inputs[-1].alias
    wheres = [*FURTHER, "#.id IS NULL", "@.k = 1", "coalesce(#.v, 0) < 2"]
    tail = f"FROM {from_}" + maybe(rng, 0.3, f" WHERE {between(rng.choice(wheres), first, last)}")
    if rng.random() < 0.3:
        totals = ["count(*)", f"count({last}.id)", f"sum({first}.v * {last}.v)", f"max({last}.t)"]
        keys = rng.choice([[], [f"{first}.k"], [f"{last}.flag"]])
        tail += "".join(f" GROUP BY {key}" for key in keys)
        return Select(keys + rng.sample(totals, 2), tail, inputs)
    columns = ["id", "id", "k", "v", "t", "n", "arr"]
    targets = [f"{s.alias}.{rng.choice(columns)}" for s in inputs if rng.random() < 0.85]
    return Select(targets or ["1"], tail, inputs, Growth.GROWS if inner else Growth.CANCELS)


def equality_join(rng, sources):
    kind = rng.choice(JOIN_KINDS)
    from_ = f"{{0}} {kind} {{1}} ON {equality(rng)}"
    return over_join(rng, from_, sources.several("xy"), kind == "JOIN")


def theta_join(rng, sources):
    kind = rng.choice(JOIN_KINDS[:-1])  # PostgreSQL has no FULL JOIN without an equality
    from_ = f"{{0}} {kind} {{1}} ON {between(rng.choice(NO_EQUALITY), 'x', 'y')}"
    return over_join(rng, from_, sources.several("xy", small=True), kind == "JOIN")


def using_join(rng, sources):
    kind, keys = rng.choice(JOIN_KINDS), rng.choice([["k"], ["k", "flag"], ["t"], ["n"]])
    tail = f"FROM {{0}} {kind} {{1}} USING ({', '.join(keys)})"
    growth = Growth.GROWS if kind == "JOIN" else Growth.CANCELS
    return Select([*keys, "x.v", "y.id"], tail, sources.several("xy"), growth)


def three_way_join(rng, sources):
    inputs = sources.several("xyz", small=True)
    first, second = equality(rng), equality(rng, rng.choice("xy"), "z")
    if rng.random() < 0.4:
        cycle = maybe(rng, 0.3, " AND z.k = x.k")
        tail = f"FROM {{0}}, {{1}}, {{2}} WHERE {first} AND {second}{cycle}"
        return Select(["x.id", "y.v", "z.k"], tail, inputs, Growth.GROWS)
    one, two = rng.choices(JOIN_KINDS, k=2)
    from_ = rng.choice(
        [
            f"{{0}} {one} {{1}} ON {first} {two} {{2}} ON {second}",
            f"{{0}} {one} ({{1}} {two} {{2}} ON {equality(rng, 'y', 'z')}) ON {first}",
        ]
    )
    return over_join(rng, from_, inputs, one == two == "JOIN")


def band_join(rng, sources):
    """Its keys have few values, since only many rows of one key get an ordered index."""
    kind = rng.choice(JOIN_KINDS)
    condition = maybe(rng, 1 if kind == "FULL JOIN" else 0.4, "@.flag = #.flag AND ")
    from_ = f"{{0}} {kind} {{1}} ON {between(condition + rng.choice(BANDS), *rng.sample('xy', 2))}"
    return over_join(rng, from_, sources.several("xy"), kind == "JOIN")


def multiway_join(rng, sources):
    """A tree of equalities, and perhaps a cycle, a band or a condition on three inputs."""
    aliases = "xyzw"[: rng.choice([3, 3, 4])]
    inputs = sources.several(aliases, small=True)
    if rng.random() < 0.25:
        place = rng.randrange(len(aliases))
        inputs[place] = Source(f"s [Now] {aliases[place]}", windows.Now(), alias=aliases[place])
    tests = [equality(rng, rng.choice(aliases[:i]), aliases[i]) for i in range(1, len(aliases))]
    for further in ["@.k = #.k", "@.v = #.v"], BANDS, ["x.v + y.v >= z.v", "x.k + y.k = z.k"]:
        if rng.random() < 0.3:
            tests.append(between(rng.choice(further), *rng.sample(aliases, 2)))
    items = ", ".join(f"{{{i}}}" for i in range(len(aliases)))
    targets = [f"{alias}.{rng.choice(['id', 'v', 't'])}" for alias in aliases]
    return Select(targets, f"FROM {items} WHERE {' AND '.join(tests)}", inputs, Growth.GROWS)


def enrichment(rng, sources):
    kind = rng.choice(["JOIN", "LEFT JOIN"])
    inputs = [Source("s [Now] x", windows.Now()), sources.table("y")]
    return over_join(rng, f"{{0}} {kind} {{1}} ON {equality(rng)}", inputs, kind == "JOIN")


def join_with_groups(rng, sources):
    groups = "(SELECT k, count(*) AS size, max(v) AS top FROM {1} GROUP BY k) z"
    condition = "x.k = z.k" + maybe(rng, 0.4, " AND x.v = z.top")
    tail = f"FROM {{0}} {rng.choice(JOIN_KINDS)} {groups} ON {condition}"
    return Select(["x.id", "z.size", "z.top"], tail, sources.several("xy"))


JOINS = [
    *[equality_join, equality_join, theta_join, band_join, using_join],
    *[three_way_join, multiway_join, enrichment, join_with_groups],
]

# Sets and subqueries

SET_OPERATORS = [name + all_ for name in ("UNION", "EXCEPT", "INTERSECT") for all_ in ("", " ALL")]


def some_keys(rng):
    return list(dict.fromkeys(rng.sample(KEYS, rng.choice([1, 1, 2]))))


def distinct(rng, sources):
    return Select(some_keys(rng), random_from(rng), [sources()], head="SELECT DISTINCT")


def set_operation(rng, sources):
    keys, operators = some_keys(rng), rng.choices(SET_OPERATORS, k=rng.choice([1, 1, 2]))
    inputs = sources.several("xyz"[: len(operators) + 1])
    tail = "FROM {0}"
    for number, operator in enumerate(operators, 1):
        columns = rng.choice(["k", "m", "b", "n"]) if keys == ["k"] else ", ".join(keys)
        tail += f" {operator} SELECT {columns} FROM {{{number}}}"
        tail += maybe(rng, 0.3, f" WHERE {random_predicate(rng)}")
    growth = Growth.GROWS if set(operators) == {"UNION ALL"} else Growth.CANCELS
    if rng.random() < 0.7:
        return Select(keys, tail, inputs, growth, compound=True)
    tail = f"FROM (SELECT {', '.join(keys)} {tail}) w GROUP BY {keys[0]}"
    return Select([keys[0], "count(*)"], tail, inputs)


def common_table(rng, sources):
    head = (
        f"WITH w AS {rng.choice(['', '', 'MATERIALIZED ', 'NOT MATERIALIZED '])}"
        f"(SELECT k, count(*) AS size, sum(v) AS total {random_from(rng)} GROUP BY k)"
    )
    more, targets, tail = rng.choice(
        [
            ("", ["k", "total"], "FROM w WHERE size > 1"),
            ("", ["k"], "FROM w WHERE size = (SELECT max(size) FROM w)"),
            ("", ["w.k", "w2.total"], "FROM w LEFT JOIN w w2 ON w2.k = w.k + 1"),
            (", w2 AS (SELECT avg(total) AS mean FROM w)", ["k"], "FROM w, w2 WHERE total >= mean"),
        ]
    )
    return Select(targets, tail, [sources()], head=f"{head}{more} SELECT")


def scalar_subquery(rng, where):
    if rng.random() < 0.25:
        return f"(SELECT y.v FROM {{1}}{where} ORDER BY y.id DESC LIMIT 1)"
    return f"(SELECT {rng.choice(['count(*)', 'max(y.v)', 'avg(y.v)'])} FROM {{1}}{where})"


def subquery_test(rng, value, condition):
    """A boolean that tests a subquery of y, and `value` against it."""
    where = maybe(rng, 0.5, f" WHERE {condition}")
    values = f"(SELECT y.{rng.choice('kv')} FROM {{1}}{where})"
    comparison = rng.choice(["=", "<>", "<", ">="])
    return rng.choice(
        [
            f"EXISTS (SELECT FROM {{1}} WHERE {condition})",
            f"NOT EXISTS (SELECT 1 FROM {{1}} WHERE {condition})",
            f"{value} IN {values}",
            f"{value} NOT IN {values}",
            f"(x.k, {value}) {rng.choice(['IN', 'NOT IN'])} (SELECT y.k, y.v FROM {{1}}{where})",
            f"{value} {comparison} {rng.choice(['ANY', 'ALL'])} {values}",
            f"{value} {comparison} {scalar_subquery(rng, where)}",
        ]
    )


def subquery_in_where(rng, sources):
    test = subquery_test(rng, rng.choice(["x.k", "x.v"]), correlation(rng))
    tail = f"FROM {{0}} WHERE {test}" + maybe(rng, 0.3, rng.choice([" OR x.flag", " AND x.v > 0"]))
    targets = rng.sample(["x.id", "x.k", "x.t"], 2)
    cancels = any(word in test for word in ("NOT", "ALL", "count", "max", "avg", "LIMIT"))
    growth = Growth.CANCELS if cancels else Growth.GROWS_UNPROMISED
    return Select(targets, tail, sources.several("xy"), growth)


def subquery_in_having(rng, sources):
    test = subquery_test(rng, rng.choice(["count(*)", "max(x.v)"]), "y.k = x.k")
    tail = f"FROM {{0}} GROUP BY x.k HAVING {test}"
    return Select(["x.k", "count(*)"], tail, sources.several("xy"))


def subquery_in_select_list(rng, sources):
    where = maybe(rng, 0.7, f" WHERE {correlation(rng)}")
    target = rng.choice(
        [
            subquery_test(rng, "x.v", correlation(rng)),
            scalar_subquery(rng, where),
            f"ARRAY(SELECT y.v FROM {{1}}{where} ORDER BY y.id)",
        ]
    )
    return Select([rng.choice(["x.id", "x.k"]), target], "FROM {0}", sources.several("xy"))


def subquery_in_on(rng, sources):
    """Beside the outer join of x and z, the subquery reads y."""
    kind = rng.choice(["LEFT JOIN", "RIGHT JOIN"])
    condition = equality(rng, rng.choice("xz"), "y")
    test = subquery_test(rng, rng.choice(["x.v", "z.v"]), condition)
    tail = f"FROM {{0}} {kind} {{2}} ON {maybe(rng, 0.7, 'x.k = z.k AND ')}{test}"
    return Select(["x.id", "z.id"], tail, sources.several("xyz", small=True))


def nested_subqueries(rng, sources):
    outer, inner = rng.choices(["EXISTS", "NOT EXISTS"], k=2)
    innermost = f"{inner} (SELECT FROM {{2}} WHERE {equality(rng, rng.choice('xy'), 'z')})"
    tail = f"FROM {{0}} WHERE {outer} (SELECT FROM {{1}} WHERE x.k = y.k AND {innermost})"
    return Select(["x.id"], tail, sources.several("xyz", small=True))


def lateral(rng, sources):
    rows = f"FROM {{1}} WHERE {correlation(rng)}"
    subquery = rng.choice(
        [
            f"SELECT y.v + x.v AS o {rows}",
            f"SELECT count(*) AS o {rows}",
            f"SELECT max(y.v) AS o {rows} GROUP BY y.flag",
            f"SELECT y.v AS o {rows} ORDER BY y.v DESC, y.id LIMIT 2",
        ]
    )
    nested = "LATERAL (@) w LEFT JOIN (VALUES (1), (2)) few (o) USING (o)"
    join = rng.choice(
        [
            *[", LATERAL (@) w", " LEFT JOIN LATERAL (@) w ON true"] * 2,
            *[f", {nested}", f" LEFT JOIN ({nested}) ON few.o <> x.k"],
        ]
    )
    inputs = sources.several("xy", small=True)
    return Select(["x.id", "w.o"], "FROM {0}" + join.replace("@", subquery), inputs)


def set_returning(rng, sources):
    call = rng.choice(
        [
            *["unnest(arr)", "generate_series(1, k)", "string_to_table(left(t, 3), NULL)"],
            "jsonb_array_elements(jsonb_build_array(k, v))",
        ]
    )
    targets, rest, growth = rng.choice(
        [
            (["k", call], "", Growth.GROWS_UNPROMISED),
            ([call, "generate_series(0, k)"], "", Growth.GROWS_UNPROMISED),
            (["id", "o"], f", {call} w (o)", Growth.GROWS_UNPROMISED),
            (["o", "place"], f", {call} WITH ORDINALITY w (o, place)", Growth.GROWS_UNPROMISED),
            (["k", "o"], f" LEFT JOIN LATERAL {call} w (o) ON true", Growth.GROWS_UNPROMISED),
            (["o", "count(*)"], f", {call} w (o) GROUP BY o", Growth.CANCELS),
        ]
    )
    return Select(targets, "FROM {0}" + rest, [sources()], growth)


def grouping_sets(rng, sources):
    keys = rng.sample(["k", "flag", "t", "e", "n"], 2)
    forms = ["ROLLUP (@, #)", "CUBE (@, #)", "@, ROLLUP (#)", "GROUPING SETS (@, #, @, ())"]
    tail = f"{random_from(rng)} GROUP BY {between(rng.choice(forms), *keys)}"
    tail += maybe(rng, 0.2, f" HAVING {rng.choice(HAVING)}")
    grouping = rng.choice([[], [f"grouping({', '.join(keys)})"]])
    return Select([*keys, *grouping, random_aggregate(rng)], tail, [sources()])


SETS = [
    *[distinct, set_operation, set_operation, set_operation, common_table, grouping_sets],
    *[subquery_in_where] * 3,
    subquery_in_on,
    *[subquery_in_having, subquery_in_select_list, nested_subqueries, lateral, set_returning],
]

# Other aggregates

AGGREGATES = [
    *["sum(DISTINCT v)", "avg(DISTINCT v)", "max(DISTINCT t)", "array_agg(DISTINCT k ORDER BY k)"],
    *["bool_and(flag)", "bool_or(flag)", "every(v > 0)", "bit_and(v)", "bit_or(m)", "bit_xor(b)"],
    *["stddev(v)", "stddev_pop(m)", "variance(b)", "var_pop(n)", "regr_count(f, v)"],
    *["array_agg(v ORDER BY id)", "array_agg(t ORDER BY v DESC NULLS LAST, id)"],
    *["string_agg(left(t, 4), ',' ORDER BY id DESC)", "string_agg(DISTINCT c, '' ORDER BY c)"],
    *["jsonb_agg(k ORDER BY id)", "jsonb_object_agg(id, v)", "range_agg(int4range(v, v + 2))"],
    *["percentile_disc(0.5) WITHIN GROUP (ORDER BY t)", "mode() WITHIN GROUP (ORDER BY k)"],
    *["percentile_cont(0.25) WITHIN GROUP (ORDER BY v)", "rank(1) WITHIN GROUP (ORDER BY v)"],
    "percentile_disc(ARRAY[0.1, 0.9]) WITHIN GROUP (ORDER BY v DESC)",
    "cume_dist(1, 2) WITHIN GROUP (ORDER BY k, v)",
    *["squares(v)", "moving_squares(v)", "squares(DISTINCT k)"],
]
# Their last digits depend on the order of the rows. The addend keeps them from a tie in rounding.
INEXACT = ["stddev(v::float8)", "var_pop(v::float8)", "covar_pop(v, k)", "regr_sxx(k, v)"]


def other_aggregate(rng):
    filter_ = maybe(rng, 0.2, f" FILTER (WHERE {random_predicate(rng)})")
    return rng.choices(
        [
            rng.choice(AGGREGATES) + filter_,
            f"count(DISTINCT {rng.choice(KEYS)}){filter_}",
            f"round(({rng.choice(INEXACT)}{filter_})::numeric + 0.0000123457, 3)",
            random_aggregate(rng),
        ],
        [7, 1, 1, 1],
    )[0]


def other_aggregates(rng, sources):
    keys = some_keys(rng) if rng.random() < 0.6 else []
    tail = random_from(rng) + (f" GROUP BY {', '.join(keys)}" if keys else "")
    tail += maybe(rng, 0.15, " HAVING count(DISTINCT v) > 1")
    targets = [other_aggregate(rng) for _ in range(rng.randint(1, 3))]
    return Select(keys + targets, tail, [sources()])


# Ordering

DIRECTIONS = ["", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"]
ROW_FUNCTIONS = ["row_number()", "ntile(3)", "lag(v)", "lead(t, 2, 'none')", "first_value(v)"]
PEER_FUNCTIONS = ["rank()", "dense_rank()", "percent_rank()", "cume_dist()", "sum(v)", "count(*)"]
FRAME_FUNCTIONS = ["sum(v)", "avg(v)", "min(t)", "last_value(id)", "nth_value(v, 2)", "squares(k)"]
FRAMES = [
    *["ROWS 2 PRECEDING", "ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE CURRENT ROW"],
    *["ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING", "GROUPS 1 PRECEDING"],
]


def partial_order(rng):
    return ", ".join(key + rng.choice(DIRECTIONS) for key in some_keys(rng))


def total_order(rng):
    return maybe(rng, 0.85, f"{partial_order(rng)}, ") + rng.choice(["id", "id DESC"])


def random_limit(rng):
    return f"LIMIT {rng.choice([0, 1, 1, 2, 3, 3, 10])}" + maybe(rng, 0.25, " OFFSET 2")


def some_columns(rng):
    return rng.sample(["id", "k", "v", "t", "n"], rng.randint(1, 2))


def limit(rng, sources):
    order = rng.choice(
        [
            *[f"{total_order(rng)} {random_limit(rng)}"] * 3,
            f"{total_order(rng)} OFFSET 1",
            f"{partial_order(rng)} FETCH FIRST 2 ROWS WITH TIES",
        ]
    )
    return Select(some_columns(rng), f"{random_from(rng)} ORDER BY {order}", [sources()])


def top_groups(rng, sources):
    key = rng.choice(KEYS)
    tail = f"{random_from(rng)} GROUP BY {key} ORDER BY count(*) DESC, {key} {random_limit(rng)}"
    return Select([key, "sum(v)"], tail, [sources()])


def over_limit(rng, sources):
    """The filter must not move below the LIMIT."""
    top = f"(SELECT * FROM {{0}} ORDER BY {total_order(rng)} {random_limit(rng)}) w"
    targets = rng.choice([some_columns(rng), [random_aggregate(rng)]])
    return Select(targets, f"FROM {top} WHERE {random_predicate(rng)}", [sources()])


def distinct_on(rng, sources):
    keys = some_keys(rng)
    order = ", ".join([*(key + rng.choice(DIRECTIONS) for key in keys), total_order(rng)])
    head = f"SELECT DISTINCT ON ({', '.join(keys)})"
    return Select(some_columns(rng), f"{random_from(rng)} ORDER BY {order}", [sources()], head=head)


def random_partition(rng):
    return maybe(rng, 0.7, f"PARTITION BY {rng.choice(KEYS)} ")


def top_for_each_key(rng, sources):
    function = rng.choice(["row_number", "row_number", "rank", "dense_rank"])
    order = total_order(rng) if function == "row_number" else partial_order(rng)
    ranked = f"SELECT *, {function}() OVER ({random_partition(rng)}ORDER BY {order}) AS place"
    test = rng.choice(["place = 1", "place <= 2", "place < 4", "3 >= place", "place = 2"])
    test += maybe(rng, 0.25, f" AND {random_predicate(rng)}")
    targets = some_columns(rng) + rng.choice([[], ["place"]])
    return Select(targets, f"FROM ({ranked} FROM {{0}}) w WHERE {test}", [sources()])


def window_function(rng):
    function, window = rng.choice(
        [
            (rng.choice(ROW_FUNCTIONS), f"ORDER BY {total_order(rng)}"),
            (rng.choice(PEER_FUNCTIONS), f"ORDER BY {partial_order(rng)}"),
            (rng.choice(FRAME_FUNCTIONS), f"ORDER BY {total_order(rng)} {rng.choice(FRAMES)}"),
            ("count(*) FILTER (WHERE flag)", rng.choice(["", "ORDER BY v RANGE 2 PRECEDING"])),
        ]
    )
    return f"{function} OVER ({random_partition(rng)}{window})"


def window_functions(rng, sources):
    if rng.random() < 0.15:
        targets = ["k", "rank() OVER w", "sum(count(*)) OVER w"]
        return Select(targets, "FROM {0} GROUP BY k WINDOW w AS (ORDER BY sum(v))", [sources()])
    functions = [window_function(rng) for _ in range(rng.randint(1, 2))]
    return Select(some_columns(rng) + functions, random_from(rng), [sources()])


ORDERING = [limit, top_groups, over_limit, distinct_on, *[top_for_each_key, window_functions] * 2]
