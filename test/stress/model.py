"""What the writers were told, and what the queries must therefore hold."""

from collections import Counter, defaultdict, deque
from typing import NamedTuple

KEYS = 20
WINDOW_ROWS = 200


class Batch(NamedTuple):
    """One transaction's rows, which are numbered from 1."""

    writer: int
    number: int
    size: int

    def key(self, n):
        return (self.number + n) % KEYS

    def copy_data(self):
        start = f"{self.writer}\t{self.number}"
        return "".join(f"{start}\t{n}\t{self.key(n)}\n" for n in range(1, self.size + 1))


class Model:
    """Takes each writer's committed batches in order. Its size does not grow with their number."""

    def __init__(self):
        self.rows = self.batches = 0
        self._by_writer = defaultdict(lambda: (0, 0))
        self._by_key = Counter()
        self._windows = defaultdict(lambda: deque(maxlen=WINDOW_ROWS))

    def add(self, batch):
        count, total = self._by_writer[batch.writer]
        self._by_writer[batch.writer] = count + batch.size, total + batch.size * batch.number
        rows = [(batch.number, n, batch.key(n)) for n in range(1, batch.size + 1)]
        self._by_key.update(key for _, _, key in rows)
        self._windows[batch.writer].extend(rows)
        self.rows += batch.size
        self.batches += 1

    def totals(self):
        return Counter((writer, *figures) for writer, figures in self._by_writer.items())

    def latest(self):
        return Counter((writer, *row) for writer, rows in self._windows.items() for row in rows)

    def pairs(self):
        newest = Counter(rows[-1][2] for rows in self._windows.values())
        held = Counter(key for rows in self._windows.values() for _, _, key in rows)
        return Counter((key, count * held[key]) for key, count in newest.items())

    def by_label(self, labels):
        counts = Counter()
        for key, label in labels:
            counts[label] += self._by_key[key]
        return Counter((+counts).items())
