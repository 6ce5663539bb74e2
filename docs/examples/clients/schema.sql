CREATE TABLE readings (sensor text, value float8) USING stream;

SELECT stream.create_query('alerts', $$
  SELECT sensor, value FROM readings WHERE value > 90 $$, notify => 'alerts');
