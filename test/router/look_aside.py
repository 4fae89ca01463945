"""Caches rows while it changes them, until it is stopped. Prints each round's hits, and fails on a stale one."""
import random
import sys

from pymemcache.client.base import Client

cache = Client(("127.0.0.1", int(sys.argv[1])))
rows = {f"row:{number}": 0 for number in range(100)}
random.seed(1)

while True:
    keys = random.sample(list(rows), 20)
    found = cache.get_many(keys)
    for key, value in found.items():
        assert int(value) == rows[key], f"{key} is {value}, and should be {rows[key]}"
    cache.set_many({key: rows[key] for key in keys if key not in found})

    deleted, written = keys[:2]
    rows[deleted] += 1
    cache.delete(deleted, noreply=False)
    rows[written] += 1
    cache.set(written, rows[written])
    print(len(found))
