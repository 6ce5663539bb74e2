-- Linear Road's input. Time is in seconds. A second must not close while its reports still come.
CREATE TABLE input (
    type int NOT NULL,  -- 0: position report, 2: balance request, 3: daily expenditure request
    time int,
    vid int,            -- vehicle
    speed int,
    xway int,           -- expressway
    lane int,           -- 0 is the entrance and 4 the exit
    dir int,            -- 0 towards higher segments, 1 towards lower ones
    seg int,
    pos int,            -- feet; a segment is a mile
    qid int,            -- names a request
    s_init int, s_end int, dow int, tod int,  -- for travel time requests, which are not answered
    day int
) USING stream WITH (time_column = 'time', idle = '1 minute');

CREATE TABLE toll_history (vid int, day int, xway int, tolls int, PRIMARY KEY (vid, day, xway));

CREATE VIEW positions AS
SELECT time, vid, speed, xway, lane, dir, seg, pos FROM input WHERE type = 0;
