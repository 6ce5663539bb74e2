-- What a query cannot maintain, and what cannot be done to the things that it reads.
CREATE EXTENSION stream_ext;
CREATE TABLE s (k int, v int) USING stream;
CREATE TABLE ticks (t int, k int) USING stream WITH (time_column = 't');
CREATE TABLE events (at timestamptz, k int) USING stream WITH (time_column = 'at');
CREATE TABLE plain (k int);

-- SQL
SELECT stream.create_query('q', $$
WITH RECURSIVE r AS (SELECT k FROM s [Now] UNION SELECT k + 1 FROM r) SELECT * FROM r $$);
SELECT stream.create_query('q', 'SELECT v FROM s [Now] JOIN plain p ON p.k > random()');
SELECT stream.create_query('q', 'SELECT k FROM s [Rows 5] ORDER BY v');
SELECT stream.create_query('q', 'SELECT k FROM s [Rows 5] LIMIT (SELECT max(k) FROM plain)');

-- Time types
SELECT stream.create_query('q', 'SELECT v FROM s [Now] JOIN ticks [Now] USING (k)');
SELECT stream.create_query('mixed', 'SELECT v FROM s [Now] JOIN events [Now] USING (k)');
SELECT stream.create_query('q', 'SELECT v FROM mixed');

-- Tables
CREATE TABLE parted (k int) PARTITION BY LIST (k);
CREATE TABLE live PARTITION OF parted DEFAULT USING stream;
CREATE TEMP TABLE scratch (k int);
CREATE TABLE parent (k int);
CREATE TABLE child () INHERITS (parent);
SELECT stream.create_query('q', 'SELECT v FROM s [Now] JOIN parted USING (k)');
SELECT stream.create_query('q', 'SELECT v FROM s [Now] JOIN scratch USING (k)');
SELECT stream.create_query('q', 'SELECT v FROM s [Now] JOIN parent USING (k)');

-- Cycles
SELECT stream.create_query('q', 'SELECT k FROM s [Now] JOIN plain USING (k)', into_table => 'plain');
SELECT stream.create_query('first', 'SELECT k FROM s [Now] JOIN plain USING (k)', into_table => 'copy');
SELECT stream.create_query('q', 'SELECT k FROM copy', into_table => 'plain');
SELECT stream.create_query('q', 'SELECT k FROM first', into_table => 'plain');

-- Changing an input
CREATE VIEW small AS SELECT k FROM plain WHERE k < 10;
CREATE FUNCTION twice(int) RETURNS int IMMUTABLE RETURN 2 * $1;
SELECT stream.create_query('viewed', 'SELECT twice(v) FROM s [Now] JOIN small USING (k)');
CREATE OR REPLACE VIEW small AS SELECT k FROM plain WHERE k < 20;
CREATE OR REPLACE FUNCTION twice(int) RETURNS int IMMUTABLE RETURN 3 * $1;
ALTER TABLE plain SET UNLOGGED;

SET client_min_messages = warning;
DROP TABLE s, ticks, events, plain, copy, parted, scratch, parent CASCADE;
DROP FUNCTION twice;
DROP EXTENSION stream_ext;
