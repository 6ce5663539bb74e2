CREATE EXTENSION stream_ext;
CREATE TABLE s (k int, v int, note text) USING stream;
CREATE TABLE ticks (at int, k int) USING stream WITH (time_column = at);
CREATE TABLE plain (k int);
SELECT stream.create_query('totals', 'SELECT k, sum(v) FROM s GROUP BY k');

-- Inputs and names
SELECT stream.box_filter('q', 'missing', 'true');
SELECT stream.box_filter('q', 'plain', 'true');
SELECT stream.box_filter('q', 'totals', 'true');
SELECT stream.box_filter('q', 's [Now]', 'true');
SELECT stream.box_filter('q r', 's', 'true');
SELECT stream.box_filter(NULL, 's', 'true');
SELECT stream.box_filter('q', 's', NULL);

-- A fragment cannot spill into the rest of the statement.
SELECT stream.box_filter('q', 's', 'v > 0 UNION ALL SELECT * FROM s');
SELECT stream.box_filter('q', 's', 'v > 0) OR (true');
SELECT stream.box_filter('q', 's', 'v > 0; SELECT 1');
SELECT stream.box_filter('q', 's', 'v > 0 /* open');
SELECT stream.box_filter('q', 's', '-- nothing');
SELECT stream.box_filter('q', 's', 'v > 0, k > 0');
SELECT stream.box_map('q', 's', 'k FROM plain UNION SELECT k');
SELECT stream.box_map('q', 's', 'DISTINCT k');
SELECT stream.box_map('q', 's', 'k,');
SELECT stream.box_tumble('q', 's', 'count(*)', 'Rows 5', 'k HAVING true');
SELECT stream.box_tumble('q', 's', 'count(*)', 'Rows 5 Where v > 0');
SELECT stream.box_tumble('q', 's', 'count(*)', 'Rows 5 Slide 1');
SELECT stream.box_resample('q', 's', '1 Second', group_by => 'k Rows 5');

-- Errors of meaning are placed in the argument too, by characters.
SELECT stream.box_filter('q', 's', $$note = 'été' AND w > 0$$);
SELECT stream.box_filter('q', 's', 'v + 1');
SELECT stream.box_filter('q', 's', 'v > random()');
SELECT stream.box_map('q', 's', '1 + count(*)');
SELECT stream.box_map('q', 's', 'k, sum(v) OVER ()');
SELECT stream.box_drop('q', 's', 101);
SELECT stream.box_drop('q', 's', 'NaN');
SELECT stream.box_tumble('q', 's', 'count(*), v', 'Rows 5', 'k');
SELECT stream.box_tumble('q', 's', '*', 'Rows 5');
SELECT stream.box_tumble('q', 's', 'count(*), (SELECT max(k) FROM plain)', 'Rows 5');
SELECT stream.box_latch('q', 's', 'count(*)', 'Range 5 Seconds', 'k, sum(v)');
SELECT stream.box_tumble('q', 's', 'count(*)', 'Rows 0');
SELECT stream.box_tumble('q', 's', 'count(*)', 'Range 5');
SELECT stream.box_tumble('q', 's', 'count(*)', 'Range 5 Fortnights');
SELECT stream.box_tumble('q', 's', 'count(*)', 'Range Unbounded');
SELECT stream.box_slide('q', 's', 'count(*)', 'Rows 5', 'Range 1 Second');
SELECT stream.box_slide('q', 's', 'count(*)', 'Range 5 Seconds', 1);
SELECT stream.box_resample('q', 's', '-1 Second');
SELECT stream.box_resample('q', 'ticks', '1.5 Seconds');
SELECT stream.box_resample('q', 's', '1 Second', 'cubic');
SELECT stream.box_resample('q', 's', '1 Second', group_by => 'w');
SELECT stream.box_resample('q', 's', '1 Second', max_gap => 0);
SELECT stream.box_join('q', 's', 'ticks', 'true', '1 Second');
SELECT stream.box_join('q', 's', 's', 'input.k = k', '1 Second');
SELECT stream.box_join('q', 's', 's', 'true', 'Rows 5');
SELECT stream.box_join('q', 's', 's', 'true', -1, 'v');
SELECT stream.box_join('q', 's', 's', 'true', 1, 'note');

-- All of a group by's streams are made, or none.
SELECT stream.box_group_by('q', 's', ARRAY['a', 'v > 0', 'b']);
SELECT stream.box_group_by('q', 's', ARRAY['a', 'v > 0', 'A', 'true']);
SELECT stream.box_group_by('q', 's', ARRAY['a', 'v > 0', 'b', NULL]);
SELECT stream.box_group_by('q', 's', ARRAY['a', 'v > 0', 'b', 'w > 0']);
SELECT stream.box_group_by('q', 's', ARRAY['a', 'v > 0', repeat('b', 62), 'true']);
SELECT stream.box_group_by('q', ARRAY['s', 'ticks'], ARRAY['a', 'true']);
SELECT stream.box_group_by('q', '{}'::text[], ARRAY['a', 'true']);
SELECT name FROM stream.queries;

-- The CQL that boxes are written in
SELECT stream.create_query('q', $$SELECT count(*) FROM s [Rows 9] HAVING stream.each('Rows 2')$$);
SELECT stream.create_query('q', $$SELECT count(*) FROM s HAVING stream.each('Range 1 Hour')$$);
SELECT stream.create_query('q', $$SELECT count(*) FROM s HAVING NOT stream.each('Rows 2')$$);
SELECT stream.create_query('q', 'SELECT * FROM s [Until v]');
SELECT stream.create_query('q', 'SELECT * FROM s [Until v Passes note]');
SELECT stream.create_query('q', 'SELECT * FROM s [Until v, k Passes v]');
SELECT stream.create_query('q', 'SELECT * FROM s [Resample 1 Second]');
SELECT * FROM s TABLESAMPLE stream.window('Resample 1 Second Linear');
SELECT stream.to_sql('SELECT count(*) FROM s [Rows Unbounded Slide 5]');

-- Arguments as people type them
CREATE SCHEMA "Café";
CREATE TABLE "Café"."Range" ("Rows" int, "where" numeric) USING stream;
SELECT stream.box_map('"Café"."M"', ' "Café"."Range" ', E'"Rows" AS n, -- first\n *, '');'' t -- end');
SELECT stream.box_tumble('listed', 'S', 'count(*), K', ' ROWS  2 ', 'k');
SELECT stream.box_slide('weekly', 's', 'max(v)', 'range 1 month', '1 week', 'k / 10 AS tens');
SELECT stream.box_latch('hourly', 's', 'Instant(), max(v), max(k)', $$Range Interval '1:00'$$);
SELECT stream.box_slide('terse', 's', 'count(*)', 'range 90s', 'Range ' || interval '30 s');
SELECT stream.box_resample('even', '"Café"."Range"', interval '90 s', ' Previous ', '"Rows"');
SELECT stream.box_group_by('"Café".r', '{s}', ARRAY[['"A b"', 'v > 0'], ['rest', 'true']]);
SELECT stream.box_join('near', 'ticks', 'ticks', 'input.k < other.k', 'Range 3');
SELECT name, query FROM stream.queries ORDER BY name::text COLLATE "C" \g (format=unaligned)
SET IntervalStyle = postgres;
SELECT name, kind, detail FROM stream.operators
WHERE name::text IN ('listed', 'hourly', 'even') AND kind IN ('window', 'aggregate')
ORDER BY name::text, step;

SET client_min_messages = warning;
DROP SCHEMA "Café" CASCADE;
DROP TABLE s, ticks, plain CASCADE;
DROP EXTENSION stream_ext;
