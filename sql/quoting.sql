-- Names and values that need quoting in generated SQL and in JSON.
CREATE EXTENSION stream_ext;
CREATE SCHEMA "My ""Schema""";
SET search_path = "My ""Schema""";
CREATE TABLE "in.put" ("Time" int, "select" text, "a""b\c" int) USING stream WITH (time_column = 'Time');

SELECT stream.create_query('"Pass; --"', 'SELECT * FROM "in.put"',
    into_table => '"table"', notify => 'It''s "on"');
SELECT stream.create_query('"My ""Schema"""."Süm %s"', $$
    SELECT "select" AS "group", sum("a""b\c") AS "it's $1" FROM "in.put" [Rows 2] GROUP BY 1 $$,
    into_table => '"Mirror ""1"""', notify => 'ü');
SELECT stream.create_query('Folded', 'SELECT "select" AS "order" FROM "in.put" [Rows 2]',
    into_table => '"bag''s"');

INSERT INTO "in.put" VALUES (1, E'"\\\n''', 1), (1, '数', 2);
SELECT stream.advance('"in.put"', 1);
SELECT stream.sync();
INSERT INTO "in.put" VALUES (2, '数', 3);
SELECT stream.advance('"in.put"', 2);
SELECT stream.sync();

\pset format unaligned
SELECT to_json(t) FROM "table" t ORDER BY "a""b\c";
TABLE "Mirror ""1""";
TABLE "bag's";
SELECT message FROM stream.read('"Pass; --"');
SELECT message - 'seq' FROM stream.read('"Süm %s"') WHERE message->>'op' = 'insert' AND message->>'instant' = '2';
SELECT name, into_table, notify FROM stream.queries ORDER BY name::text COLLATE "C";
\pset format aligned

RESET search_path;
SET client_min_messages = warning;
DROP SCHEMA "My ""Schema""" CASCADE;
DROP EXTENSION stream_ext;
