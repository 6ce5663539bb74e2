"""A full Linear Road, as binary COPY rows.

A few expressways are simulated. The others are copies, which differ in the low byte of the
numbers of the expressway, its vehicles and its requests.
"""

import random
import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

ORIGINALS = 2
COPIES = 256
REPORTS_PER_SECOND = 1800
BALANCE_REQUESTS_PER_SECOND = 9
REPORT_SECONDS = 30
SEGMENTS = 100
SEGMENT_FEET = 5280
ROAD_FEET = SEGMENTS * SEGMENT_FEET
FEET_PER_REPORT_AT_1_MPH = 44
LONGEST_TRIP_FEET = 20 * SEGMENT_FEET
JAM_SEGMENTS = 10  # jams alternate with as many free segments
JAM_MPH, FREE_MPH = range(5, 31), range(40, 71)
ACCIDENT_EVERY_SECONDS, ACCIDENT_REPORTS = 300, 8
PARKED_VEHICLES = 6000  # so many trips end before a vehicle sets out again
ENTRANCE, EXIT = 0, 4
POSITION, BALANCE = 0, 2

FIELDS = 15
ROW = struct.Struct(">h" + "ii" * FIELDS)
VID, XWAY, QID = 2, 4, 9
HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"


@dataclass(slots=True)
class Vehicle:
    vid: int
    direction: int
    feet: int  # from where that direction begins
    end: int
    lane: int
    halts: int = 0  # reports for which it has yet to stand still


def speeds_at(feet: int) -> range:
    return JAM_MPH if feet // (JAM_SEGMENTS * SEGMENT_FEET) % 2 else FREE_MPH


class Expressway:
    """It is full from the start, and a trip begins whenever one ends."""

    def __init__(self, original: int) -> None:
        self.rng = random.Random(original)
        self.original = original
        on_road = REPORTS_PER_SECOND * REPORT_SECONDS
        self.parked = deque(self.number(n) for n in range(on_road + PARKED_VEHICLES))
        self.by_second = [
            [self.under_way() for _ in range(REPORTS_PER_SECOND)] for _ in range(REPORT_SECONDS)
        ]

    def number(self, n: int) -> int:
        return (n * ORIGINALS + self.original) * COPIES

    def set_out(self, feet: int, length: float, lane: int = ENTRANCE) -> Vehicle:
        end = feet + int(length * LONGEST_TRIP_FEET)
        return Vehicle(self.parked.popleft(), self.rng.getrandbits(1), feet, end, lane)

    def under_way(self) -> Vehicle:
        """One is likelier to be found where it is slow, and with little of its trip left."""
        while True:
            feet = self.rng.randrange(ROAD_FEET)
            if self.rng.random() * sum(speeds_at(feet)) / len(speeds_at(feet)) < JAM_MPH.start:
                return self.set_out(feet, self.rng.triangular(0, 1, 0), self.rng.randint(1, 3))

    def crash(self, vehicles: list[Vehicle]) -> None:
        """The two nearest each other in one direction stop at one place."""
        moving = sorted(
            (v for v in vehicles if v.lane not in (ENTRANCE, EXIT)),
            key=lambda v: (v.direction, v.feet),
        )
        i = min(range(1, len(moving)), key=lambda i: abs(moving[i].feet - moving[i - 1].feet))
        moving[i - 1].feet, moving[i - 1].lane = moving[i].feet, moving[i].lane
        moving[i - 1].halts = moving[i].halts = ACCIDENT_REPORTS

    def second(self, time: int) -> bytearray:
        draw = self.rng.random
        vehicles = self.by_second[time % REPORT_SECONDS]
        xway = self.original * COPIES
        fields = [FIELDS] + [4, -1] * FIELDS
        rows = []
        if time % ACCIDENT_EVERY_SECONDS == 0:
            self.crash(vehicles)
        for n in range(BALANCE_REQUESTS_PER_SECOND):
            qid = self.number(time * BALANCE_REQUESTS_PER_SECOND + n)
            fields[2:22:2] = BALANCE, time, self.rng.choice(vehicles).vid, 0, xway, 0, 0, 0, 0, qid
            rows.append(ROW.pack(*fields))
        for i, v in enumerate(vehicles):
            speeds = speeds_at(v.feet)
            speed = 0 if v.halts else speeds[int(draw() * len(speeds))]
            pos = ROAD_FEET - 1 - v.feet if v.direction else v.feet
            seg = pos // SEGMENT_FEET
            fields[2:22:2] = POSITION, time, v.vid, speed, xway, v.lane, v.direction, seg, pos, 0
            rows.append(ROW.pack(*fields))
            if v.halts:
                v.halts -= 1
            elif v.lane == EXIT:
                self.parked.append(v.vid)
                vehicles[i] = self.set_out(int(draw() * ROAD_FEET), draw())
            else:
                v.feet = min(v.feet + speed * FEET_PER_REPORT_AT_1_MPH, ROAD_FEET - 1)
                v.lane = EXIT if v.feet >= min(v.end, ROAD_FEET - 1) else 1 + int(draw() * 3)
        return bytearray().join(rows)


class Traffic:
    def __init__(self, seconds: int) -> None:
        self.seconds = [
            [expressway.second(time) for time in range(seconds)]
            for expressway in map(Expressway, range(ORIGINALS))
        ]

    def rows(self, expressway: int, time: int) -> bytearray:
        """These are good until the next call."""
        copy, original = divmod(expressway, ORIGINALS)
        rows = self.seconds[original][time]
        low_bytes = bytes([copy]) * (len(rows) // ROW.size)
        for field in (VID, XWAY, QID):
            rows[2 + 8 * field + 7 :: ROW.size] = low_bytes
        return rows

    def payload(self, expressways: range, times: range) -> Iterator[bytes | bytearray]:
        yield HEADER
        for time in times:
            for expressway in expressways:
                yield self.rows(expressway, time)
        yield TRAILER


def expressway_of(column: str) -> str:
    """SQL for the expressway, counted from 0, of a vehicle or a request."""
    return f"({column} & {COPIES - 1}) * {ORIGINALS} + mod({column} / {COPIES}, {ORIGINALS})"
