"""Random scenarios, checked at every instant against plain SQL over the windows' contents.

    data.py       the stream's columns, and random values for them
    timekinds.py  arrival, timestamp and integer time: ticks to SQL and back
    timeline.py   the model of time: which row is admitted at which instant
    windows.py    the model of each window: which rows it holds at a moment
    queries.py    random windows and queries, as CQL and as plain SQL
    scenario.py   a seed's queries, commits, faults and checks, all decided before it runs
    reference.py  what a query must show and emit; PostgreSQL evaluates its SELECT
    runner.py     plays a scenario and compares

A new window is a class in windows.py and a line in `random_window`. A new kind of query is a
function in `SHAPES`, and may read several sources. A new rule of time belongs in `Timeline`, and
a new kind of event in `Scenario.EVENTS`.

From test/, `python3 -m oracle SEED` prints a scenario as a script for psql.
"""
