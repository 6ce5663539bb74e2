CREATE TABLE person (
  id bigint, name text, email text, credit_card text, city text, state text,
  date_time timestamp, extra text
) USING stream WITH (time_column = 'date_time');

CREATE TABLE auction (
  id bigint, item_name text, description text, initial_bid bigint, reserve bigint,
  date_time timestamp, expires timestamp, seller bigint, category bigint, extra text
) USING stream WITH (time_column = 'date_time');

CREATE TABLE bid (
  auction bigint, bidder bigint, price bigint, channel text, url text,
  date_time timestamp, extra text
) USING stream WITH (time_column = 'date_time');

-- For q12, which goes by the time of arrival.
CREATE TABLE arriving_bid (LIKE bid) USING stream;

-- What q10 writes.
CREATE TABLE bid_archive (
  auction bigint, bidder bigint, price bigint, date_time timestamp, extra text,
  day text, minute text
);

-- What q13 looks up.
CREATE TABLE side_input AS
  SELECT key::bigint, key::text AS value FROM generate_series(0, 9999) key;
