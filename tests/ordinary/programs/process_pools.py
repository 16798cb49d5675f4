"""Factorises numbers in child processes, by each of the ways of starting them."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

INPUTS = [("spawn", [12, 35]), ("fork", [8, -1]), ("forkserver", [97])]


@dataclass
class Factors:
    of: int
    primes: list


def factorise(number):
    if number < 1:
        raise ValueError(f"{number} is not positive")
    primes, rest = [], number
    for prime in range(2, number + 1):
        while rest % prime == 0:
            primes.append(prime)
            rest //= prime
    print("factorised", number, flush=True)
    return Factors(number, primes)


def run(request):
    method, numbers = request
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        futures = [pool.submit(factorise, number) for number in numbers]
    return [
        repr(future.exception()) if future.exception() else future.result() for future in futures
    ]
