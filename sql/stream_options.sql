-- Creating a stream, and setting its options.
CREATE EXTENSION stream_ext;
SET timezone = 'UTC';
SET datestyle = ISO;
SET intervalstyle = postgres;
SELECT stream.mock_clock('2020-01-01 12:00');

CREATE TABLE arrival (v int) USING stream;
CREATE UNLOGGED TABLE cheap (v int) USING stream WITH (retention = '2 days', lateness = 0);
CREATE TABLE zoned (at timestamptz) USING stream WITH (time_column = 'AT', idle = '5 s', max_skew = '1 min');
CREATE TABLE tokyo (at timestamp) USING stream WITH (time_column = at, time_zone = 'Asia/Tokyo');
CREATE TABLE ticks (n smallint, m bigint) USING stream WITH (time_column = n, time_unit = '1 ms');
SET timezone = 'Europe/Paris';
CREATE TABLE paris (at timestamp) USING stream WITH (time_column = at);
SET timezone = 'UTC';
CREATE TABLE IF NOT EXISTS arrival (v int) USING stream WITH (retention = '1 s');
SELECT relname, reloptions FROM pg_class JOIN stream.streams ON name = oid ORDER BY 1;

-- Bad options leave no table behind.
CREATE TABLE bad (v int) USING stream WITH (fillfactor = 50);
CREATE TABLE bad (v int) USING stream WITH (idle = '1 s', idle = '2 s');
CREATE TABLE bad (v int) USING stream WITH (time_column = 'missing');
CREATE TABLE bad (v int) USING stream WITH (time_column = 'ctid');
CREATE TABLE bad (v date) USING stream WITH (time_column = 'v');
CREATE TABLE bad (v timestamp) USING stream WITH (time_column = 'v', time_zone = 'Mars/Olympus');
CREATE TABLE bad (v int) USING stream WITH (time_column = 'v', time_unit = 0);
CREATE TABLE bad (v int) USING stream WITH (idle = 'soon');
CREATE TABLE bad (v int) USING stream WITH (max_skew = '-1 s');
CREATE TABLE bad (v int) USING stream WITH (retention = '-1 hour');
CREATE TABLE bad USING stream WITH (retention = '1 day') AS SELECT 1 AS v;
SELECT to_regclass('bad');

-- max_skew compares with the server's clock, in the stream's time zone.
INSERT INTO zoned VALUES ('2020-01-01 12:01');
INSERT INTO zoned VALUES ('2020-01-01 12:01:01');
INSERT INTO zoned VALUES (NULL);
INSERT INTO zoned VALUES ('infinity');
INSERT INTO zoned VALUES ('-infinity');
INSERT INTO tokyo VALUES ('2020-01-01 21:05');
INSERT INTO tokyo VALUES ('2020-01-01 21:06');
INSERT INTO paris VALUES ('2020-01-01 13:06');

-- ALTER TABLE
ALTER TABLE zoned SET (max_skew = '1 hour', retention = '10 min'), RESET (idle);
INSERT INTO zoned VALUES ('2020-01-01 12:30');
ALTER TABLE zoned SET (retention = 'long');
ALTER TABLE zoned RESET (colour);
SELECT idle, max_skew, retention FROM stream.streams WHERE name = 'zoned'::regclass;

-- Over integers, lateness, max_delay and max_jump are whole ticks.
CREATE TABLE jumpy (n int) USING stream
WITH (LATENESS = ' 250 ', max_jump = '1 Minute', time_column = n, time_unit = '10 ms');
SELECT lateness, max_delay, max_jump FROM stream.streams WHERE name = 'jumpy'::regclass;
ALTER TABLE jumpy SET (lateness = '15 ms');
ALTER TABLE jumpy SET (lateness = -1);
ALTER TABLE jumpy SET (lateness = '1 minute');
ALTER TABLE jumpy SET (lateness = 99999999999999999999);
ALTER TABLE jumpy SET (max_delay = 0);
ALTER TABLE jumpy SET (max_jump = '');
INSERT INTO jumpy VALUES (250);
INSERT INTO jumpy VALUES (6001);

-- The clock stays a valid time.
CREATE TABLE ancient (at timestamp) USING stream WITH (time_column = at, lateness = '1 year');
INSERT INTO ancient VALUES ('4714-12-01 BC');
SELECT clock FROM stream.streams WHERE name = 'ancient'::regclass;
ALTER TABLE ancient SET (max_delay = '9000 years');
DROP TABLE jumpy, ancient;

-- The meaning of time can change only while nothing depends on it.
INSERT INTO ticks VALUES (1, 100);
ALTER TABLE ticks SET (time_column = m);
ALTER TABLE ticks SET (time_unit = '1 s');
ALTER TABLE ticks RESET (time_column);
TRUNCATE ticks;
ALTER TABLE ticks SET (time_column = m);
ALTER TABLE ticks RENAME m TO "M";
SELECT time_column FROM stream.streams WHERE name = 'ticks'::regclass;
ALTER TABLE ticks DROP "M";
ALTER TABLE ticks ALTER "M" TYPE int;

DROP TABLE arrival, cheap, zoned, tokyo, ticks, paris;
SELECT stream.mock_clock(NULL);
DROP EXTENSION stream_ext;
