"""Boxes together with row security, plans, spilling, shedding, approximation and crashes."""

from test_approximate import STREAM, approximate, insert_ticks
from test_boxes import box
from test_crash import stop_immediately
from test_plans import create_plan, plan_of
from test_qos import DOWN_TO_A_QUARTER, URGENT, Network

TOTALS = "count(*), sum(v), max(v)"

# Each box's kind and the arguments after its input.
BOXES = {
    "chosen": ("filter", "v % 3 = 0"),
    "mapped": ("map", "k, v + 1 AS v"),
    "kept": ("drop", 0),
    "near": ("join", "s", "input.v = other.v", 20),
    "near_by": ("join", "s", "input.v = other.v", 20, "t"),
    "slid": ("slide", TOTALS, "Range 30", 10, "k"),
    "slid_rows": ("slide", TOTALS, "Rows 30", 10, "k"),
    "tumbled": ("tumble", TOTALS, "Range 10"),
    "tumbled_rows": ("tumble", TOTALS, "Rows 10", "k"),
    "latched": ("latch", TOTALS, "Range 10", "k"),
    "latched_rows": ("latch", TOTALS, "Rows 10"),
    "line": ("resample", 7, "linear", "k"),
    "steps": ("resample", 7, "previous", "k"),
}


def add_boxes(db, prefix="", stream="s", **options):
    for name, (kind, *arguments) in BOXES.items():
        arguments = [stream if argument == "s" else argument for argument in arguments]
        box(db, kind, prefix + name, stream, *arguments, **options)


def results(db, prefix=""):
    db.sync()
    assert db.rows("SELECT name, error FROM stream.queries WHERE state <> 'running'") == []
    found = {name: db.bag(f"TABLE {prefix}{name}") for name in BOXES}
    assert all(found.values())
    return found


def test_row_security_and_plans(db, new_user):
    user = new_user()
    db.run(f"""
        {STREAM}; {STREAM.replace("TABLE s", "TABLE visible")};
        ALTER TABLE s ENABLE ROW LEVEL SECURITY;
        CREATE POLICY even ON s USING (v % 2 = 0);
        GRANT SELECT ON s TO PUBLIC""")
    add_boxes(user)
    for name in BOXES:
        create_plan(user, f"planned_{name}", plan_of(user, name))
    box(user, "filter", "prying", "s", "1 / (1 - v % 2) = 1")
    add_boxes(db, "plain_", "visible")
    insert_ticks(db, 0, 100)
    db.run("INSERT INTO visible SELECT * FROM s WHERE v % 2 = 0")
    db.run("SELECT stream.advance('s', 150), stream.advance('visible', 150)")
    assert results(db) == results(db, "plain_") == results(db, "planned_")


def test_spilling(db, configure):
    boxes = {
        "near": ("join", "s", "input.v = other.v + 30000", 90000),
        "near_by": ("join", "s", "input.v = other.v + 30000", 90000, "t"),
        "slid": ("slide", "count(note), sum(v)", "Rows 45000", 5000),
        "line": ("resample", 45000, "linear", "v"),
    }

    def run():
        db.run(STREAM.replace("k int", "note text"))
        for name, (kind, *arguments) in boxes.items():
            box(db, kind, name, "s", *arguments)
        for first in range(0, 50000, 10000):
            numbers = f"generate_series({first}, {first + 9999}) i"
            db.run(f"INSERT INTO s SELECT i, repeat(md5(i::text), 10), i FROM {numbers}")
            db.sync()
        sums = "SELECT count(*), sum(hashtext(x::text)) FROM {} x"
        return {name: db.rows(sums.format(name)) for name in boxes}

    expected = run()
    db.run("DROP TABLE s CASCADE")
    configure("stream.max_query_memory", "12MB")
    assert run() == expected
    assert [name for name in boxes if db.status(name).spilled_bytes == 0] == []


def test_shedding_spares_the_boxes_that_do_not_permit_it(db):
    network = Network(db)
    box(db, "filter", "shared", "s", "v >= 0")
    for prefix in ("whole_", "shed_"):
        box(db, "map", f"{prefix}map", "shared", "i")
        box(db, "join", f"{prefix}join", "shared", "s", "shared.i = s.i", "1 s")
        box(db, "tumble", f"{prefix}tumble", "shared", "max(i)", "Rows 4")
        box(db, "resample", f"{prefix}steps", "shared", "10 s", "previous", "i")
    kinds = ["map", "join", "tumble", "steps"]
    for kind in kinds:
        network.set_qos(f"shed_{kind}", delay=URGENT, delivery=DOWN_TO_A_QUARTER)
    network.overload()
    network.calm()
    network.pass_time(10)
    db.sync()
    before = {kind: db.bag(f"TABLE shed_{kind}") for kind in kinds}
    db.restart_worker()
    db.sync()
    for kind in kinds:
        whole = db.bag(f"TABLE whole_{kind}")
        assert network.shed(f"whole_{kind}") == 0 < network.shed(f"shed_{kind}")
        assert db.bag(f"TABLE shed_{kind}") == before[kind]
        assert 0 < before[kind].total() < whole.total()
        assert kind == "tumble" or before[kind] <= whole
    assert db.value("SELECT count(*) FROM whole_map") == network.sent


def test_approximated_boxes_through_a_crash_of_the_server(own_db, db):
    """`db` is left alone, and `own_db` crashes after each change."""
    shrinking = ["near", "slid", "slid_rows", "tumbled"]
    for each in (db, own_db):
        each.run(STREAM)
        add_boxes(each)
        for number, (scale, sample) in enumerate([(0.5, 100), (0.8, 60), (1, 100)]):
            for name in BOXES:
                scaled = scale if name in shrinking else 1
                approximate(each, name, window_scale=scaled, sample=sample)
            insert_ticks(each, 100 * number, 100 * (number + 1))
            if number == 1:
                each.checkpoint()
            if each is own_db:
                stop_immediately(each)
            each.sync()
            if number == 0:
                assert each.value("SELECT max(count) FROM slid_rows") == 15
    assert results(own_db) == results(db)
    assert db.value("SELECT max(count) FROM slid_rows") == 30

    budgeted = "SELECT count(*), stream.approx_count_distinct(v) FROM s [Rows 20000]"
    own_db.create_query("budgeted", budgeted, notify="changes")
    approximate(own_db, "budgeted", memory="100kB")
    own_db.run("INSERT INTO s SELECT 300, 0, v FROM generate_series(1000, 20000) v")
    own_db.sync()
    before = own_db.messages("budgeted"), own_db.status("budgeted").window_scale
    stop_immediately(own_db)
    own_db.sync()
    assert (own_db.messages("budgeted"), own_db.status("budgeted").window_scale) == before
    assert own_db.value("SELECT count FROM budgeted") == int(20000 * before[1] + 0.5) < 20000
