-- A malformed window is refused at its place in the user's own text.
CREATE EXTENSION stream_ext;
CREATE TABLE s (k int, v int) USING stream;
CREATE TABLE ticks (t int) USING stream WITH (time_column = t);

SELECT stream.create_query('q', 'SELECT v FROM s []');
SELECT stream.create_query('q', 'SELECT v FROM s [Rnage 5 Minutes]');
SELECT stream.create_query('q', 'SELECT v FROM s [5 Minutes]');
SELECT stream.create_query('q', 'SELECT v FROM s [Range]');
SELECT stream.create_query('q', 'SELECT v FROM s [Range 5]');
SELECT stream.create_query('q', 'SELECT v FROM s [Range 5 Fortnights]');
SELECT stream.create_query('q', 'SELECT v FROM s [Range 0 Seconds]');
SELECT stream.create_query('q', 'SELECT v FROM s [Range -5 Seconds]');
SELECT stream.create_query('q', 'SELECT v FROM s [Range 2000 Years]');
SELECT stream.create_query('q', 'SELECT v FROM s [Range 1 Hour 30]');
\set VERBOSITY sqlstate
SELECT stream.create_query('q', 'SELECT v FROM s [Rows 0]');
SELECT stream.create_query('q', 'SELECT v FROM s [Rows 1.5]');
\set VERBOSITY default
SELECT stream.create_query('q', 'SELECT v FROM s [Rows 5 Minutes]');
SELECT stream.create_query('q', 'SELECT v FROM s [Now Slide 1 Second]');
SELECT stream.create_query('q', 'SELECT v FROM s [Range 1 Hour Slide]');
SELECT stream.create_query('q', 'SELECT v FROM s [Range 1 Month Slide 1 Hour]');
SELECT stream.create_query('q', 'SELECT v FROM s [Partition k Rows 1]');
SELECT stream.create_query('q', 'SELECT v FROM s [Partition By Rows 1]');
SELECT stream.create_query('q', 'SELECT v FROM s [Partition By k]');
SELECT stream.create_query('q', 'SELECT v FROM s [Partition By k Rows 4 Slide 2]');
SELECT stream.create_query('q', 'SELECT v FROM s [Rows 1 Where]');
SELECT stream.create_query('q', 'SELECT v FROM s [Rows 1');
SELECT stream.create_query('q', 'SELECT v FROM s [Rows 1] [Now]');
SELECT stream.create_query('q', 'SELECT v FROM s Sample(101) [Now]');
SELECT stream.create_query('q', 'SELECT t FROM ticks [Range 1500 Milliseconds]');
SELECT stream.create_query('q', 'SELECT v FROM (SELECT v FROM s [Rows 5]) x [Rows 1]');

-- PostgreSQL's own errors point at the user's text too, past windows and wide characters.
SELECT stream.create_query('q', 'SELECT v FROM s [Partition By nope Rows 1]');
SELECT stream.create_query('q', 'SELECT v FROM nope [Now]');
SELECT stream.create_query('q', 'SELECT v AS "größe" FROM s [Rows 1] WHERE nope');
SELECT stream.create_query('q', 'SELECT IStream(k)
    FROM s [Range 5 Minutes]
    GROUP k');

DROP TABLE s, ticks;
DROP EXTENSION stream_ext;
