"""The oracle's model gives the answers that the windows' definitions give by hand."""

import pytest

from oracle import windows
from oracle.timekinds import HOUR, to_ticks
from oracle.timeline import Admitted, Event, Instant, Moment, Progress, QueryTimeline, Timeline


def changes(window, *commits):
    """Each (instant, contents) at which the window changes. Rows are named by their times.

    A commit is a list of times, or a single time to advance to.
    """
    timeline = Timeline()
    for commit in commits:
        if isinstance(commit, list):
            timeline.commit([(ts, ts) for ts in commit])
        else:
            timeline.advance(commit)
    one_partition = {row.id: 0 for row in timeline.rows}
    result, before = [], []
    for moment in timeline.moments(time for row in timeline.rows for time in window.wakes(row)):
        rows = window.holds(timeline.rows[: moment.admitted], moment.instant, one_partition)
        if rows != before:
            result.append((moment.instant, [row.ts for row in rows]))
        before = rows
    return result


@pytest.mark.parametrize(
    "window, commits, expected",
    [
        (windows.Range(5), [[3, 1], 9], {1: [1], 3: [1, 3], 6: [3], 8: []}),
        (windows.Range(5), [[10], [5, 6], 20], {10: [10, 6], 11: [10], 15: []}),
        (windows.Now(), [[1, 2, 5], 9], {1: [1], 2: [2], 3: [], 5: [5], 6: []}),
        (windows.Now(), [[5], 5, [2], 9], {5: [5], (5, 1): [2], 6: []}),
        (windows.Rows(2), [[1, 2, 3], [0]], {1: [1], 2: [1, 2], 3: [3, 0]}),
        (windows.RowsSlide(3, 2), [[1, 2, 3, 4, 5]], {2: [1, 2], 4: [2, 3, 4]}),
        (windows.FixedSlide(10, 10), [[-1, 0, 9, 10], 99], {0: [-1], 10: [0, 9], 20: [10], 30: []}),
        (windows.FixedSlide(10, 10), [[10], [7], 15], {10: [7]}),
        (windows.FixedSlide(20, 10), [10, [7], 99], {20: [7], 30: []}),
        (windows.Session(3), [[1, 3, 6], 99], {6: [1, 3], 7: [], 9: [6], 10: []}),
        (windows.FixedSlide(2, 10), [[7, 8], 99], {10: [8], 20: []}),
    ],
)
def test_window(window, commits, expected):
    assert changes(window, *commits) == [
        (Instant(*at) if isinstance(at, tuple) else Instant(at), rows)
        for at, rows in expected.items()
    ]


@pytest.mark.parametrize(
    "unit, start, hours",
    [
        ("Day", "2021-03-14 00:00-05:00", 23),
        ("Week", "2021-03-08 00:00-05:00", 7 * 24 - 1),
        ("Month", "2021-03-01 00:00-05:00", 31 * 24 - 1),
    ],
)
def test_calendar_boundaries(unit, start, hours):
    window = windows.CalendarSlide(1, unit, "America/New_York")
    number = window.number(to_ticks("2021-03-14 23:30-04:00"))
    assert window.boundary(number) == window.start(number + 1) == to_ticks(start)
    assert window.boundary(number + 1) == to_ticks(start) + hours * HOUR


def test_query_follows_the_lesser_clock():
    def event(rows, s, s2, table=None):
        """A row is (id, stream, its own instant); a clock is (time, open)."""
        clocks = {"s": s, "s2": s2}
        return Event(
            [Admitted(row_id, at.time, at, stream) for row_id, stream, at in rows],
            {name: Progress(Moment(Instant(t), 0), open_) for name, (t, open_) in clocks.items()},
            table,
        )

    events = [
        event([("early", "s", Instant(3)), ("ahead", "s", Instant(9))], (9, False), (5, False)),
        event([("late", "s", Instant(9, 1))], (9, True), (5, False)),
        event([], (9, True), (5, False), table=(1,)),
        event([], (9, True), (9, False), table=(2,)),
    ]
    timeline = QueryTimeline(events, {"s", "s2"}, table_from=0)
    assert [(row.id, row.instant) for row in timeline.rows] == [
        ("early", Instant(3)),
        ((1,), Instant(5, 1)),
        ("ahead", Instant(9)),
        ("late", Instant(9)),
        ((2,), Instant(9)),
    ]
    assert [progress.open for progress in timeline.progress[1:]] == [False, False, False, True]
