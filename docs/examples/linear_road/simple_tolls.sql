-- The simplified Linear Road of the CQL literature, in three queries.

SELECT stream.create_query('congested', $$
  SELECT xway, dir, seg FROM positions [Range 5 Minutes]
  GROUP BY xway, dir, seg HAVING avg(speed) < 60 $$);

-- A vehicle that has not reported for 30 seconds has left.
SELECT stream.create_query('occupancy', $$
  SELECT xway, dir, seg, count(vid) AS vehicles FROM positions [Range 30 Seconds]
  GROUP BY xway, dir, seg $$);

-- The base toll is 2. As published, the formula is negative below 150 vehicles.
SELECT stream.create_query('simple_tolls', $$
  SELECT RStream(time, vid, 2 * (vehicles - 150) AS toll)
  FROM positions [Now]
  JOIN congested USING (xway, dir, seg) JOIN occupancy USING (xway, dir, seg) $$);
