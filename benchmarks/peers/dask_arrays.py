"""Dask's turns on large arrays, with `scatter` and futures."""

from functools import partial

import numpy as np
from array_turns import Readers, lookups, pipeline
from array_work import double, lookup, make, read_and_hold, total
from distributed import Client, Future, secede
from turns import serve_turns


def look_up(client: Client, table: Future, indexes: list[int]) -> list[float]:
    return client.gather(client.map(lookup, indexes, table=table))


def by_futures(client: Client, fills: list[int], length: int) -> list[float]:
    # Quicker than a `submit` for each call.
    made = client.map(make, fills, length=length)
    return client.gather(client.map(total, client.map(double, made)))


def secede_and_hold(reader: int, array: np.ndarray, gate: str) -> float:
    # Otherwise Dask runs only one task a core at once.
    secede()
    return read_and_hold(array, gate, reader)


def read(client: Client, array: Future, gate: str, readers: range) -> list[float]:
    return client.gather(client.map(secede_and_hold, readers, array=array, gate=gate))


if __name__ == "__main__":
    with Client(dashboard_address=None, host="127.0.0.1") as client:
        readers = Readers(client.scatter, partial(read, client))
        # Quicker than leaving the other workers to fetch the table.
        broadcast = partial(client.scatter, broadcast=True)
        serve_turns(
            lookups=partial(lookups, broadcast, partial(look_up, client)),
            pipeline=partial(pipeline, partial(by_futures, client)),
            gather=readers.gather,
            release=readers.release,
        )
