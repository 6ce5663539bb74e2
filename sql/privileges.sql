-- Who may create, read, control and see a query.
CREATE EXTENSION stream_ext;
CREATE ROLE regress_author;
CREATE ROLE regress_reader;
CREATE SCHEMA work AUTHORIZATION regress_author;
GRANT USAGE ON SCHEMA work TO regress_reader;
CREATE TABLE s (t int, v int, secret text) USING stream WITH (time_column = t);
CREATE TABLE theirs (v int);

SET ROLE regress_author;
SELECT stream.create_query('work.q', 'SELECT v FROM s');
INSERT INTO s VALUES (1, 1, 'x');
SELECT stream.advance('s', 1);
ALTER TABLE s SET (retention = '1 s');
SELECT stream.checkpoint();
SELECT stream.mock_clock('2020-01-01');
SELECT count(*) FROM stream.log;
SELECT count(*) FROM stream.definitions;
SELECT name FROM stream.streams;
RESET ROLE;

-- Grants on columns are enough for a query that reads only those. Any query reads the time column.
GRANT SELECT (v), INSERT ON s TO regress_author;
SET ROLE regress_author;
SELECT stream.create_query('work.q', 'SELECT IStream(Instant(), v) FROM s');
SELECT v FROM s TABLESAMPLE stream.window('Range 5');
RESET ROLE;
GRANT SELECT (t) ON s TO regress_author;
SET ROLE regress_author;
SELECT stream.create_query('work.q', 'SELECT v FROM s [Partition By secret Rows 1]');
SELECT stream.create_query('work.q', 'SELECT v FROM s', into_table => 'theirs');
SELECT stream.create_query('stream.q', 'SELECT v FROM s');
SELECT stream.create_query('work.q', 'SELECT v FROM s');
SELECT stream.create_query('work.total', 'SELECT sum(v) FROM s [Rows 10]');
INSERT INTO s VALUES (1, 5, 'x');
SELECT stream.advance('s', 1);
SELECT stream.sync();

SET ROLE regress_reader;
TABLE work.q;
TABLE work.total;
SELECT * FROM stream.read('work.q');
SELECT name FROM stream.queries;

SET ROLE regress_author;
GRANT SELECT ON work.q, work.total TO regress_reader;
SET ROLE regress_reader;
TABLE work.q;
TABLE work.total;
SELECT * FROM stream.read('work.q');
SELECT name FROM stream.queries ORDER BY name::text;
SELECT stream.pause_query('work.q');
SELECT stream.resume_query('work.q');
SELECT stream.drop_query('work.q');
RESET ROLE;

-- A query fails when its owner loses the right to its input, and loses nothing by it.
REVOKE SELECT (v) ON s FROM regress_author;
INSERT INTO s VALUES (2, 6, 'y');
SELECT stream.advance('s', 2);
SELECT stream.sync();
SELECT name, state, error FROM stream.queries ORDER BY name::text;
GRANT SELECT ON s TO regress_author;
SELECT stream.resume_query('work.total');
SELECT stream.sync();
TABLE work.total;

DROP TABLE s, theirs CASCADE;
DROP SCHEMA work;
DROP ROLE regress_author, regress_reader;
DROP EXTENSION stream_ext;
