-- Tolls, accident alerts, balances and daily expenditures.
-- A window that slides by a minute holds whole minutes, and not the present one.

-- Each report from another segment than the one before it, or from the very same place.
-- DStream delays the reports by 30 seconds, so the join has only one second's rows to index.
SELECT stream.create_query('moves', $$
  SELECT RStream(p.time, p.vid, p.xway, p.lane, p.dir, p.seg, p.pos,
                 earlier.seg IS NOT NULL AS continues, earlier.seg IS DISTINCT FROM p.seg AS crosses)
  FROM positions [Now] p
  LEFT JOIN (SELECT DStream(time, vid, lane, seg, pos) FROM positions [Range 30 Seconds]) [Now] earlier
    USING (vid)
  WHERE earlier.seg IS DISTINCT FROM p.seg OR (earlier.pos = p.pos AND earlier.lane = p.lane) $$);

CREATE VIEW crossings AS SELECT * FROM moves WHERE crosses;
CREATE VIEW standstills AS SELECT * FROM moves WHERE NOT crosses;

-- Accidents

-- Four reports from one place are three standstills. These stood still as the last minute ended.
SELECT stream.create_query('stopped', $$
  SELECT vid, xway, lane, dir, seg, pos FROM standstills [Range 90 Seconds Slide 1 Minute]
  GROUP BY vid, xway, lane, dir, seg, pos HAVING count(*) = 3 $$);

SELECT stream.create_query('accidents', $$
  SELECT DISTINCT xway, dir, seg FROM stopped
  GROUP BY xway, lane, dir, seg, pos HAVING count(*) >= 2 $$);

-- The segments 0 to 4 upstream of each accident.
SELECT stream.create_query('approaches', $$
  SELECT xway, dir, seg - distance * (1 - 2 * dir) AS seg, seg AS accident_seg
  FROM accidents, generate_series(0, 4) distance $$);

SELECT stream.create_query('alerts', $$
  SELECT RStream(time, vid, accident_seg)
  FROM crossings [Now] JOIN approaches USING (xway, dir, seg) WHERE lane <> 4 $$);

-- Tolls

-- Totals for each second leave little to do when a minute ends.
SELECT stream.create_query('traffic', $$
  SELECT RStream(time, xway, dir, seg, count(*)::int AS reports, sum(speed)::int AS speeds)
  FROM positions [Now] GROUP BY time, xway, dir, seg $$);

-- Each vehicle reports once in a minute's first half. In the second, only those that cross are new.
SELECT stream.create_query('volumes', $$
  SELECT xway, dir, seg, sum(vehicles) AS vehicles
  FROM (SELECT xway, dir, seg, reports AS vehicles
        FROM traffic [Range 1 Minute Slide 1 Minute Where time % 60 < 30]
        UNION ALL
        SELECT xway, dir, seg, 1
        FROM crossings [Range 1 Minute Slide 1 Minute Where time % 60 >= 30]) halves
  GROUP BY xway, dir, seg $$);

SELECT stream.create_query('speeds', $$
  SELECT xway, dir, seg, sum(speeds)::numeric / sum(reports) AS speed
  FROM traffic [Range 5 Minutes Slide 1 Minute] GROUP BY xway, dir, seg $$);

SELECT stream.create_query('prices', $$
  SELECT xway, dir, seg, round(speed)::int AS speed,
    CASE WHEN vehicles > 50 AND speed < 40 AND NOT EXISTS (
           SELECT FROM approaches a WHERE a.xway = s.xway AND a.dir = s.dir AND a.seg = s.seg)
         THEN 2 * (vehicles - 50) * (vehicles - 50) ELSE 0 END::int AS toll
  FROM speeds s LEFT JOIN volumes USING (xway, dir, seg) $$);

SELECT stream.create_query('quotes', $$
  SELECT RStream(time, vid, lane, continues, speed,
                 CASE WHEN lane <> 4 THEN coalesce(toll, 0) ELSE 0 END AS toll)
  FROM crossings [Now] LEFT JOIN prices USING (xway, dir, seg) $$);

SELECT stream.create_query('tolls', $$
  SELECT time, vid, speed, toll FROM quotes WHERE lane <> 4 $$);

-- A vehicle's quote leaves this window when its next one arrives.
SELECT stream.create_query('ended_quotes', $$
  SELECT DStream(time AS quoted_at, vid, toll) FROM quotes [Partition By vid Rows 1]
  WHERE toll > 0 $$);

-- The last quote of a trip ends only with the first of the next, and is not charged.
SELECT stream.create_query('charges', $$
  SELECT RStream(e.vid, e.toll)
  FROM ended_quotes [Now] e LEFT JOIN quotes [Now Where NOT continues] first USING (vid)
  WHERE first.vid IS NULL $$);

-- Requests

SELECT stream.create_query('balances', $$
  SELECT RStream(time, qid, coalesce(balance, 0) AS balance)
  FROM input [Now]
  LEFT JOIN (SELECT vid, sum(toll) AS balance FROM charges GROUP BY vid) accounts USING (vid)
  WHERE type = 2 $$);

SELECT stream.create_query('expenditures', $$
  SELECT RStream(time, qid, coalesce(tolls, 0) AS tolls)
  FROM input [Now] LEFT JOIN toll_history USING (vid, day, xway) WHERE type = 3 $$);
