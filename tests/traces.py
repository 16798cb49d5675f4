"""Writes small traces in the layout of Azure Functions 2019."""

import io
import tarfile
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared/data")

DURATIONS = "HashOwner,HashApp,HashFunction,Average,Count,Minimum,Maximum," + ",".join(
    f"percentile_Average_{p}" for p in (0, 1, 25, 50, 75, 99, 100)
)
MEMORY = "HashOwner,HashApp,SampleCount,AverageAllocatedMb," + ",".join(
    f"AverageAllocatedMb_pct{p}" for p in (1, 5, 25, 50, 75, 95, 99, 100)
)


def official(table: str, day: int) -> str:
    stem = {
        "counts": "invocations_per_function_md",
        "durations": "function_durations_percentiles",
        "memory": "app_memory_percentiles",
    }[table]
    return f"{stem}.anon.d{day:02}.csv"


def counts_csv(rows, minutes=None) -> str:
    """From rows of app, function, trigger and counts."""
    minutes = minutes or range(1, len(rows[0][3]) + 1)
    lines = ["HashOwner,HashApp,HashFunction,Trigger," + ",".join(map(str, minutes))]
    lines += [f"o,{app},{name},{trigger},{','.join(map(str, n))}" for app, name, trigger, n in rows]
    return "\n".join(lines) + "\n"


def write(folder: Path, files: dict[str, str | bytes]) -> Path:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def tar_of(files: dict[str, str | bytes], compression: str = "") -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def busy_minutes(trace) -> dict[str, list[int]]:
    rows = np.unpackbits(trace.active, axis=1)
    return {f: np.flatnonzero(row).tolist() for f, row in zip(trace.functions, rows, strict=True)}


def summary(trace) -> dict:
    """All that a trace says about each function, whatever their order."""
    busy = busy_minutes(trace)
    return {
        name: (
            trace.apps[app],
            trace.triggers[row],
            int(trace.calls[row]),
            [trace.first_minute + minute for minute in busy[name]],
            None if trace.duration_s is None else trace.duration_s[row].tolist(),
            None if trace.memory_mb is None else trace.memory_mb[app].tolist(),
        )
        for row, (name, app) in enumerate(zip(trace.functions, trace.app_of, strict=True))
    }
