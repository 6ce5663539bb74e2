-- What is refused only until it is built.
CREATE EXTENSION stream_ext;
CREATE TABLE s (k int, v int) USING stream;
SELECT stream.create_query('other', 'SELECT k FROM s');

SELECT stream.create_query('q', 'SELECT k FROM s', on_error => 'skip');
SELECT stream.resume_query('other', skip => true);

DROP TABLE s CASCADE;
DROP EXTENSION stream_ext;
