-- What is refused only until it is built.
CREATE EXTENSION stream_ext;
CREATE TABLE s (k int, v int) USING stream;
SELECT stream.create_query('other', 'SELECT k FROM s');

ALTER TABLE s SET (lateness = '1 second');
ALTER TABLE s SET (max_delay = '1 second');
ALTER TABLE s SET (max_jump = '1 day');
SELECT stream.create_query('q', 'SELECT k FROM s', on_error => 'skip');
SELECT stream.resume_query('other', skip => true);

DROP TABLE s CASCADE;
DROP EXTENSION stream_ext;
