-- stream.read() returns a query's messages by seq.
CREATE EXTENSION stream_ext;
SET timezone = 'UTC';
SELECT stream.mock_clock('2020-01-01 12:00');
CREATE TABLE s (k text, v int) USING stream;
INSERT INTO s VALUES ('old', 0);
SELECT stream.create_query('fresh', 'SELECT * FROM s', retention => '10 minutes');
SELECT stream.create_query('replayed', 'SELECT * FROM s', replay => true);
SELECT stream.create_query('newest', 'SELECT k FROM s [Rows 1]', notify => 'newest');
SELECT stream.create_query('silent', 'SELECT k FROM s [Rows 1]');
SELECT stream.mock_clock('2020-01-01 12:01');
INSERT INTO s VALUES ('a', 1);
INSERT INTO s VALUES ('b', NULL);
SELECT stream.sync();

SELECT * FROM stream.read('fresh');
SELECT seq, message->'row' AS row FROM stream.read('replayed');
SELECT seq FROM stream.read('replayed', after => 1, max_rows => 1);
SELECT seq FROM stream.read('replayed', after => 3);
SELECT seq FROM stream.read('replayed', max_rows => 0);
SELECT seq, message->>'op' AS op, message->'row' AS row FROM stream.read('newest');
SELECT * FROM stream.read('silent');

-- A row too long for NOTIFY is whole here.
SELECT stream.mock_clock('2020-01-01 12:30');
INSERT INTO s VALUES (repeat('x', 20000), 3);
SELECT stream.checkpoint();
SELECT seq, length(message->'row'->>'k') FROM stream.read('fresh');

-- The first two messages have passed their retention.
SELECT seq FROM stream.read('fresh', after => 1);
SELECT seq FROM stream.read('fresh', after => 2);

DROP TABLE s CASCADE;
SELECT stream.mock_clock(NULL);
DROP EXTENSION stream_ext;
