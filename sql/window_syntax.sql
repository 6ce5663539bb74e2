-- Windows as people spell them.
CREATE EXTENSION stream_ext;
CREATE FUNCTION pg_temp.contents(query regclass) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    EXECUTE format($q$SELECT string_agg(q::text, ' ' ORDER BY q) FROM %s q$q$, query) INTO result;
    RETURN result;
END $$;
CREATE TABLE cases (id serial, source text, query regclass);

-- Row v is v minutes old.
SET timezone = 'UTC';
CREATE TABLE s (at timestamptz, k text, v int) USING stream WITH (time_column = at);
INSERT INTO s SELECT timestamptz '2020-01-01 12:00' - v * interval '1 min', chr(97 + v % 2), v
FROM unnest('{90,5,4,3,2,1,0}'::int[]) v;

INSERT INTO cases (source) VALUES
    ('s [Range 2 Minutes]'), ('s[range 2 minute]'), ('S [ RANGE 2 MINUTES PRECEDING ]'),
    ('s [Range 120 Seconds]'), ('s [Range 2 min]'), ('s [Range 1.5 Minutes]'),
    ('s [Range 1 Minute 30 Seconds]'), ($$s [Range '2 minutes']$$),
    ($$s [Range Interval '2' Minute]$$), ('s [Range 120001 Milliseconds]'),
    ('s [Range 1 Hour]'), ('s [Range 1 Day]'),
    ('s [Now]'), ('s [NOW]'),
    ('s [Range Unbounded]'), ('s [Rows Unbounded Preceding]'),
    ('s [Rows 3]'), ('s [rows 3 preceding]'), ('s [Row 1]'),
    ('s [Partition By k Rows 1]'), ('s [PARTITION BY s.k, v / 4 ROWS 1]'),
    ('s [Partition By k Rows 2 Range 3 Minutes]'), ('s [Range 3 Minutes Rows 2]'),
    ('s [Range 2 Minutes Slide 2 Minutes]'), ('s [range 4 minutes preceding slide 1 minute]'),
    ('s [Rows 2 Slide 3]'), ('s [Rows 2 Slide 3 Rows]'),
    ($$s [Rows 2 Where k = 'b']$$), ('s [Range 5 Minutes WHERE v > 2]'),
    ('s Sample(100) [Rows 2]'), ('s x SAMPLE(0) [Rows 2]'),
    ('s x [Rows 2] WHERE x.v > 0'), ('s [Rows 2] x WHERE x.v > 0'),
    ('s AS x [Rows 2 Where x.v > 0]'), ('s [Rows 2] AS x WHERE x.v > 0'),
    ('s [Rows 2] x (a, b, v)'), ('public.s [Rows 2] WHERE s.v > 0'),
    ('s /* [Now] */ [Rows /* ] */ 2] -- [Now]'), ('s [Rows 2];'),
    ('(SELECT v FROM s WHERE v > 2) x [Rows 2]'), ('(SELECT v FROM s [Rows 2]) x');
UPDATE cases SET query = stream.create_query('q' || id, 'SELECT v FROM ' || source, replay => true);
SELECT stream.advance('s', '2020-01-01 12:00');
SELECT stream.sync();
SELECT source, pg_temp.contents(query) FROM cases ORDER BY id;
SELECT count(stream.drop_query(query)) FROM cases;
TRUNCATE cases;

-- Brackets and words that are not windows, awkward names, and integer time
CREATE TABLE "Größe [Now]" (t int, a int[], now_col int, now int, "range" int, "数" text)
USING stream WITH (time_column = t, time_unit = '1 minute');
INSERT INTO "Größe [Now]" VALUES (1, '{1,2}', 1, 1, 1, '一'), (5, '{3,4}', 7, 2, 1, '二');
INSERT INTO cases (source) VALUES
    ('SELECT a[1] FROM "Größe [Now]" [Rows 1]'),
    ('SELECT a[now] FROM "Größe [Now]" [Rows 1]'),
    ('SELECT ARRAY[now_col] FROM "Größe [Now]" [Rows 1]'),
    ('SELECT ARRAY[now, range] FROM "Größe [Now]" [Rows 1]'),
    ($$SELECT '[Now]', $x$ FROM s [Rows 1] $x$ AS b FROM "Größe [Now]" [Rows 1]$$),
    ('SELECT é.数 FROM "Größe [Now]" é [Rows 1 Where a[1] = 1]'),
    ('SELECT "A b".t FROM "Größe [Now]" [Partition By "数" Rows 1] "A b"'),
    ('SELECT t FROM "Größe [Now]" [Partition By range Rows 1]'),
    ('SELECT t IS DISTINCT FROM a[1] FROM "Größe [Now]" [Rows 1]'),
    ('SELECT substring(数 FROM a[1] - 2) FROM "Größe [Now]" [Rows 1]'),
    ('SELECT t FROM "Größe [Now]" [Range 4]'),
    ('SELECT t FROM "Größe [Now]" [Range 5 Preceding]'),
    ('SELECT t FROM "Größe [Now]" [Range 240 Seconds]'),
    ('SELECT t FROM "Größe [Now]" [Range 5 Slide 5]');
UPDATE cases SET query = stream.create_query('q' || id, source);
SELECT stream.sync();
SELECT source, pg_temp.contents(query) FROM cases ORDER BY id;
SELECT count(stream.drop_query(query)) FROM cases;

DROP TABLE s, cases, "Größe [Now]";
DROP EXTENSION stream_ext;
