-- Arming and firing faults. test/test_faults.py has those that end a process.
CREATE EXTENSION stream_ext;
CREATE TABLE s (v int) USING stream;

-- It fires once, after the passes that it was told to let through.
SELECT stream.inject_fault('Log_Written', 'ERROR', after => 1);
SELECT name, actions FROM stream.fault_points() WHERE armed;
INSERT INTO s VALUES (1);
INSERT INTO s VALUES (2);
INSERT INTO s VALUES (3);
SELECT count(*) FROM stream.fault_points() WHERE armed;

-- NULL disarms.
SELECT stream.inject_fault('log_ticketed'), stream.inject_fault(NULL);
INSERT INTO s VALUES (4);
TABLE s;

SELECT stream.inject_fault('nowhere');
SELECT stream.inject_fault('log_written', 'sulk');
SELECT stream.inject_fault('log_committed', 'error');
SELECT stream.inject_fault('log_written', after => -1);
SELECT stream.inject_fault('log_written', NULL);

CREATE ROLE regress_tester;
GRANT EXECUTE ON FUNCTION stream.inject_fault TO regress_tester;
SET ROLE regress_tester;
SELECT stream.inject_fault('log_written');
RESET ROLE;

DROP TABLE s;
DROP EXTENSION stream_ext;
DROP ROLE regress_tester;
