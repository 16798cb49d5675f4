"""The table of summaries: in PostgreSQL if database.toml names a server, or else in SQLite."""

import os
import sqlite3
import tomllib
from pathlib import Path
from typing import Any

import pg8000.native

from sales.reports import Summary

_CREATE = """
    CREATE TABLE IF NOT EXISTS sales (report TEXT PRIMARY KEY, items INTEGER, revenue_cents BIGINT)
"""
# Loading a report twice leaves one row, so a retry or a second run does no harm.
_SAVE = """
    INSERT INTO sales VALUES (:report, :items, :revenue_cents) ON CONFLICT (report)
    DO UPDATE SET items = excluded.items, revenue_cents = excluded.revenue_cents
"""

# Connecting takes longer than loading a report, so a worker keeps its connection between calls.
_connections: dict[Path, Any] = {}


def create_table(folder: Path) -> None:
    _run(folder, _CREATE)


def save(folder: Path, summary: Summary) -> None:
    _run(folder, _SAVE, **summary._asdict())


def _run(folder: Path, statement: str, **values: object) -> None:
    # It is put back only if it worked, so the next call replaces one that has broken.
    connection = _connections.pop(folder, None) or _connect(folder)
    if isinstance(connection, sqlite3.Connection):
        connection.execute(statement, values)
    else:
        connection.run(statement, **values)
    _connections[folder] = connection


def _connect(folder: Path) -> Any:
    if (file := folder / "database.toml").exists():
        settings = tomllib.loads(file.read_text())
        return pg8000.native.Connection(**settings, password=os.environ["DB_PASSWORD"])
    connection = sqlite3.connect(folder / "sales.db", timeout=60, isolation_level=None)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
    return connection
