"""usage: client.py send SENSOR VALUE | client.py follow LAST_SEQ"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import psycopg


def send(sensor: str, value: float) -> None:
    with psycopg.connect() as connection:
        connection.execute("INSERT INTO readings VALUES (%s, %s)", [sensor, value])


def follow(last_seq: int) -> Iterator[dict[str, Any]]:
    """Yield each alert after `last_seq` once, in order and whole."""
    with psycopg.connect(autocommit=True) as listener, psycopg.connect(autocommit=True) as reader:

        def catch_up() -> Iterator[dict[str, Any]]:
            nonlocal last_seq
            sql = "SELECT seq, message FROM stream.read('alerts', after => %s)"
            while page := reader.execute(sql, [last_seq]).fetchall():
                yield from (message for _, message in page)
                last_seq = page[-1][0]

        listener.execute("LISTEN alerts")  # first, so that nothing falls between the two
        yield from catch_up()
        for notification in listener.notifies():
            message = json.loads(notification.payload)
            if message["seq"] == last_seq + 1 and "row" in message:
                yield message
                last_seq += 1
            elif message["seq"] > last_seq:
                yield from catch_up()


match sys.argv[1:]:
    case ["send", sensor, value]:
        send(sensor, float(value))
    case ["follow", seq]:
        for alert in follow(int(seq)):
            print(alert["seq"], json.dumps(alert["row"]), flush=True)
    case _:
        sys.exit(__doc__)
