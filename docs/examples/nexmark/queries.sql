-- Every bid.
SELECT stream.create_query('q0', $$
  SELECT auction, bidder, price, date_time, extra FROM bid $$);

-- Every bid, in euros.
SELECT stream.create_query('q1', $$
  SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM bid $$);

-- The bids on a few auctions.
SELECT stream.create_query('q2', $$
  SELECT auction, price FROM bid WHERE auction % 123 = 0 $$);

-- Who sells in one category in three states.
SELECT stream.create_query('q3', $$
  SELECT name, city, state, a.id
  FROM auction a JOIN person p ON p.id = a.seller
  WHERE category = 10 AND state IN ('OR', 'ID', 'CA') $$);

-- The average winning price in each category.
SELECT stream.create_query('q4', $$
  SELECT category, trunc(avg(price))::bigint AS price
  FROM (SELECT category, max(price) AS price
        FROM auction a JOIN bid b ON b.auction = a.id
        WHERE b.date_time BETWEEN a.date_time AND a.expires
        GROUP BY a.id, category) won
  GROUP BY category $$);

-- Every two seconds, the auctions with the most bids in the last ten.
SELECT stream.create_query('q5', $$
  SELECT RStream(auction, bids)
  FROM (SELECT auction, count(*) AS bids, rank() OVER (ORDER BY count(*) DESC) AS place
        FROM bid [Range 10 Seconds Slide 2 Seconds] GROUP BY auction) ranked
  WHERE place = 1 $$);

-- The average winning price of each seller's last ten auctions.
SELECT stream.create_query('q6', $$
  SELECT seller, trunc(avg(price))::bigint AS price
  FROM (SELECT seller, max(price) AS price,
               row_number() OVER (PARTITION BY seller ORDER BY expires DESC, a.id DESC) AS place
        FROM auction a JOIN bid b ON b.auction = a.id
        WHERE b.date_time BETWEEN a.date_time AND a.expires
        GROUP BY a.id, seller, expires) won
  WHERE place <= 10 GROUP BY seller $$);

-- The highest bids of every ten seconds.
SELECT stream.create_query('q7', $$
  SELECT RStream(auction, bidder, price, date_time, extra)
  FROM (SELECT *, rank() OVER (ORDER BY price DESC) AS place
        FROM bid [Range 10 Seconds Slide 10 Seconds]) ranked
  WHERE place = 1 $$);

-- Those who joined and opened an auction in the same ten seconds.
SELECT stream.create_query('q8', $$
  SELECT RStream(id, name, Instant() - interval '10 seconds' AS since)
  FROM person [Range 10 Seconds Slide 10 Seconds]
  WHERE id IN (SELECT seller FROM auction [Range 10 Seconds Slide 10 Seconds]) $$);

-- Each auction with its winning bid. Here and in q19, `extra` settles a tie.
SELECT stream.create_query('q9', $$
  SELECT DISTINCT ON (a.id)
         a.*, auction, bidder, price, b.date_time AS bid_time, b.extra AS bid_extra
  FROM auction a JOIN bid b ON b.auction = a.id
  WHERE b.date_time BETWEEN a.date_time AND a.expires
  ORDER BY a.id, price DESC, b.date_time, b.extra $$);

-- Every bid, written to a table.
SELECT stream.create_query('q10', $$
  SELECT auction, bidder, price, date_time, extra,
         to_char(date_time, 'YYYY-MM-DD') AS day, to_char(date_time, 'HH24:MI') AS minute
  FROM bid $$, into_table => 'bid_archive');

-- The number of bids in each of a bidder's sessions.
SELECT stream.create_query('q11', $$
  SELECT RStream(bidder, count(*) AS bids, min(date_time) AS since, Instant() AS until)
  FROM bid [Partition By bidder Session 10 Seconds] GROUP BY bidder $$);

-- The number of bids from each bidder in every ten seconds of the server's clock.
SELECT stream.create_query('q12', $$
  SELECT RStream(bidder, count(*) AS bids,
                 Instant() - interval '10 seconds' AS since, Instant() AS until)
  FROM arriving_bid [Range 10 Seconds Slide 10 Seconds] GROUP BY bidder $$);

-- Every bid, with a value from a table.
SELECT stream.create_query('q13', $$
  SELECT RStream(auction, bidder, price, date_time, value)
  FROM bid [Now] JOIN side_input ON key = auction % 10000 $$);

-- A filter and a projection with more to compute.
SELECT stream.create_query('q14', $$
  SELECT auction, bidder, 0.908 * price AS price,
         CASE WHEN extract(hour FROM date_time) BETWEEN 8 AND 18 THEN 'dayTime'
              WHEN extract(hour FROM date_time) NOT BETWEEN 7 AND 19 THEN 'nightTime'
              ELSE 'otherTime' END AS time_of_day,
         date_time, extra, length(extra) - length(replace(extra, 'c', '')) AS letters
  FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000 $$);

-- Bids, bidders and auctions for each day, in all and in three bands of price.
SELECT stream.create_query('q15', $$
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
  FROM bid GROUP BY day $$);

-- The same for each channel.
SELECT stream.create_query('q16', $$
  SELECT channel, to_char(date_time, 'YYYY-MM-DD') AS day,
         max(to_char(date_time, 'HH24:MI')) AS minute,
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
  FROM bid GROUP BY channel, day $$);

-- Bids and prices for each auction and day.
SELECT stream.create_query('q17', $$
  SELECT auction, to_char(date_time, 'YYYY-MM-DD') AS day,
         count(*) AS bids,
         count(*) FILTER (WHERE price < 10000) AS low_bids,
         count(*) FILTER (WHERE price BETWEEN 10000 AND 999999) AS middle_bids,
         count(*) FILTER (WHERE price >= 1000000) AS high_bids,
         min(price), max(price), trunc(avg(price))::bigint AS avg, sum(price)::bigint
  FROM bid GROUP BY auction, day $$);

-- Each bidder's last bid on each auction.
SELECT stream.create_query('q18', $$
  SELECT * FROM bid [Partition By bidder, auction Rows 1] $$);

-- The ten highest bids on each auction.
SELECT stream.create_query('q19', $$
  SELECT *
  FROM (SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, extra) AS place
        FROM bid) ranked
  WHERE place <= 10 $$);

-- The bids in one category, each with its auction.
SELECT stream.create_query('q20', $$
  SELECT b.*, item_name, description, initial_bid, reserve, a.date_time AS opened, expires,
         seller, category, a.extra AS auction_extra
  FROM bid b JOIN auction a ON a.id = b.auction WHERE category = 10 $$);

-- The channel's number, by its name or from the URL.
SELECT stream.create_query('q21', $$
  SELECT auction, bidder, price, channel,
         CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1'
                             WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
              ELSE substring(url FROM '(?:&|^)channel_id=([^&]*)') END AS channel_id
  FROM bid
  WHERE lower(channel) IN ('apple', 'google', 'facebook', 'baidu') OR url ~ '(&|^)channel_id=' $$);

-- The directories in the URL.
SELECT stream.create_query('q22', $$
  SELECT auction, bidder, price, channel, split_part(url, '/', 4) AS dir1,
         split_part(url, '/', 5) AS dir2, split_part(url, '/', 6) AS dir3
  FROM bid $$);
