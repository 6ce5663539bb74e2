-- Every query of two papers on STREAM's CQL, one in Polish and one in German, as they spell it.
CREATE EXTENSION stream_ext;
CREATE SCHEMA papers;
SET search_path = papers;
SET timezone = 'UTC';
SET datestyle = 'ISO';

-- The Polish paper's streams have no time column.
SELECT stream.mock_clock('2020-01-01 08:00:00');
CREATE TABLE wchodzacyDoBudynkuStream (pracownik_id int, wejście text) USING stream;
CREATE TABLE Wyplaty (pracownik_id int, kwota int) USING stream;
CREATE TABLE pracownicy (pracownik_id int PRIMARY KEY, imie text, nazwisko text);
INSERT INTO pracownicy VALUES (1, 'Łucja', 'Żak'), (2, 'Paweł', 'Bąk'), (3, 'Zofia', 'Król');

SELECT stream.create_query('weszli', $$
SELECT P.pracownik_id, P.imie, P.nazwisko
FROM wchodzacyDoBudynkuStream [Range 30 Seconds] as W, pracownicy as P
WHERE W.pracownik_id = P.pracownik_id
$$);
SELECT stream.create_query('tylne', $$
SELECT IStream(*)
FROM wchodzacyDoBudynkuStream [Range Unbounded]
WHERE wejście = 'tylne'
$$);
SELECT stream.create_query('pół_godziny_temu', $$
SELECT DStream(*)
FROM wchodzacyDoBudynkuStream [Range 30 Minutes]
$$);
SELECT stream.create_query('tylne_teraz', $$
SELECT RStream(*)
FROM wchodzacyDoBudynkuStream [Now]
WHERE wejście = 'tylne'
$$);
-- The text gives this window without a query around it.
SELECT stream.create_query('ostatnie_wyplaty', $$
SELECT * FROM Wyplaty [Partition By pracownik_id Rows 5]
$$);

INSERT INTO wchodzacyDoBudynkuStream VALUES (1, 'tylne'), (2, 'główne');
SELECT stream.mock_clock('2020-01-01 08:00:20');
INSERT INTO wchodzacyDoBudynkuStream VALUES (3, 'tylne'), (9, 'główne');
SELECT stream.sync();
SELECT * FROM weszli ORDER BY 1;

-- 1 and 2 have left the window, and 9 is now on the staff: 3 and 9.
SELECT stream.mock_clock('2020-01-01 08:00:40');
INSERT INTO pracownicy VALUES (9, 'Michał', 'Gość');
SELECT stream.sync();
SELECT * FROM weszli ORDER BY 1;

-- The paper says that these two are the same: 1 and 3.
SELECT * FROM tylne ORDER BY 1;
SELECT * FROM tylne_teraz ORDER BY 1;

-- 1 and 2 came in over half an hour ago.
SELECT stream.mock_clock('2020-01-01 08:30:10');
SELECT stream.sync();
SELECT * FROM pół_godziny_temu ORDER BY 1;

INSERT INTO Wyplaty SELECT 1, 100 * i FROM generate_series(1, 7) i;
INSERT INTO Wyplaty VALUES (2, 50);
SELECT stream.sync();
SELECT * FROM ostatnie_wyplaty ORDER BY 1, 2;

-- Its Linear Road. The paper does not say where oplataBazowa comes from: here it is a column.
CREATE TABLE predkoscSamochodowStream (
    samochodId int, odcinekId int, predkosc int, oplataBazowa int DEFAULT 2) USING stream;

SELECT stream.create_query('zatloczoneOdcinki', $$
SELECT odcinekId
FROM predkoscSamochodowStream [Range 5 Minutes]
GROUP BY odcinekId
HAVING AVG(predkosc) < 60
$$);
SELECT stream.create_query('liczbaSamochodow', $$
SELECT odcinekId, COUNT(samochodId) as liczba
FROM predkoscSamochodowStream [Range 30 Seconds]
GROUP BY odcinekId
$$);
-- Mended: the parenthesis that closes RStream.
SELECT stream.create_query('oplatyZaAutostrade', $$
SELECT RStream(S.samochodId,
               oplataBazowa * (LS.liczba - 150) as oplata)
FROM predkoscSamochodowStream [Now] as S,
     zatloczoneOdcinki as ZO, liczbaSamochodow as LS
WHERE S.odcinekId = ZO.odcinekId
     and ZO.odcinekId = LS.odcinekId
$$);

INSERT INTO predkoscSamochodowStream SELECT i, 1, 40 FROM generate_series(1, 160) i;
INSERT INTO predkoscSamochodowStream VALUES (201, 1, 30), (202, 2, 120);
SELECT stream.sync();
SELECT * FROM zatloczoneOdcinki;
SELECT * FROM liczbaSamochodow ORDER BY 1;
-- A car counts itself: cars 1 to 160 pay 20, car 201 pays 22, and car 202 is not charged.
SELECT oplata, count(*), min(samochodId), max(samochodId)
FROM oplatyZaAutostrade GROUP BY 1 ORDER BY 1;

-- A minute on, segment 1 is still congested, though no car is on it.
SELECT stream.mock_clock('2020-01-01 08:31:10');
SELECT stream.sync();
SELECT * FROM zatloczoneOdcinki;
SELECT * FROM liczbaSamochodow;

-- The German paper. Mended: the quotes around its dates.
CREATE TABLE Fotos (foto bytea, name text, größe int, timestamp timestamp)
USING stream WITH (time_column = 'timestamp');
CREATE TABLE Filme (film bytea, name text, größe int, timestamp timestamp)
USING stream WITH (time_column = 'timestamp');

SELECT stream.create_query('foo', $$
Select *
From Fotos Fo [Range 1 Day Preceding]
Where Fo.name like 'foo'
$$);
SELECT stream.create_query('kleine', $$
Select *
From Fotos F
  [Partition BY F.name
  Rows 10 Preceding
  Where timestamp <'01.01.2000 00:00:00']
Where F.größe < 40000
$$);
-- In these two, and in the last of this file, * gives several columns the same name.
SELECT stream.create_query('paare', $$
Select *
From Fotos Fo, Filme Fi [Range 1 Day]
Where Fo.name = Fi.name
$$);
SELECT stream.create_query('stichprobe', $$
Select *
From Fotos Fo Sample(30), Filme Fi [Range 1 Day]
Where Fo.name = Fi.name
$$);
SELECT stream.create_query('alte_istream', $$
Select IStream (*)
From Fotos f [Range Unbounded] where F.timestamp <'01.01.2000 00:00:00'
$$);
SELECT stream.create_query('alte', $$
Select *
From Fotos F where F.timestamp <'01.01.2000 00:00:00'
$$);
SELECT stream.create_query('alte_rstream', $$
Select RStream (*)
From Fotos f [NOW] where F.timestamp <'01.01.2000 00:00:00'
$$);

INSERT INTO Fotos VALUES ('\x01', 'foo', 100, '1999-12-30 12:00');
INSERT INTO Fotos
SELECT '\x02', 'Bär', 5000 * i, timestamp '1999-12-31 00:00' + i * interval '1 minute'
FROM generate_series(1, 12) i;
INSERT INTO Fotos VALUES
    ('\x03', 'foo', 200, '1999-12-31 18:00'), ('\x04', 'foo', 300, '2000-01-01 06:00'),
    ('\x05', 'Bär', 400, '2000-01-01 07:00');
INSERT INTO Filme VALUES
    ('\x11', 'Bär', 7000, '1999-12-30 12:00'), ('\x12', 'foo', 8000, '2000-01-01 08:00');
SELECT stream.advance('Fotos', '2000-01-01 12:00'), stream.advance('Filme', '2000-01-01 12:00');
SELECT stream.sync();

-- 200 and 300.
SELECT * FROM foo ORDER BY größe;
-- 100 and 200; and of the last ten bears of 1999, 15000 to 35000.
SELECT name, größe FROM kleine ORDER BY größe;
-- Each of the three photos named foo, with the film of 8000 bytes. The other film is too old.
SELECT * FROM paare ORDER BY 3;
-- The paper says that these three are the same: 14 rows that sum to 390300.
SELECT count(*), sum(größe) FROM alte_istream;
SELECT count(*), sum(größe) FROM alte;
SELECT count(*), sum(größe) FROM alte_rstream;

-- The bounds are seven standard deviations from the 301 rows expected.
INSERT INTO Fotos SELECT '\x06', 'foo', i, '2000-01-01 13:00' FROM generate_series(1, 1000) i;
SELECT stream.advance('Fotos', '2000-01-01 14:00'), stream.advance('Filme', '2000-01-01 14:00');
SELECT stream.sync();
SELECT count(*) FROM paare;
SELECT count(*) BETWEEN 200 AND 402 AS about_a_third FROM stichprobe;
SELECT count(*) AS not_a_pair FROM (TABLE stichprobe EXCEPT ALL TABLE paare) extra;

-- The query of its example plan.
CREATE TABLE S1 (A int) USING stream;
CREATE TABLE S2 (A int) USING stream;
SELECT stream.create_query('beispielplan', $$
Select *
From S1 [Range 15 Minutes], S2 [Rows 1000]
Where S1.A = S2.A
And S1.A < 20
$$);

-- 1 to 5 have left S2's window: 6 and 19.
INSERT INTO S1 VALUES (5), (6), (19), (20);
INSERT INTO S2 SELECT generate_series(1, 1005);
SELECT stream.sync();
SELECT * FROM beispielplan ORDER BY 1;
SELECT stream.mock_clock('2020-01-01 08:47:00');
SELECT stream.sync();
SELECT * FROM beispielplan;

SELECT name, error FROM stream.queries WHERE state <> 'running';
SELECT stream.mock_clock(NULL);
SET client_min_messages = warning;
DROP SCHEMA papers CASCADE;
DROP EXTENSION stream_ext;
