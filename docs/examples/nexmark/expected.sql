-- The input in ordinary tables, and a view for each query with what it must give in the end.
CREATE SCHEMA plain;
CREATE UNLOGGED TABLE plain.person (LIKE person);
CREATE UNLOGGED TABLE plain.auction (LIKE auction);
CREATE UNLOGGED TABLE plain.arrived_bid (LIKE bid, arrival bigint GENERATED ALWAYS AS IDENTITY);
SET search_path = plain, public;

CREATE VIEW bid AS SELECT auction, bidder, price, channel, url, date_time, extra FROM arrived_bid;

CREATE VIEW valid_bid AS
  SELECT b.*, seller, category, expires
  FROM bid b JOIN auction a ON a.id = b.auction
  WHERE b.date_time >= a.date_time AND b.date_time <= a.expires;

CREATE VIEW sale AS
  SELECT auction, seller, category, expires, max(price) AS price FROM valid_bid GROUP BY 1, 2, 3, 4;

CREATE FUNCTION period(seconds int, at timestamp) RETURNS timestamp
  RETURN date_bin(make_interval(secs => seconds), at, '1970-01-01');

CREATE VIEW q0 AS SELECT auction, bidder, price, date_time, extra FROM bid;

CREATE VIEW q1 AS SELECT auction, bidder, price * 0.908 AS price, date_time, extra FROM bid;

CREATE VIEW q2 AS SELECT auction, price FROM bid WHERE mod(auction, 123) = 0;

CREATE VIEW q3 AS
  SELECT name, city, state, a.id FROM person p, auction a
  WHERE seller = p.id AND category = 10 AND state IN ('CA', 'ID', 'OR');

CREATE VIEW q4 AS SELECT category, sum(price)::bigint / count(*) AS price FROM sale GROUP BY 1;

CREATE VIEW q5 AS
  WITH panes AS (SELECT period(2, date_time) AS since, auction, count(*) FROM bid GROUP BY 1, 2),
       windows AS (SELECT since - back * interval '2 seconds' AS since, auction,
                          sum(count)::bigint AS bids
                   FROM panes, generate_series(0, 4) back GROUP BY 1, 2)
  SELECT auction, bids FROM windows
  WHERE (since, bids) IN (SELECT since, max(bids) FROM windows GROUP BY since);

CREATE VIEW q6 AS
  SELECT seller, (SELECT sum(price)::bigint / count(*) FROM unnest(prices[:10]) price) AS price
  FROM (SELECT seller, array_agg(price ORDER BY expires DESC, auction DESC) AS prices
        FROM sale GROUP BY seller) sellers;

CREATE VIEW q7 AS
  SELECT * FROM q0
  WHERE (period(10, date_time), price) IN (SELECT period(10, date_time), max(price)
                                           FROM bid GROUP BY 1);

CREATE VIEW q8 AS
  SELECT id, name, period(10, date_time) AS since FROM person
  WHERE (id, period(10, date_time)) IN (SELECT seller, period(10, date_time) FROM auction);

CREATE VIEW q9 AS
  SELECT a.*, auction, bidder, price, b.date_time AS bid_time, b.extra AS bid_extra
  FROM auction a
  JOIN (SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, date_time, extra)
        FROM valid_bid) b ON b.auction = a.id AND row_number = 1;

CREATE VIEW q10 AS
  SELECT *, to_char(date_time, 'YYYY-MM-DD') AS day, to_char(date_time, 'HH24:MI') AS minute
  FROM q0;

CREATE VIEW q11 AS
  SELECT bidder, count(*) AS bids, min(date_time) AS since,
         max(date_time) + interval '10 seconds' AS until
  FROM (SELECT *, count(*) FILTER (WHERE gap >= '10 seconds')
                    OVER (PARTITION BY bidder ORDER BY date_time) AS session
        FROM (SELECT bidder, date_time,
                     date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) AS gap
              FROM bid) gaps) sessions
  GROUP BY bidder, session;

-- The windows depend on when the bids arrive, so this is their sum.
CREATE VIEW q12 AS SELECT bidder, count(*) AS bids FROM bid GROUP BY bidder;

CREATE VIEW q13 AS
  SELECT auction, bidder, price, date_time, value FROM bid, side_input WHERE auction % 10000 = key;

CREATE VIEW q14 AS
  SELECT auction, bidder, price,
         CASE WHEN date_time::time >= '08:00' AND date_time::time < '19:00' THEN 'dayTime'
              WHEN date_time::time >= '20:00' OR date_time::time < '07:00' THEN 'nightTime'
              ELSE 'otherTime' END AS time_of_day,
         date_time, extra, cardinality(string_to_array(extra, 'c')) - 1 AS letters
  FROM q1 WHERE price > 1000000 AND price < 50000000;

CREATE VIEW q15 AS
  SELECT to_char(date_time, 'YYYY-MM-DD') AS day,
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
  FROM bid GROUP BY day;

CREATE VIEW q16 AS
  SELECT channel, to_char(date_time, 'YYYY-MM-DD') AS day,
         to_char(max(date_time), 'HH24:MI') AS minute,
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
  FROM bid GROUP BY channel, day;

CREATE VIEW q17 AS
  SELECT auction, to_char(date_time, 'YYYY-MM-DD') AS day,
         count(*) AS bids,
         count(*) FILTER (WHERE price < 10000) AS low_bids,
         count(*) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_bids,
         count(*) FILTER (WHERE price >= 1000000) AS high_bids,
         min(price), max(price), sum(price)::bigint / count(*) AS avg, sum(price)::bigint
  FROM bid GROUP BY auction, day;

CREATE VIEW q18 AS
  SELECT auction, bidder, price, channel, url, date_time, extra FROM arrived_bid
  WHERE arrival IN (SELECT max(arrival) FROM arrived_bid GROUP BY bidder, auction);

CREATE VIEW q19 AS
  SELECT *
  FROM (SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, extra) AS place
        FROM bid) ranked
  WHERE place <= 10;

CREATE VIEW q20 AS
  SELECT b.*, item_name, description, initial_bid, reserve, a.date_time AS opened, expires,
         seller, category, a.extra AS auction_extra
  FROM auction a, bid b WHERE category = 10 AND a.id = b.auction;

CREATE VIEW q21 AS
  SELECT * FROM (
    SELECT auction, bidder, price, channel,
           coalesce((array_position('{Apple,Google,Facebook,Baidu}', channel) - 1)::text,
                    nullif(split_part(url, '&channel_id=', 2), '')) AS channel_id
    FROM bid) numbered
  WHERE channel_id IS NOT NULL;

CREATE VIEW q22 AS
  SELECT auction, bidder, price, channel, parts[4] AS dir1, parts[5] AS dir2, parts[6] AS dir3
  FROM bid, string_to_array(url, '/') parts;

RESET search_path;
