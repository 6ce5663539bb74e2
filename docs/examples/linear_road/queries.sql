-- Tolls, accident alerts, balances and daily expenditures.
-- A window that slides by a minute holds whole minutes, and not the present one.

-- Each report from another segment than the one before it. from_seg is NULL as a trip starts.
SELECT stream.create_query('crossings', $$
  SELECT RStream(p.time, p.vid, p.xway, p.lane, p.dir, p.seg, earlier.seg AS from_seg)
  FROM positions [Now] p
  LEFT JOIN positions [Range 31 Seconds] earlier
    ON earlier.vid = p.vid AND earlier.time = p.time - 30
  WHERE earlier.seg IS DISTINCT FROM p.seg $$);

SELECT stream.create_query('volumes', $$
  SELECT xway, dir, seg, count(DISTINCT vid) AS vehicles
  FROM positions [Range 1 Minute Slide 1 Minute] GROUP BY xway, dir, seg $$);

SELECT stream.create_query('speeds', $$
  SELECT xway, dir, seg, avg(speed) AS speed
  FROM positions [Range 5 Minutes Slide 1 Minute] GROUP BY xway, dir, seg $$);

-- Accidents

-- Two minutes hold four reports of a vehicle. These stood still as the last minute ended.
SELECT stream.create_query('stopped', $$
  SELECT vid, xway, lane, dir, seg, pos FROM positions [Range 2 Minutes Slide 1 Minute]
  GROUP BY vid, xway, lane, dir, seg, pos HAVING count(*) = 4 $$);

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

SELECT stream.create_query('quotes', $$
  SELECT RStream(c.time, c.vid, c.lane, s.speed,
    CASE WHEN c.lane <> 4 AND v.vehicles > 50 AND s.speed < 40 AND NOT EXISTS (
           SELECT FROM approaches a WHERE a.xway = c.xway AND a.dir = c.dir AND a.seg = c.seg)
         THEN 2 * (v.vehicles - 50) * (v.vehicles - 50) ELSE 0 END AS toll)
  FROM crossings [Now] c
  LEFT JOIN volumes v USING (xway, dir, seg)
  LEFT JOIN speeds s USING (xway, dir, seg) $$);

SELECT stream.create_query('tolls', $$
  SELECT time, vid, round(speed) AS speed, toll FROM quotes WHERE lane <> 4 $$);

-- A vehicle's quote leaves this window when its next one arrives.
SELECT stream.create_query('ended_quotes', $$
  SELECT DStream(time AS quoted_at, vid, toll) FROM quotes [Partition By vid Rows 1] $$);

-- The last quote of a trip ends only with the first of the next, and is not charged.
SELECT stream.create_query('charges', $$
  SELECT RStream(time, vid, toll) FROM ended_quotes [Now] JOIN crossings [Now] USING (vid)
  WHERE from_seg IS NOT NULL AND toll > 0 $$);

SELECT stream.create_query('accounts', $$
  SELECT vid, sum(toll) AS balance FROM charges GROUP BY vid $$);

-- Requests

SELECT stream.create_query('balances', $$
  SELECT RStream(time, qid, coalesce(balance, 0) AS balance)
  FROM input [Now] LEFT JOIN accounts USING (vid) WHERE type = 2 $$);

SELECT stream.create_query('expenditures', $$
  SELECT RStream(time, qid, coalesce(tolls, 0) AS tolls)
  FROM input [Now] LEFT JOIN toll_history USING (vid, day, xway) WHERE type = 3 $$);
