"""Keeps stock in an SQLite database that is opened at the top of the file."""

import sqlite3

INPUTS = [[("bolt", 5), ("nut", 2)], [("washer", 1), ("nut", -3)], [("bolt", -1)]]
MAY_NOT_BE = ["forked", "moved"]

database = sqlite3.connect("stock.db")
database.execute("CREATE TABLE IF NOT EXISTS stock (part TEXT PRIMARY KEY, n CHECK (n >= 0))")


def run(changes):
    with database:
        for part, change in changes:
            database.execute("INSERT OR IGNORE INTO stock VALUES (?, 0)", (part,))
            database.execute("UPDATE stock SET n = n + ? WHERE part = ?", (change, part))
    return database.execute("SELECT * FROM stock ORDER BY part").fetchall()
