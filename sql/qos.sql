CREATE EXTENSION stream_ext;
CREATE TABLE s (k int, v float8, note text) USING stream;
CREATE TABLE t (k int) USING stream;
SELECT stream.create_query('alerts', 'SELECT k, v AS "Größe", note FROM s WHERE v > 0');
SELECT stream.create_query('totals', 'SELECT k, count(*) AS n FROM s [Range 1 Hour] GROUP BY k');
SELECT stream.create_query('missing', 'SELECT k FROM s [Rows 5] EXCEPT ALL SELECT k FROM t [Rows 5]');

-- Malformed graphs
SELECT stream.set_qos('alerts', delay => '{"0": 1}');
SELECT stream.set_qos('alerts', delay => '[[0, 1]]');
SELECT stream.set_qos('alerts', delay => '[[0, 1], [1, "0"]]');
\set VERBOSITY terse
SELECT stream.set_qos('alerts', delay => 'null');
SELECT stream.set_qos('alerts', delay => '[0, 1]');
SELECT stream.set_qos('alerts', delay => '[[0, 1], [1e999, 0]]');
SELECT stream.set_qos('alerts', delay => '[[-1, 1], [1, 0]]');
SELECT stream.set_qos('alerts', delay => '[[0, 2], [1, 0]]');
SELECT stream.set_qos('alerts', delivery => '[[0, 0], [100, 1]]');
SELECT stream.set_qos('alerts', throughput => '[[0, 1], [100, 0]]');
SELECT stream.set_qos('alerts', value => '[[0, 0], [1, 1]]');
SELECT stream.set_qos('alerts', value_of => 'k');
SELECT stream.set_qos(NULL);
SELECT stream.set_qos('s', delay => '[[0, 1], [1, 0]]');
\set VERBOSITY default
SELECT stream.set_qos('alerts', delay => '[[0, 0], [1, 1]]');
SELECT stream.set_qos('alerts', delivery => '[[1, 1], [0, 0]]');
SELECT stream.set_qos('alerts', delay => '[[0, 1], [1, 0]]', weights => '{"dealy": 1}');
SELECT stream.set_qos('alerts', delay => '[[0, 1], [1, 0]]', weights => '{"value": 1}');
SELECT stream.set_qos('alerts', delay => '[[0, 1], [1, 0]]', weights => '{"delay": 0}');

-- value_of
CREATE FUNCTION own(int) RETURNS int IMMUTABLE RETURN 1;
PREPARE by_value AS SELECT stream.set_qos($1, value => '[[0, 0], [1, 1]]', value_of => $2);
EXECUTE by_value('alerts', 'k + missing');
EXECUTE by_value('alerts', 'own(k)');
\set VERBOSITY terse
EXECUTE by_value('alerts', 'note');
EXECUTE by_value('alerts', 'random()');
EXECUTE by_value('alerts', 'sum(k)');
EXECUTE by_value('alerts', '(SELECT 1)');
EXECUTE by_value('alerts', 'k FROM s');
EXECUTE by_value('alerts', 'k; SELECT 1');
EXECUTE by_value('alerts', '');
\set VERBOSITY default

-- Relations that cannot shed
EXECUTE by_value('totals', 'n');
SELECT stream.set_qos('missing', delivery => '[[0, 0], [1, 1]]');
SELECT count(qos) FROM stream.definitions;

-- What is accepted outlasts a replacement, unless that could not keep to it.
EXECUTE by_value('alerts', 'CASE WHEN note LIKE ''a%'' THEN ABS("Größe") ELSE K END -- why');
EXECUTE by_value('totals', 'k');
SELECT stream.set_qos('missing', delay => '[[0.5, 1], [2, 0]]', weights => '{"delay": 3}');
SELECT stream.create_query('totals', 'SELECT k, count(v) AS n FROM s [Range 1 Hour] GROUP BY k', replace => true);
SELECT stream.create_query('totals', 'SELECT max(k) AS k, count(v) AS n FROM s [Range 1 Hour]', replace => true);
SELECT stream.sync();
SELECT query, qos FROM stream.definitions ORDER BY 1;

-- Only the owner sets or removes them.
CREATE ROLE regress_qos_user;
GRANT SELECT ON missing TO regress_qos_user;
SET ROLE regress_qos_user;
SELECT stream.set_qos('missing');
RESET ROLE;
SELECT stream.set_qos('missing');
SELECT count(qos) FROM stream.definitions;

SET client_min_messages = warning;
DROP TABLE s, t CASCADE;
DROP ROLE regress_qos_user;
DROP FUNCTION own;
DROP EXTENSION stream_ext;
