-- The approximate aggregates in plain SQL: small inputs, odd values and bad arguments.
CREATE EXTENSION stream_ext;
SET search_path = stream, public;

SELECT approx_count_distinct(x % 7), approx_quantile(x, 0.5), histogram(x, 10, 90, 4),
       heavy_hitters(least(x, 61) / 30, 0.25), heavy_hitter_shares(least(x, 61) / 30, 0.25),
       cardinality(reservoir_sample(x, 5))
FROM generate_series(1, 100) x;

-- No rows, and only NULLs.
SELECT approx_count_distinct(x), approx_quantile(x, 0.5), histogram(x, 0, 1, 2),
       heavy_hitters(x, 0.5), reservoir_sample(x, 5)
FROM unnest(ARRAY[NULL::int]) x GROUP BY GROUPING SETS ((), (x));
SELECT approx_count_distinct(x), approx_quantile(x, 0.5) FROM generate_series(1, 0) x;

-- Equal values count once, and a sample that has room has every row.
SELECT approx_count_distinct(n) AS numerics, approx_count_distinct(f) AS floats,
       approx_count_distinct(ROW(n, f)) AS pairs, heavy_hitters(w, 0.9) AS none,
       (SELECT array_agg(v ORDER BY v) FROM unnest(reservoir_sample(w, 10)) v) AS sample
FROM (VALUES (1.0, 0::float8, 'a'), (1.00, '-0', 'b'), (2, 'NaN', 'a')) v (n, f, w);

SELECT fraction, approx_quantile(x, fraction), histogram(x, -1, 1, 2)
FROM unnest('{-Infinity, -100, 0, 1e300, Infinity, NaN}'::float8[]) x,
     unnest('{0, 0.3, 0.5, 0.6, 0.8, 1}'::float8[]) fraction
GROUP BY fraction ORDER BY fraction;

SELECT x, approx_count_distinct(x / 2) OVER w, heavy_hitters(x / 2, 0.5) OVER w
FROM generate_series(1, 5) x WINDOW w AS (ORDER BY x ROWS 2 PRECEDING);

SELECT approx_count_distinct(1, 0);
SELECT approx_count_distinct(point(0, 0));
SELECT approx_quantile(1, 50);
SELECT approx_quantile(1, NULL);
SELECT approx_quantile(1, 'NaN');
SELECT approx_quantile(x, x) FROM generate_series(0, 1) x;
SELECT histogram(1, 5, 5, 1);
CREATE TABLE lengths (x float8) USING stream;
SELECT create_query('backwards', 'SELECT histogram(x, 9, 1, 2) FROM lengths');
DROP TABLE lengths;
SELECT histogram(0.9999999999999999, -1e20, 1, 3) AS just_below_high;
SELECT histogram(1, 0, 'Infinity', 1);
SELECT histogram(1, 0, 5, 0);
SELECT reservoir_sample(1, -1);
SELECT heavy_hitters(1, 2);
SELECT heavy_hitters(point(0, 0), 0.5);

-- A continuous query is refused before it starts.
RESET search_path;
CREATE TABLE s (n int, p point) USING stream;
SELECT stream.create_query('q', 'SELECT stream.approx_quantile(n, 99) FROM s');
SELECT stream.create_query('q', 'SELECT stream.heavy_hitters(p, 0.5) FROM s');

-- Rows, filters and parameters that vary by group; and the boxes that count rows.
SELECT stream.create_query('q', $$
    SELECT n % 2 AS odd, stream.approx_count_distinct(ROW(n % 3, n % 5)) AS pairs,
           stream.approx_quantile(n, n % 2) FILTER (WHERE n > 50) AS edge
    FROM s [Rows 60] GROUP BY n % 2 $$),
       stream.box_latch('so_far', 's', 'stream.approx_count_distinct(n % 7) AS kinds', 'Rows 40');
SELECT stream.approximate('so_far', memory => '64kB');
INSERT INTO s SELECT generate_series(1, 100);
SELECT stream.sync();
SELECT * FROM q ORDER BY odd;
SELECT kinds FROM so_far;

SET client_min_messages = warning;
DROP TABLE s CASCADE;
DROP EXTENSION stream_ext;
