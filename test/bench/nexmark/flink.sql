-- The queries of docs/examples/nexmark in Flink SQL, each after its name. They have the shapes that
-- Flink's own edition of Nexmark gives them.

-- q0
SELECT auction, bidder, price, date_time, extra FROM bid;

-- q1
SELECT auction, bidder, 0.908 * price, date_time, extra FROM bid;

-- q2
SELECT auction, price FROM bid WHERE auction % 123 = 0;

-- q3
SELECT name, city, state, a.id
FROM auction a JOIN person p ON p.id = a.seller
WHERE category = 10 AND state IN ('OR', 'ID', 'CA');

-- q4
SELECT category, avg(price)
FROM (SELECT category, max(price) AS price
      FROM auction a JOIN bid b ON b.auction = a.id
      WHERE b.date_time BETWEEN a.date_time AND a.expires
      GROUP BY a.id, category)
GROUP BY category;

-- q5
WITH counts AS (
  SELECT auction, count(*) AS bids, window_start, window_end
  FROM TABLE(HOP(TABLE bid, DESCRIPTOR(date_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
  GROUP BY auction, window_start, window_end)
SELECT auction, bids
FROM counts c
JOIN (SELECT max(bids) AS most, window_start, window_end
      FROM counts GROUP BY window_start, window_end) m
  ON m.window_start = c.window_start AND m.window_end = c.window_end AND bids >= most;

-- q7
SELECT auction, bidder, price, date_time, extra
FROM bid
JOIN (SELECT max(price) AS highest, window_time
      FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
      GROUP BY window_start, window_end, window_time)
  ON price = highest AND date_time BETWEEN window_time - INTERVAL '9.999' SECOND AND window_time;

-- q8
SELECT id, name, p.window_start
FROM (SELECT id, name, window_start, window_end
      FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
      GROUP BY id, name, window_start, window_end) p
JOIN (SELECT seller, window_start, window_end
      FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
      GROUP BY seller, window_start, window_end) a
  ON seller = id AND a.window_start = p.window_start AND a.window_end = p.window_end;

-- q9
SELECT id, item_name, description, initial_bid, reserve, opened, expires, seller, category, extra,
       auction, bidder, price, bid_time, bid_extra
FROM (SELECT id, item_name, description, initial_bid, reserve,
             CAST(a.date_time AS TIMESTAMP_LTZ(3)) AS opened, expires, seller, category, a.extra,
             auction, bidder, price, CAST(b.date_time AS TIMESTAMP_LTZ(3)) AS bid_time,
             b.extra AS bid_extra,
             row_number() OVER (PARTITION BY id ORDER BY price DESC, b.date_time_ms) AS place
      FROM auction a JOIN bid b ON b.auction = a.id
      WHERE b.date_time BETWEEN a.date_time AND a.expires)
WHERE place <= 1;

-- q10
SELECT auction, bidder, price, date_time, extra,
       date_format(date_time, 'yyyy-MM-dd'), date_format(date_time, 'HH:mm')
FROM bid;

-- q11
SELECT bidder, count(*), session_start(date_time, INTERVAL '10' SECOND),
       session_end(date_time, INTERVAL '10' SECOND)
FROM bid GROUP BY bidder, SESSION(date_time, INTERVAL '10' SECOND);

-- q12
WITH arriving_bid AS (SELECT bidder, proctime() AS arrival FROM bid)
SELECT bidder, count(*), window_start, window_end
FROM TABLE(TUMBLE(TABLE arriving_bid, DESCRIPTOR(arrival), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end;

-- q13
SELECT auction, bidder, price, date_time, side_value(auction % 10000) FROM bid;

-- q14
SELECT auction, bidder, 0.908 * price,
       CASE WHEN hour(date_time) BETWEEN 8 AND 18 THEN 'dayTime'
            WHEN hour(date_time) NOT BETWEEN 7 AND 19 THEN 'nightTime'
            ELSE 'otherTime' END,
       date_time, extra, count_letter(extra, 'c')
FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;

-- q15
SELECT date_format(date_time, 'yyyy-MM-dd'),
       count(*) AS bids,
       count(*) FILTER (WHERE price < 10000) AS low_bids,
       count(*) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_bids,
       count(*) FILTER (WHERE price >= 1000000) AS high_bids,
       count(DISTINCT bidder) AS bidders,
       count(DISTINCT bidder) FILTER (WHERE price < 10000) AS low_bidders,
       count(DISTINCT bidder) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_bidders,
       count(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS high_bidders,
       count(DISTINCT auction) AS auctions,
       count(DISTINCT auction) FILTER (WHERE price < 10000) AS low_auctions,
       count(DISTINCT auction) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_auctions,
       count(DISTINCT auction) FILTER (WHERE price >= 1000000) AS high_auctions
FROM bid GROUP BY date_format(date_time, 'yyyy-MM-dd');

-- q16
SELECT channel, date_format(date_time, 'yyyy-MM-dd'), max(date_format(date_time, 'HH:mm')),
       count(*) AS bids,
       count(*) FILTER (WHERE price < 10000) AS low_bids,
       count(*) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_bids,
       count(*) FILTER (WHERE price >= 1000000) AS high_bids,
       count(DISTINCT bidder) AS bidders,
       count(DISTINCT bidder) FILTER (WHERE price < 10000) AS low_bidders,
       count(DISTINCT bidder) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_bidders,
       count(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS high_bidders,
       count(DISTINCT auction) AS auctions,
       count(DISTINCT auction) FILTER (WHERE price < 10000) AS low_auctions,
       count(DISTINCT auction) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_auctions,
       count(DISTINCT auction) FILTER (WHERE price >= 1000000) AS high_auctions
FROM bid GROUP BY channel, date_format(date_time, 'yyyy-MM-dd');

-- q17
SELECT auction, date_format(date_time, 'yyyy-MM-dd'),
       count(*) AS bids,
       count(*) FILTER (WHERE price < 10000) AS low_bids,
       count(*) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_bids,
       count(*) FILTER (WHERE price >= 1000000) AS high_bids,
       min(price), max(price), avg(price), sum(price)
FROM bid GROUP BY auction, date_format(date_time, 'yyyy-MM-dd');

-- q18
SELECT auction, bidder, price, channel, url, date_time, extra
FROM (SELECT *, row_number() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC) AS place
      FROM bid)
WHERE place <= 1;

-- q19
SELECT auction, bidder, price, channel, url, date_time, extra, place
FROM (SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid)
WHERE place <= 10;

-- q20
SELECT auction, bidder, price, channel, url, CAST(b.date_time AS TIMESTAMP_LTZ(3)), b.extra,
       item_name, description, initial_bid, reserve, CAST(a.date_time AS TIMESTAMP_LTZ(3)),
       expires, seller, category, a.extra
FROM bid b JOIN auction a ON a.id = b.auction WHERE category = 10;

-- q21
SELECT auction, bidder, price, channel,
       CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1'
                           WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
            ELSE regexp_extract(url, '(?:&|^)channel_id=([^&]*)', 1) END
FROM bid
WHERE lower(channel) IN ('apple', 'google', 'facebook', 'baidu') OR regexp(url, '(&|^)channel_id=');

-- q22
SELECT auction, bidder, price, channel, split_index(url, '/', 3), split_index(url, '/', 4),
       split_index(url, '/', 5)
FROM bid;
