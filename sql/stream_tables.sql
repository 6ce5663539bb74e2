-- What a stream does as any table does.
CREATE EXTENSION stream_ext;
CREATE TABLE s (
    id int GENERATED ALWAYS AS IDENTITY,
    v int NOT NULL CHECK (v >= 0),
    twice int GENERATED ALWAYS AS (v * 2) STORED,
    note text DEFAULT 'none'
) USING stream;
SELECT stream.create_query('total', 'SELECT count(*), sum(v) FROM s');

INSERT INTO s (v) VALUES (1), (2) RETURNING *;
COPY s (v, note) FROM stdin;
3	copied
\.
INSERT INTO s (v) VALUES (NULL);
-- A failed COPY counts for nothing.
COPY s (v) FROM stdin;
4
-4
\.

CREATE FUNCTION screen() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.note := 'screened';
    RETURN CASE WHEN NEW.v < 100 THEN NEW END;
END $$;
CREATE TRIGGER screen BEFORE INSERT ON s FOR EACH ROW EXECUTE FUNCTION screen();
INSERT INTO s (v) VALUES (5), (500) RETURNING v, twice, note;
DROP FUNCTION screen CASCADE;

-- A transaction sees its own rows in the stream, and in no view until it commits.
BEGIN;
INSERT INTO s (v) VALUES (10);
SAVEPOINT a;
INSERT INTO s (v) VALUES (20);
SELECT array_agg(v ORDER BY v) FROM s;
ROLLBACK TO a;
SELECT array_agg(v ORDER BY v) FROM s;
TABLE total;
COMMIT;
BEGIN;
INSERT INTO s (v) VALUES (30);
ROLLBACK;
TABLE total;

-- Maintenance loses nothing.
VACUUM s;
VACUUM FULL s;
ANALYZE s;
VACUUM (FULL, ANALYZE) total;
SELECT * FROM s ORDER BY id;
TABLE total;

-- Columns come and go under a running query.
ALTER TABLE s ADD flag boolean DEFAULT true, ADD extra text, DROP note, DROP twice;
ALTER TABLE s RENAME v TO value;
ALTER TABLE s RENAME TO renamed;
INSERT INTO renamed (value, flag, extra) VALUES (7, false, 'new');
SELECT value, flag, extra FROM renamed ORDER BY id;
TABLE total;
-- New constraints are checked against the retained rows.
ALTER TABLE renamed ADD CHECK (value < 10);
ALTER TABLE renamed ALTER extra SET NOT NULL;

-- TRUNCATE is transactional, and empties the windows.
BEGIN;
TRUNCATE renamed;
SELECT count(*) FROM renamed;
ROLLBACK;
SELECT count(*) FROM renamed;
TRUNCATE renamed;
TABLE total;
INSERT INTO renamed (value) VALUES (8);
TABLE total;

-- Partitions
CREATE TABLE parent (k int, v text) PARTITION BY LIST (k);
CREATE TABLE live PARTITION OF parent FOR VALUES IN (1) USING stream WITH (retention = '1 day');
CREATE TABLE stored PARTITION OF parent DEFAULT;
SELECT stream.create_query('latest', 'SELECT v FROM live [Rows 1]');
INSERT INTO parent VALUES (1, 'a'), (2, 'b');
COPY parent FROM stdin;
1	c
2	d
\.
SELECT tableoid::regclass, * FROM parent ORDER BY v;
TABLE latest;

CREATE TABLE filled USING stream AS SELECT generate_series(1, 3) AS n;
INSERT INTO filled SELECT n + 3 FROM filled;
COPY filled TO stdout;

DROP TABLE renamed, parent, filled CASCADE;
DROP EXTENSION stream_ext;
