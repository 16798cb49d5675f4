"""Looks words up on a pool of threads that is made at the top of the file, and kept."""

import threading
from concurrent.futures import ThreadPoolExecutor

INPUTS = [["one", "two"], ["two", "four"], ["three", "one"]]
MAY_NOT_BE = ["moved"]
NUMBERS = {"one": 1, "two": 2, "three": 3}

pool = ThreadPoolExecutor(2)
printing = threading.Lock()


def look_up(word):
    with printing:
        print("looking")
    return NUMBERS[word]


def run(words):
    return list(pool.map(look_up, words))
