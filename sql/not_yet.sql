-- What is refused only until it is built.
CREATE EXTENSION stream_ext;
CREATE TABLE s (k int, v int) USING stream;
CREATE TABLE plain (k int);
SELECT stream.create_query('other', 'SELECT k FROM s');

-- Inputs
SELECT stream.create_query('q', 'SELECT a.k FROM s [Now] a JOIN s [Rows 5] b USING (k)');
SELECT stream.create_query('q', 'SELECT v FROM s [Now], plain');
SELECT stream.create_query('q', 'SELECT k FROM plain');
SELECT stream.create_query('q', 'SELECT k FROM other [Rows 1]');

-- SQL
\set VERBOSITY sqlstate
SELECT stream.create_query('q', 'SELECT k FROM s UNION ALL SELECT v FROM s');
SELECT stream.create_query('q', 'SELECT k FROM s [Now] EXCEPT SELECT v FROM s [Now]');
SELECT stream.create_query('q', 'SELECT k FROM s [Rows 5] GROUP BY ROLLUP (k)');
\set VERBOSITY default
SELECT stream.create_query('q', 'SELECT DISTINCT k FROM s [Rows 5]');
SELECT stream.create_query('q', 'WITH w AS (SELECT k FROM s) SELECT k FROM w');
SELECT stream.create_query('q', 'SELECT k FROM s WHERE k IN (SELECT k FROM plain)');
SELECT stream.create_query('q', 'SELECT stddev(v) FROM s [Rows 5]');
SELECT stream.create_query('q', 'SELECT count(DISTINCT v) FROM s [Rows 5]');
SELECT stream.create_query('q', 'SELECT k FROM s [Rows 5] ORDER BY v');
SELECT stream.create_query('q', 'SELECT k FROM s [Rows 5] LIMIT 1');
SELECT stream.create_query('q', 'SELECT rank() OVER (ORDER BY v) FROM s [Rows 5]');
SELECT stream.create_query('q', 'SELECT generate_series(1, v) FROM s');

-- Options and arguments
ALTER TABLE s SET (lateness = '1 second');
ALTER TABLE s SET (max_delay = '1 second');
ALTER TABLE s SET (max_jump = '1 day');
SELECT stream.create_query('q', 'SELECT k FROM s', on_error => 'skip');
SELECT stream.create_query('other', 'SELECT v FROM s', replace => true);
SELECT stream.resume_query('other', skip => true);

DROP TABLE s, plain CASCADE;
DROP EXTENSION stream_ext;
