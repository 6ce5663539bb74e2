-- replace => true changes a query's SELECT, and keeps its outputs.
CREATE EXTENSION stream_ext;
SET timezone = 'UTC';
SET datestyle = 'ISO';
SELECT stream.mock_clock('2020-01-01 08:00');
CREATE TABLE s (k int, v int) USING stream WITH (retention = '1 minute');
SELECT stream.create_query('large', 'SELECT v FROM s WHERE v > 10');
SELECT stream.create_query('totals', 'SELECT k, sum(v) FROM s GROUP BY k', into_table => 'mirror');
INSERT INTO s VALUES (1, 5), (1, 20), (2, 3);
SELECT stream.sync();

-- The 5 is history, so only the 6 follows the 20. The mirror is filled anew.
SELECT stream.create_query('large', 'SELECT v FROM s WHERE v > 4', replace => true);
SELECT stream.create_query('totals', 'SELECT k, sum(v) FROM s WHERE v > 4 GROUP BY k', replace => true);
INSERT INTO s VALUES (1, 6);
SELECT stream.sync();
SELECT seq, message->'row' AS row FROM stream.read('large');
SELECT * FROM mirror;

-- Other columns, another kind, and a relation that is read
SELECT stream.create_query('large', 'SELECT k FROM s', replace => true);
SELECT stream.create_query('large', 'SELECT v FROM s [Rows 1]', replace => true);
SELECT stream.create_query('reader', 'SELECT k FROM totals');
SELECT stream.create_query('totals', 'SELECT k, sum(v) FROM s GROUP BY k', replace => true);
SELECT stream.drop_query('reader');

-- Once history is trimmed, the sums cannot be rebuilt.
SELECT stream.mock_clock('2020-01-01 08:10');
SELECT stream.checkpoint();
SELECT stream.create_query('totals', 'SELECT k, sum(v) FROM s GROUP BY k', replace => true);
SELECT * FROM totals;
SELECT stream.create_query('totals', 'SELECT k, sum(v) FROM s GROUP BY k', replace => true, force => true);
INSERT INTO s VALUES (2, 1);
SELECT stream.sync();
SELECT * FROM mirror;

SELECT stream.mock_clock(NULL);
SET client_min_messages = warning;
DROP TABLE s, mirror CASCADE;
DROP EXTENSION stream_ext;
