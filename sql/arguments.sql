-- Bad arguments to each function.
CREATE EXTENSION stream_ext;
CREATE TABLE s (v int) USING stream;
CREATE TABLE ticks (t int) USING stream WITH (time_column = t);
CREATE TABLE plain (v int);

SELECT stream.create_query(NULL, 'SELECT v FROM s');
SELECT stream.create_query('', 'SELECT v FROM s');
SELECT stream.create_query('two words', 'SELECT v FROM s');
SELECT stream.create_query('plain', 'SELECT v FROM s');
SELECT stream.create_query('nowhere.q', 'SELECT v FROM s');
SELECT stream.create_query('pg_temp.q', 'SELECT v FROM s');
SELECT stream.create_query('q', NULL);
SELECT stream.create_query('q', 'SELECT 1');
SELECT stream.create_query('q', 'INSERT INTO plain SELECT v FROM s');
SELECT stream.create_query('q', 'SELECT v INTO other FROM s');
SELECT stream.create_query('q', 'SELECT v FROM s; SELECT v FROM s');
SELECT stream.create_query('q', 'SELECT v FROM s WHERE v = $1');
SELECT stream.create_query('q', 'SELECT v FROM s', notify => '');
SELECT stream.create_query('q', 'SELECT v FROM s', notify => repeat('c', 64));
SELECT stream.create_query('q', 'SELECT v FROM s', replay => NULL);
SELECT stream.create_query('q', 'SELECT v FROM s', on_error => 'ignore');
SELECT stream.create_query('q', 'SELECT v FROM s', retention => '-1 hour');

-- Columns of one name are numbered.
SELECT stream.create_query('thrice', 'SELECT v, v, v FROM s');
TABLE thrice;
SELECT stream.drop_query('thrice');

-- A query starts when its transaction commits.
BEGIN;
SELECT stream.create_query('q', 'SELECT count(*) FROM s');
TABLE q;
ROLLBACK;
BEGIN READ ONLY;
SELECT stream.create_query('q', 'SELECT v FROM s');
ROLLBACK;
SELECT count(*) FROM stream.queries;

SELECT stream.drop_query('missing');
SELECT stream.drop_query('s');
SELECT stream.pause_query('plain');
SELECT stream.resume_query('plain');

SELECT stream.create_query('q', 'SELECT v FROM s');
SELECT * FROM stream.read(NULL);
SELECT * FROM stream.read('s');
SELECT * FROM stream.read('q', after => -1);
SELECT * FROM stream.read('q', max_rows => -1);

SELECT stream.advance('plain', 1);
SELECT stream.advance('s', now());
SELECT stream.advance('ticks', now());
SELECT stream.advance('ticks', 'noon');
SELECT stream.advance('ticks', NULL);
SELECT stream.advance('ticks', 9223372036854775807);
-- The clock does not go back.
SELECT stream.advance('ticks', 10), stream.advance('ticks', '5');
SELECT clock FROM stream.streams WHERE name = 'ticks'::regclass;

SELECT stream.sync('-1 second');
SELECT stream.mock_clock('infinity');
SELECT stream.mock_clock('1999-01-01');

DROP TABLE s, ticks, plain CASCADE;
DROP EXTENSION stream_ext;
