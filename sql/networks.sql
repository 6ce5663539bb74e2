-- A query that halts holds up the queries that read it, and no writer.
CREATE EXTENSION stream_ext;
CREATE TABLE s (k int, v int) USING stream;
CREATE TABLE names (k int, name text);
INSERT INTO names VALUES (1, 'one'), (2, 'two'), (2, 'deux');
SELECT stream.create_query('named', $$
  SELECT v, (SELECT name FROM names n WHERE n.k = s.k) FROM s [Rows 5] $$);
SELECT stream.create_query('counted', 'SELECT name, count(*) FROM named GROUP BY name');
INSERT INTO s VALUES (1, 10), (3, 30);
SELECT stream.sync();
SELECT * FROM counted ORDER BY name;

SELECT stream.pause_query('named');
INSERT INTO s VALUES (1, 11);
UPDATE names SET name = 'un' WHERE k = 1;
SELECT stream.sync();
SELECT name, state, waiting_for FROM stream.queries ORDER BY name::text;
SELECT stream.resume_query('named');
SELECT stream.sync();
SELECT name, state, waiting_for FROM stream.queries ORDER BY name::text;
SELECT * FROM counted ORDER BY name;

-- The subquery's two rows are an error only once a row asks for them.
INSERT INTO s VALUES (2, 20);
SELECT stream.sync();
SELECT name, state, waiting_for, error FROM stream.queries ORDER BY name::text;
SELECT * FROM named;
SELECT * FROM counted;

SET client_min_messages = warning;
DROP TABLE s, names CASCADE;
DROP EXTENSION stream_ext;
