-- What each output must hold, in plain SQL over the whole of the retained input.

CREATE TEMP TABLE reports AS
SELECT time, time / 60 + 1 AS minute, vid, speed, xway, lane, dir, seg, pos,
       -- Reports 30 seconds apart are of one trip.
       time - 30 * row_number() OVER (PARTITION BY vid ORDER BY time) AS trip,
       time - 30 * row_number() OVER (PARTITION BY vid, xway, lane, dir, pos ORDER BY time) AS halt
FROM input WHERE type = 0;
CREATE INDEX ON reports (xway, dir, seg, time);
ANALYZE reports;

CREATE TEMP VIEW expected_simple_tolls AS
WITH traffic AS MATERIALIZED (
    SELECT * FROM (SELECT DISTINCT xway, dir, seg, time FROM reports) here, LATERAL (
        SELECT avg(r.speed) AS mean, count(*) FILTER (WHERE r.time > here.time - 30) AS vehicles
        FROM reports r
        WHERE (r.xway, r.dir, r.seg) = (here.xway, here.dir, here.seg)
          AND r.time BETWEEN here.time - 299 AND here.time) recent)
SELECT time, vid, 2 * (vehicles - 150) AS toll
FROM reports JOIN traffic USING (xway, dir, seg, time) WHERE mean < 60;

-- A vehicle is stopped from its fourth report at one place until it is due at another.
CREATE TEMP TABLE crashes AS
WITH stops AS (
    SELECT vid, xway, lane, dir, seg, pos, min(time) + 90 AS since, max(time) + 30 AS until
    FROM reports GROUP BY vid, xway, lane, dir, seg, pos, halt HAVING count(*) >= 4)
SELECT xway, dir, seg,
       greatest(a.since, b.since) / 60 + 1 AS first_minute,
       least(a.until, b.until) / 60 + 1 AS last_minute
FROM stops a JOIN stops b USING (xway, lane, dir, seg, pos)
WHERE a.vid < b.vid AND a.since < b.until AND b.since < a.until;

CREATE TEMP TABLE entries AS
SELECT *, lead(time) OVER (PARTITION BY vid, trip ORDER BY time) AS left_at
FROM (SELECT *, lag(seg) OVER (PARTITION BY vid, trip ORDER BY time) AS last_seg FROM reports) r
WHERE last_seg IS DISTINCT FROM seg;

CREATE TEMP TABLE expected_alerts AS
SELECT DISTINCT e.time, e.vid, c.seg AS accident_seg
FROM entries e JOIN crashes c USING (xway, dir)
WHERE e.lane <> 4 AND e.minute > c.first_minute AND e.minute <= c.last_minute
  AND CASE dir WHEN 0 THEN c.seg - e.seg ELSE e.seg - c.seg END BETWEEN 0 AND 4;

CREATE TEMP TABLE quoted AS
WITH traffic AS MATERIALIZED (
    SELECT xway, dir, seg, minute + later AS minute, avg(speed) AS mean,
           count(DISTINCT vid) FILTER (WHERE later = 1) AS n
    FROM reports, generate_series(1, 5) later GROUP BY 1, 2, 3, 4)
SELECT time, vid, left_at, mean,
       CASE WHEN n > 50 AND mean < 40 AND (time, vid) NOT IN (SELECT time, vid FROM expected_alerts)
            THEN 2 * (n - 50) * (n - 50) ELSE 0 END AS toll
FROM entries LEFT JOIN traffic USING (xway, dir, seg, minute) WHERE lane <> 4;

CREATE TEMP TABLE expected_tolls AS SELECT time, vid, round(mean) AS speed, toll FROM quoted;

CREATE TEMP TABLE expected_balances AS
SELECT r.time, r.qid, coalesce(sum(q.toll), 0) AS balance
FROM input r LEFT JOIN quoted q ON q.vid = r.vid AND q.left_at <= r.time
WHERE r.type = 2 GROUP BY r.time, r.qid;

CREATE TEMP TABLE expected_expenditures AS
SELECT time, qid, (SELECT coalesce(sum(tolls), 0) FROM toll_history h
                   WHERE (h.vid, h.day, h.xway) = (r.vid, r.day, r.xway)) AS tolls
FROM input r WHERE type = 3;
