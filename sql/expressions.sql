-- An expression must give the same answer for a row whenever it is asked.
CREATE EXTENSION stream_ext;
CREATE TABLE s (at timestamptz, v int) USING stream;
CREATE FUNCTION steady(int) RETURNS int STABLE LANGUAGE sql RETURN $1;
CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 2 * $1; END';

SELECT stream.create_query('q', 'SELECT now() FROM s');
SELECT stream.create_query('q', 'SELECT v FROM s WHERE random() < 0.5');
SELECT stream.create_query('q', 'SELECT v FROM s [Rows 1 Where at > clock_timestamp()]');
SELECT stream.create_query('q', 'SELECT current_date FROM s');
SELECT stream.create_query('q', 'SELECT current_user FROM s');
SELECT stream.create_query('q', $$SELECT current_setting('TimeZone') FROM s$$);
SELECT stream.create_query('q', 'SELECT age(at) FROM s');
SELECT stream.create_query('q', 'SELECT sum(steady(v)) FROM s');
SELECT stream.create_query('q', 'SELECT ctid FROM s');
SELECT stream.create_query('q', 'SELECT v FROM s FOR UPDATE');
SELECT stream.create_query('q', 'SELECT v FROM s TABLESAMPLE bernoulli (10)');
SELECT stream.in_window('Now', 100, true);

-- Built-ins that depend on settings run under those of the query's creator.
SET timezone = 'Asia/Tokyo';
SET datestyle = German;
SELECT stream.create_query('q', $$
    SELECT twice(v), at::text AS spelled, to_char(at, 'HH24:MI'), extract(day FROM at),
           date_trunc('day', at), jsonb_build_object('at', at), concat(v, '!')
    FROM s [Rows 1] $$);
SET timezone = 'UTC';
SET datestyle = ISO;
INSERT INTO s VALUES ('2020-01-01 20:00', 21);
TABLE q \gx

DROP FUNCTION twice;
DROP TABLE s CASCADE;
DROP FUNCTION steady, twice;
DROP EXTENSION stream_ext;
