import io
import os
import stat
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.formats.apps.archive import MAX_UNPACKED_BYTES, pack, unpack
from roost.formats.apps.files import AppSource
from roost.model.errors import InvalidInput, TooLarge

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def source_of(root, files):
    for file, content in files.items():
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_bytes(content)
    return AppSource("app", root, tuple(files), (), None)


def zip_of(*entries, method=zipfile.ZIP_DEFLATED, content=b"content"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for entry in entries:
            archive.writestr(entry, content)
    return buffer.getvalue()


def unpacked(data, folder):
    (folder / "app.zip").write_bytes(data)
    unpack(folder / "app.zip", folder / "out")
    files = (path for path in (folder / "out").rglob("*") if path.is_file())
    return {str(path.relative_to(folder / "out")): path.read_bytes() for path in files}


def test_only_content_and_the_executable_bit_matter(tmp_path):
    first = source_of(tmp_path / "1", {"a.py": b"a", "bin/run": b"b"})
    second = source_of(tmp_path / "2", {"bin/run": b"b", "a.py": b"a"})
    os.utime(second.root / "a.py", (0, 0))
    (second.root / "a.py").chmod(0o600)
    assert pack(first) == pack(second)
    (second.root / "bin/run").chmod(0o4700)
    assert pack(first) != pack(second)
    unpacked(pack(second), tmp_path)
    assert stat.S_IMODE((tmp_path / "out/bin/run").stat().st_mode) == 0o755
    assert stat.S_IMODE((tmp_path / "out/a.py").stat().st_mode) == 0o644


def test_a_link_is_packed_as_its_target(tmp_path):
    source = source_of(tmp_path / "app", {"a": b"a"})
    (source.root / "a").rename(tmp_path / "real")
    (source.root / "a").symlink_to(tmp_path / "real")
    assert unpacked(pack(source), tmp_path) == {"a": b"a"}


names = st.text(st.characters(codec="utf-8", exclude_characters="/\0"), max_size=8)
paths = st.builds(
    lambda ds, f: "".join(f"d{d}/" for d in ds) + f"f{f}", st.lists(names, max_size=3), names
)


@quick
@given(st.dictionaries(paths, st.binary(), max_size=4))
def test_round_trip(files):
    with tempfile.TemporaryDirectory() as folder:
        assert unpacked(pack(source_of(Path(folder, "app"), files)), Path(folder)) == files


@settings(quick, max_examples=80)
@given(st.data())
def test_a_damaged_archive_is_refused_or_stays_inside(data):
    damaged = bytearray(zip_of(zipfile.ZipInfo("a/b.py"), zipfile.ZipInfo("ž")))
    for _ in range(data.draw(st.integers(1, 3))):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    with tempfile.TemporaryDirectory() as folder:
        try:
            unpacked(damaged, Path(folder))
        except InvalidInput:
            assert not list(Path(folder).glob("out/*"))
        assert set(os.listdir(folder)) <= {"app.zip", "out"}


def link_entry():
    entry = zipfile.ZipInfo("link")
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


REFUSALS = [
    (zip_of("a/../../beside"), "not a plain path"),
    (zip_of(link_entry()), "is a link"),
    (zip_of("a", "a/b"), "two entries named 'a'"),
    (zip_of("x" * 256), "over the limit"),
    (zip_of("a/" * 64 + "b"), "over the limit"),
    (zip_of("a", method=zipfile.ZIP_BZIP2), "not deflated"),
    (zip_of("a", method=zipfile.ZIP_STORED).replace(b"content", b"CONTENT"), "damaged: Bad CRC"),
    (zip_of("a")[:-10], "cut short"),
    (b"", "not a zip file"),
]


@pytest.mark.parametrize(("data", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusals(tmp_path, data, message):
    with pytest.raises(InvalidInput, match=message):
        unpacked(data, tmp_path)
    assert [path.name for path in tmp_path.rglob("*") if path.name != "out"] == ["app.zip"]


def test_an_absolute_path_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="not a plain path"):
        unpacked(zip_of(str(tmp_path / "beside")), tmp_path)


def test_a_target_with_a_link_in_it_is_refused(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a").symlink_to(tmp_path)
    with pytest.raises(InvalidInput, match="not empty"):
        unpacked(zip_of("a/b"), tmp_path)
    assert not (tmp_path / "b").exists()


def test_one_byte_too_many_names_the_largest_files(tmp_path):
    source = source_of(tmp_path, {"a.py": b"a", "model.bin": b""})
    os.truncate(tmp_path / "model.bin", MAX_UNPACKED_BYTES)
    with pytest.raises(TooLarge, match=r"256.1 MB; the limit is 256 MB.* 'model.bin' \(256 MB\)"):
        pack(source)


def test_the_limits_hold_for_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr("roost.formats.apps.archive.MAX_FILES", 2)
    with pytest.raises(TooLarge, match="3 files; the limit is 2"):
        unpacked(zip_of("a", "b", "c"), tmp_path)
    monkeypatch.setattr("roost.formats.apps.archive.MAX_UNPACKED_BYTES", 999)
    with pytest.raises(TooLarge, match="'zeros'"):
        unpacked(zip_of("zeros", content=bytes(1000)), tmp_path)


def test_a_file_that_vanished(tmp_path):
    with pytest.raises(InvalidInput, match=r"cannot read .*gone\.py"):
        pack(AppSource("app", tmp_path, ("gone.py",), (), None))
