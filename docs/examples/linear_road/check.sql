-- Run after expected.sql. Every output must have no missing and no unexpected rows.

CREATE FUNCTION pg_temp.compare(
    name text, OUT expected bigint, OUT missing bigint, OUT unexpected bigint)
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT (SELECT count(*) FROM %1$I),
                           (SELECT count(*) FROM (TABLE %1$I EXCEPT ALL TABLE %2$I) r),
                           (SELECT count(*) FROM (TABLE %2$I EXCEPT ALL TABLE %1$I) r)',
                   'expected_' || name, name)
    INTO expected, missing, unexpected;
END $$;

-- Closes the last second, which is otherwise open to further reports.
BEGIN;
SELECT stream.advance('input', (SELECT max(time) FROM input));
COMMIT;
SELECT stream.sync();

CREATE TEMP TABLE verdicts AS
SELECT * FROM unnest('{simple_tolls,tolls,alerts,balances,expenditures}'::text[]) output,
              pg_temp.compare(output);
TABLE verdicts;
