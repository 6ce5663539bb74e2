-- A window view is a plan node, and its key is a lookup.
CREATE EXTENSION stream_ext;
CREATE TABLE s (k int, name text, v int) USING stream;
SELECT stream.create_query('totals', 'SELECT k, sum(v) FROM s GROUP BY k');
SELECT stream.create_query('pairs', 'SELECT k, name, count(*) FROM s GROUP BY k, name');
SELECT stream.create_query('latest', 'SELECT name, v FROM s [Partition By name Rows 1]');
INSERT INTO s SELECT i % 5000, 'n' || i % 5000, i FROM generate_series(1, 10000) i;
SELECT stream.sync();

EXPLAIN (COSTS OFF) SELECT * FROM s;
EXPLAIN (COSTS OFF) SELECT * FROM totals;
EXPLAIN (COSTS OFF) SELECT * FROM totals WHERE k < 7;
EXPLAIN (COSTS OFF) SELECT * FROM totals WHERE k = 7 AND sum > 0;
SELECT * FROM totals WHERE k = 7 AND sum > 0;
SELECT * FROM totals WHERE k = 7::bigint;
SELECT * FROM totals WHERE k = -1;
EXPLAIN (COSTS OFF) SELECT * FROM latest WHERE name = 'n7';
SELECT * FROM latest WHERE name = 'n7';

-- A lookup needs the whole key.
EXPLAIN (COSTS OFF) SELECT * FROM pairs WHERE k = 7;
EXPLAIN (COSTS OFF) SELECT * FROM pairs WHERE name = 'n7' AND k = 7;

SET plan_cache_mode = force_generic_plan;
PREPARE one (int) AS SELECT * FROM totals WHERE k = $1;
EXPLAIN (COSTS OFF) EXECUTE one (8);
EXECUTE one (8);
EXECUTE one (NULL);

CREATE TABLE watched (k int);
INSERT INTO watched VALUES (1), (2), (-1);
ANALYZE watched;
-- Versions differ in the order of a filter's operands, and in the decimals of a row count.
CREATE FUNCTION executed_plan(query text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE
        'EXPLAIN (ANALYZE, BUFFERS OFF, COSTS OFF, TIMING OFF, SUMMARY OFF) ' || query;
END $$;
SELECT regexp_replace(line, 'rows=\S+ ', '') AS plan
FROM executed_plan('SELECT * FROM watched JOIN totals USING (k)') line WHERE line !~ 'Filter';
DROP FUNCTION executed_plan;
SELECT * FROM watched LEFT JOIN totals USING (k) ORDER BY k;

DROP TABLE s, watched CASCADE;
DROP EXTENSION stream_ext;
