"""Print seeded Linear Road input, or the toll history, as CSV.

The road is short and has a jam in each direction, so that a few thousand reports raise tolls.
"""

import argparse
import csv
import random
import sys
from collections.abc import Iterator
from typing import NamedTuple

SEGMENTS = 12
SEGMENT_FEET = 5280
JAMMED = (4, 5, 6)
REPORT_SECONDS = 30
FEET_PER_REPORT_AT_1_MPH = 44
ENTRANCE, EXIT = 0, 4
HISTORY_DAYS = 5
POSITION, BALANCE, EXPENDITURE = 0, 2, 3


class Row(NamedTuple):
    type: int
    time: int
    vid: int
    speed: int = -1
    xway: int = -1
    lane: int = -1
    dir: int = -1
    seg: int = -1
    pos: int = -1
    qid: int = -1
    s_init: int = -1
    s_end: int = -1
    dow: int = -1
    tod: int = -1
    day: int = -1


def report(time: int, vid: int, speed: int, xway: int, lane: int, direction: int, feet: int) -> Row:
    """`feet` counts from where that direction begins."""
    pos = SEGMENTS * SEGMENT_FEET - 1 - feet if direction else feet
    return Row(POSITION, time, vid, speed, xway, lane, direction, pos // SEGMENT_FEET, pos)


def trip(rng: random.Random, vid: int, xway: int, time: int) -> Iterator[Row]:
    direction = int(rng.random() < 0.3)
    feet = rng.randrange(SEGMENT_FEET, 7 * SEGMENT_FEET)
    end = feet + rng.randrange(SEGMENT_FEET, 4 * SEGMENT_FEET)
    lane = ENTRANCE
    while True:
        speed = rng.randint(15, 55) if feet // SEGMENT_FEET in JAMMED else rng.randint(45, 100)
        yield report(time, vid, speed, xway, lane, direction, feet)
        if lane == EXIT:
            return
        time += REPORT_SECONDS
        feet += speed * FEET_PER_REPORT_AT_1_MPH
        lane = EXIT if feet >= end else rng.randint(1, 3)


def halt(rng: random.Random, vids: range, xway: int, direction: int, time: int) -> Iterator[Row]:
    """These vehicles stand at one place for some minutes, and then leave the road."""
    feet = rng.randrange(5 * SEGMENT_FEET, 9 * SEGMENT_FEET)
    for vid in vids:
        start = time + rng.randrange(REPORT_SECONDS)
        end = start + rng.randint(7, 9) * REPORT_SECONDS
        for second in range(start, end, REPORT_SECONDS):
            yield report(second, vid, 0, xway, 2, direction, feet)
        yield report(end, vid, 10, xway, EXIT, direction, feet + 10 * FEET_PER_REPORT_AT_1_MPH)


def positions(rng: random.Random, expressways: int, vehicles: int, seconds: int) -> Iterator[Row]:
    for vid in range(expressways * vehicles):
        time = rng.randrange(seconds)
        while time < seconds:
            reports = list(trip(rng, vid, vid % expressways, time))
            yield from reports
            time = reports[-1].time + rng.randrange(2 * REPORT_SECONDS, 2 * seconds)
    vid = expressways * vehicles
    for xway in range(expressways):
        # An accident in each direction, and one breakdown, which is none.
        for direction, count in ((0, 2), (1, 2), (0, 1)):
            yield from halt(
                rng, range(vid, vid + count), xway, direction, rng.randrange(seconds // 2)
            )
            vid += count


def traffic(seed: int, expressways: int, vehicles: int, minutes: int) -> list[Row]:
    rng = random.Random(seed)
    rows = [r for r in positions(rng, expressways, vehicles, minutes * 60) if r.time < minutes * 60]
    for qid, asker in enumerate(rng.sample(rows, len(rows) // 25)):
        request = Row(BALANCE, asker.time, asker.vid, qid=qid)
        if rng.random() < 0.3:
            day = rng.randint(1, HISTORY_DAYS)
            request = request._replace(type=EXPENDITURE, xway=asker.xway, day=day)
        rows.append(request)
    return sorted(rows, key=lambda row: row.time)


def history(seed: int, expressways: int, vehicles: int) -> Iterator[tuple[int, int, int, int]]:
    rng = random.Random(seed)
    for vid in range(expressways * vehicles):
        for day in range(1, HISTORY_DAYS + 1):
            if rng.random() < 0.7:
                yield vid, day, vid % expressways, rng.randrange(100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["input", "history"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--expressways", type=int, default=1)
    parser.add_argument("--vehicles", type=int, default=900, help="on each expressway")
    parser.add_argument("--minutes", type=int, default=12)
    options = parser.parse_args()
    if min(options.expressways, options.vehicles, options.minutes) < 1:
        parser.error("--expressways, --vehicles and --minutes must be at least 1")
    size = (options.seed, options.expressways, options.vehicles)
    rows = history(*size) if options.what == "history" else traffic(*size, options.minutes)
    csv.writer(sys.stdout, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
