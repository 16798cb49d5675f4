"""Back-pressure from a small disk."""

import pytest

from roost.controller.records.store_quota import StoreQuota
from roost.model.errors import Busy
from roost.model.limits import MB
from roost.store.blobs.files import Blobs


def test_a_disk_that_has_been_freed_since_the_last_sweep_refuses_nothing(tmp_path, monkeypatch):
    blobs = Blobs(tmp_path / "blobs")
    quota = StoreQuota(10_000 * MB, 1000, blobs, {})
    quota.note_disk(used_bytes=80 * MB, free_bytes=20 * MB)
    monkeypatch.setattr(blobs, "free_bytes", lambda: 20 * MB)
    with pytest.raises(Busy, match="disk is nearly full"):
        quota.check_disk()

    monkeypatch.setattr(blobs, "free_bytes", lambda: 200 * MB)
    quota.check_disk()
    assert not quota.is_behind
