-- stream.streams and stream.queries, as queries run, pause and fail.
CREATE EXTENSION stream_ext;
SET timezone = 'UTC';
SET datestyle = ISO;
SET intervalstyle = postgres;
SELECT stream.mock_clock('2020-01-01 12:00');
CREATE TABLE s (v int) USING stream;
CREATE UNLOGGED TABLE ticks (t int) USING stream WITH (time_column = t, retention = '1 day');
SELECT stream.create_query('total', 'SELECT sum(v) FROM s');
SELECT stream.create_query('shares', 'SELECT 12 / v AS share FROM s', into_table => 'log', notify => 'c');
SELECT stream.create_query('last_share', 'SELECT 12 / v AS share FROM s [Rows 1]');
INSERT INTO s VALUES (1), (2), (3);
INSERT INTO ticks VALUES (7);
SELECT stream.sync();

SELECT name, unlogged, time_column, clock, idle, max_skew, retention, retained_rows,
       retained_bytes > 0 AS has_bytes
FROM stream.streams ORDER BY name::text;
SELECT name, kind, state, error, rows_in, rows_out, rows_shed, lag, memory_bytes > 0 AS has_memory
FROM stream.queries ORDER BY name::text;
SELECT name, complete_since, into_table, notify, query FROM stream.queries ORDER BY name::text;

-- A paused view stands still, and catches up when resumed.
SELECT stream.pause_query('total');
SELECT stream.sync();
INSERT INTO s VALUES (4);
SELECT stream.mock_clock('2020-01-01 12:01');
SELECT stream.sync();
SELECT state, date_trunc('second', lag) AS lag FROM stream.queries WHERE name = 'total'::regclass;
TABLE total;
SELECT stream.resume_query('total');
SELECT stream.sync();
TABLE total;

-- An error stops only the queries that meet it.
INSERT INTO s VALUES (0);
INSERT INTO s VALUES (6);
SELECT stream.sync();
SELECT name, state, error FROM stream.queries ORDER BY name::text;
TABLE last_share;
SELECT * FROM log ORDER BY share;
TABLE total;
SELECT count(stream.drop_query(name)) FROM stream.queries;

-- A new query is told when history no longer fills its window.
SELECT stream.mock_clock('2020-01-01 14:00');
SELECT stream.checkpoint();
SELECT retained_rows FROM stream.streams WHERE name = 's'::regclass;
SELECT stream.create_query('short', 'SELECT count(*) FROM s [Range 1 Minute]');
SELECT stream.create_query('long', 'SELECT count(*) FROM s [Range 1 Day]');
SELECT complete_since FROM stream.queries WHERE name = 'long'::regclass;

DROP TABLE s, ticks, log CASCADE;
SELECT stream.mock_clock(NULL);
DROP EXTENSION stream_ext;
