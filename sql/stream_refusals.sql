-- What a stream cannot do.
CREATE EXTENSION stream_ext;
CREATE TABLE s (k int, v int) USING stream;
CREATE TABLE plain (k int PRIMARY KEY);
CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';

-- Changing rows, whether or not there are any
UPDATE s SET v = 0;
DELETE FROM s;
INSERT INTO s VALUES (1, 1);
WITH gone AS (DELETE FROM s RETURNING *) SELECT * FROM gone;
SELECT * FROM s FOR UPDATE;
SELECT * FROM s TABLESAMPLE bernoulli (50);

-- Indexes
CREATE INDEX ON s (k);
ALTER TABLE s ADD UNIQUE (k);
CREATE TABLE bad (k int PRIMARY KEY) USING stream;

-- Foreign keys. None can point at a stream, which can have no unique index.
ALTER TABLE s ADD FOREIGN KEY (k) REFERENCES plain;
CREATE TABLE bad (k int REFERENCES plain) USING stream;
CREATE TABLE bad (k int REFERENCES s (k));

-- Triggers
CREATE TRIGGER t AFTER INSERT ON s FOR EACH ROW EXECUTE FUNCTION pass();
CREATE CONSTRAINT TRIGGER t AFTER INSERT ON s FOR EACH ROW EXECUTE FUNCTION pass();

-- The same through a partitioned parent
CREATE TABLE parent (k int, v int) PARTITION BY LIST (k);
ALTER TABLE parent ATTACH PARTITION s DEFAULT;
UPDATE parent SET v = 0;
DELETE FROM parent;
CREATE INDEX ON parent (k);
ALTER TABLE parent ADD FOREIGN KEY (k) REFERENCES plain;
CREATE TRIGGER t AFTER INSERT ON parent FOR EACH ROW EXECUTE FUNCTION pass();
ALTER TABLE parent ALTER v TYPE bigint;
ALTER TABLE parent DETACH PARTITION s;
ALTER TABLE parent ADD FOREIGN KEY (k) REFERENCES plain;
ALTER TABLE parent ATTACH PARTITION s DEFAULT;
CREATE TABLE bad PARTITION OF parent DEFAULT USING stream;
CREATE TABLE referenced (k int PRIMARY KEY) PARTITION BY LIST (k);
CREATE TABLE referrer (k int REFERENCES referenced);
CREATE TABLE bad PARTITION OF referenced DEFAULT USING stream;

-- Rewrites
ALTER TABLE s ALTER v TYPE bigint;
ALTER TABLE s ADD r float8 DEFAULT random();
ALTER TABLE s SET UNLOGGED;
\set VERBOSITY sqlstate
ALTER TABLE s SET ACCESS METHOD heap;
\set VERBOSITY default
ALTER TABLE plain SET ACCESS METHOD stream;

-- Publications. The warning about wal_level depends on the server.
SET client_min_messages = error;
CREATE PUBLICATION changes;
RESET client_min_messages;
ALTER PUBLICATION changes ADD TABLE s;
DROP PUBLICATION changes;

-- Others
CREATE TEMP TABLE bad (k int) USING stream;
CREATE MATERIALIZED VIEW bad USING stream AS SELECT 1;

TABLE s;

-- A query's result is read-only, and holds on to what it reads.
SELECT stream.create_query('q', 'SELECT k FROM s [Rows 1]');
INSERT INTO q VALUES (1);
CREATE INDEX ON q (k);
DROP TABLE s;
ALTER TABLE s DROP k;

DROP TABLE s, plain, parent, referrer, referenced CASCADE;
DROP FUNCTION pass;
DROP EXTENSION stream_ext;
