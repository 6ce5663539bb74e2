-- stream.approximate(): what it takes, refuses and shows.
CREATE EXTENSION stream_ext;
CREATE TABLE s (t bigint, k int) USING stream WITH (time_column = 't', idle = '1 hour');
CREATE TABLE banned (k int);
CREATE VIEW in_force AS
SELECT name, window_scale, sample, memory_budget, synopsis_scale FROM stream.queries;
CREATE FUNCTION plan_of(query regclass) RETURNS TABLE (kind text, detail text)
BEGIN ATOMIC SELECT kind, detail FROM stream.operators WHERE name = query ORDER BY step; END;

SELECT stream.create_query('recent', 'SELECT count(*), min(t) FROM s [Range 100]');
INSERT INTO s SELECT t, t % 10 FROM generate_series(1, 200) t;
TABLE recent;
SELECT stream.approximate('recent', window_scale => 0.25);
TABLE recent;
SELECT stream.approximate('recent', 0.5, 30, ' 64 mb ');
TABLE in_force;
SELECT * FROM plan_of('recent');
SELECT stream.approximate(name, 0.5, memory => memory_budget / 2) FROM in_force;
TABLE in_force;

-- The defaults undo it, and the window fills again.
SELECT stream.approximate('recent');
TABLE in_force;
INSERT INTO s SELECT t, t % 10 FROM generate_series(201, 250) t;
TABLE recent;
INSERT INTO s SELECT t, t % 10 FROM generate_series(251, 300) t;
TABLE recent;

-- It is transactional, and the last call counts.
BEGIN;
SELECT stream.approximate('recent', 0.2);
SELECT stream.approximate('recent', 0.9);
SAVEPOINT before;
SELECT stream.approximate('recent', 0.1);
TABLE in_force;
ROLLBACK TO before;
COMMIT;
TABLE recent;
BEGIN;
SELECT stream.approximate('recent', 0.1);
ROLLBACK;

-- Bad arguments change nothing.
SELECT stream.approximate(NULL);
SELECT stream.approximate('s');
SELECT stream.approximate('recent', window_scale => 0);
SELECT stream.approximate('recent', window_scale => 1.5);
SELECT stream.approximate('recent', window_scale => 'NaN');
SELECT stream.approximate('recent', window_scale => NULL);
SELECT stream.approximate('recent', 0.5, sample => 0);
SELECT stream.approximate('recent', 0.5, sample => 101);
SELECT stream.approximate('recent', 0.5, sample => NULL);
SELECT stream.approximate('recent', 0.5, memory => 'plenty');
SELECT stream.approximate('recent', 0.5, memory => '64');
CREATE ROLE regress_approximator;
GRANT SELECT ON recent TO regress_approximator;
SET ROLE regress_approximator;
SELECT stream.approximate('recent', 0.5);
RESET ROLE;
TABLE in_force;
TABLE recent;

-- A replacement is exact.
SELECT stream.create_query('recent', 'SELECT count(*), min(t) FROM s [Range 200]', replace => true);
SELECT stream.sync();
TABLE in_force;
TABLE recent;

-- Where fewer rows in would be more rows out.
CREATE FUNCTION try(query text, argument text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    reason text;
BEGIN
    SET LOCAL client_min_messages = warning;
    PERFORM stream.create_query('tried', query);
    EXECUTE format('SELECT stream.approximate(%L, %s)', 'tried', argument);
    PERFORM stream.drop_query('tried');
    RETURN 'ok';
EXCEPTION WHEN feature_not_supported THEN
    GET STACKED DIAGNOSTICS reason = PG_EXCEPTION_DETAIL;
    RETURN reason;
END $$;
\x on
\pset format unaligned
SELECT query, try(query, 'window_scale => 0.5') AS window_scale, try(query, 'sample => 50') AS sample,
       try(query, 'memory => ''1MB''') AS memory
FROM unnest(ARRAY[
    'SELECT k FROM banned WHERE NOT EXISTS (SELECT FROM s [Range 10] WHERE s.k = banned.k)',
    'SELECT k FROM banned WHERE k NOT IN (SELECT k FROM s [Rows 10])',
    'SELECT k FROM banned EXCEPT ALL SELECT k FROM s [Range 10]',
    'SELECT k, t FROM banned LEFT JOIN s [Range 10] USING (k)',
    'SELECT IStream(DISTINCT k) FROM s [Range 10]',
    'SELECT DISTINCT ON (k) k, t FROM s [Range 10] ORDER BY k, t',
    'SELECT k FROM s [Range 10] UNION SELECT k FROM banned',
    'SELECT k, count(*) FROM s [Partition By k Session 5] GROUP BY k',
    'SELECT k FROM s [Range 10] GROUP BY k HAVING count(*) < 3',
    'SELECT k FROM s [Range 10] GROUP BY k HAVING k = 1 OR NOT sum(t)::float8 > k',
    'SELECT k FROM s [Range 10] GROUP BY k HAVING count(*) IN (1, 2)',
    'SELECT k FROM banned WHERE (SELECT count(*) FROM s [Range 10]) = 0',
    'SELECT k FROM banned WHERE k > (SELECT count(*) FROM s [Range 10])',
    'SELECT k FROM banned JOIN (SELECT count(*) AS k FROM s [Range 10] GROUP BY t) n USING (k)',
    'SELECT k FROM s [Range 10] GROUP BY k HAVING count(*) >= 3 AND avg(t) < 5 AND k < 9',
    'SELECT k FROM s [Range 10] GROUP BY k HAVING count(*) FILTER (WHERE t > 5) < 0.5 * count(*)',
    'SELECT k FROM s [Range 10] WHERE (SELECT count(*) FROM banned) = 0',
    'SELECT k FROM banned',
    'SELECT DISTINCT k FROM s',
    'SELECT stream.approx_count_distinct(k) FROM s',
    'SELECT k FROM s [Range 10] EXCEPT ALL SELECT k FROM banned',
    'SELECT k FROM s [Range 10] WHERE NOT EXISTS (SELECT FROM banned WHERE s.k = banned.k)',
    'SELECT k FROM s [Range 10] WHERE k > (SELECT avg(k) FROM s [Range 100])',
    'SELECT k, count(DISTINCT t) FROM s [Range 10] GROUP BY k']) query;

SET client_min_messages = warning;
DROP FUNCTION try, plan_of;
DROP TABLE s, banned CASCADE;
DROP EXTENSION stream_ext CASCADE;
DROP ROLE regress_approximator;
