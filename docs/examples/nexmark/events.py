"""Write Nexmark events, in time order, to person.csv, auction.csv and bid.csv."""

import argparse
import functools
import random
import string
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path

# Of every 50 events, the first is a person, the next three are auctions and the rest are bids.
ROUND = 50
AUCTIONS_IN_ROUND = 3
STREAMS = ("person", "auction", "bid")

START = datetime(2024, 1, 1, 7, 59, 50)
FIRST_ID = 1000
# Events name one of the latest people or auctions, or now and then one that is about to appear.
ACTIVE_PEOPLE = 1000
OPEN_AUCTIONS = 100
LEAD = 10
# One person or auction in this many is hot, until the next is.
HOT_EVERY = 100

STATES = ["AZ", "CA", "ID", "OR", "WA", "WY"]
CITIES = ["Tucson", "Sacramento", "San Diego", "Pocatello", "Eugene", "Spokane", "Laramie"]
GIVEN_NAMES = ["Ada", "Boris", "Chen", "Dara", "Emil", "Farah", "Grace", "Hugo", "Imani", "Jonas"]
SURNAMES = ["Alvarez", "Brandt", "Costa", "Dubois", "Eriksen", "Fischer", "Gupta", "Haddad"]
HOT_CHANNELS = ["Apple", "Google", "Facebook", "Baidu"]
OTHER_CHANNELS = 10_000

Row = tuple[object, ...]


@functools.lru_cache(maxsize=1024)
def timestamp(milliseconds: int) -> str:
    return (START + timedelta(milliseconds=milliseconds)).isoformat(" ", "milliseconds")


class Generator:
    def __init__(self, seed: int, rate: int) -> None:
        self.random = random.Random(seed).random
        self.rate = rate
        self.letters = "".join(self.pick(string.ascii_lowercase) for _ in range(1 << 20))
        self.hot_channels = [f"{name},{self.url()}" for name in HOT_CHANNELS]
        self.other_channels = [
            f"channel-{number},{self.url()}"
            + (f"&channel_id={self.below(1 << 31)}" if self.random() < 0.9 else "")
            for number in range(OTHER_CHANNELS)
        ]

    def events(self, count: int) -> Iterator[tuple[str, Row]]:
        for number in range(count):
            person, place = divmod(number, ROUND)
            auction = person * AUCTIONS_IN_ROUND + min(place, AUCTIONS_IN_ROUND) - 1
            now = number * 1000 // self.rate
            if place == 0:
                yield "person", self.person(person, now)
            elif place <= AUCTIONS_IN_ROUND:
                yield "auction", self.auction(auction, person, now)
            else:
                yield "bid", self.bid(auction, person, now)

    def person(self, person: int, now: int) -> Row:
        details = (
            f"{self.pick(GIVEN_NAMES)} {self.pick(SURNAMES)}",
            f"{self.word(7)}@{self.word(5)}.com",
            " ".join(f"{self.below(10_000):04}" for _ in range(4)),
            self.pick(CITIES),
            self.pick(STATES),
        )
        extra = self.padding(200 - 8 - sum(map(len, details)))
        return FIRST_ID + person, *details, timestamp(now), extra

    def auction(self, auction: int, last_person: int, now: int) -> Row:
        name, description, opening = self.word(20), self.word(100), self.price()
        # On average it lasts until OPEN_AUCTIONS more have begun.
        mean_length = OPEN_AUCTIONS * ROUND * 1000 // (AUCTIONS_IN_ROUND * self.rate)
        return (
            FIRST_ID + auction,
            name,
            description,
            opening,
            opening + self.price(),
            timestamp(now),
            timestamp(now + 1 + self.below(2 * mean_length)),
            self.skewed_id(last_person, ACTIVE_PEOPLE, hot_share=0.75),
            10 + self.below(5),
            self.padding(500 - 48 - len(name) - len(description)),
        )

    def bid(self, last_auction: int, last_person: int, now: int) -> Row:
        return (
            self.skewed_id(last_auction, OPEN_AUCTIONS, hot_share=0.5),
            self.skewed_id(last_person, ACTIVE_PEOPLE, hot_share=0.75, hot_offset=1),
            self.price(),
            self.pick(self.hot_channels if self.random() < 0.5 else self.other_channels),
            timestamp(now),
            self.padding(100 - 32),
        )

    def skewed_id(self, last: int, active: int, hot_share: float, hot_offset: int = 0) -> int:
        if self.random() < hot_share:
            return FIRST_ID + last - last % HOT_EVERY + hot_offset
        first = max(0, last + 1 - active)
        return FIRST_ID + first + self.below(last + 1 + LEAD - first)

    def price(self) -> int:
        """In cents, from a dollar to a million, with each power of ten as likely as another."""
        return round(10 ** (2 + 6 * self.random()))

    def url(self) -> str:
        directories = "/".join(self.word(5) for _ in range(3))
        return f"https://www.example.com/{directories}/item.htm?query=1"

    def word(self, limit: int) -> str:
        return self.text(3 + self.below(limit - 3))

    def padding(self, mean: int) -> str:
        return self.text(round(mean * (0.8 + 0.4 * self.random())))

    def text(self, length: int) -> str:
        start = self.below(len(self.letters) - length)
        return self.letters[start : start + length]

    def pick(self, choices: str | list[str]) -> str:
        return choices[self.below(len(choices))]

    def below(self, limit: int) -> int:
        return int(self.random() * limit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--events", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument(
        "--rate", type=int, default=100_000, help="events in a second; default: %(default)s"
    )
    parser.add_argument("--seed", type=int, default=1, help="default: %(default)s")
    arguments = parser.parse_args()
    if arguments.rate < 1:
        parser.error("--rate must be at least 1")

    directory = arguments.directory
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        files = {s: stack.enter_context((directory / f"{s}.csv").open("w")) for s in STREAMS}
        for stream, row in Generator(arguments.seed, arguments.rate).events(arguments.events):
            files[stream].write(",".join(map(str, row)) + "\n")


if __name__ == "__main__":
    main()
