"""Where a server finds its store's key, and what it says when that is missing or wrong."""

from contextlib import suppress
from pathlib import Path

from roost.host.files import write_private
from roost.model.errors import InvalidInput
from roost.server.home import Home
from roost.server.parts import open_store
from roost.server.settings import Settings
from roost.store.blobs.files import sync_path
from roost.store.key import MAX_KEY_CHARS, StoreKey, new_key_text
from roost.store.sql import Store

KEY_FILE = "key"


async def unlock(store: Store, settings: Settings) -> None:
    """Give the store its key, which is made if neither has one yet. Raises InvalidInput."""
    key, file, made = find_key(settings), Path(settings.home, KEY_FILE), False
    if key is None and await store.key_id() is None:
        key, made = _make_key(file), True
    if key is not None and await store.unlock(key):
        return
    if made:
        # Another controller's was first.
        file.unlink()
    found = f"the one in {key.source} is another" if key and not made else "this server has none"
    raise InvalidInput(
        f"the store's secrets are encrypted with a key, and {found}. Put the file `{KEY_FILE}` "
        f"from the first controller's home or from a backup at {file}, or set ROOST_KEY to its "
        f"text. If it is lost for good, `roost secret forget-key {await store.key_id()}` deletes "
        "what it encrypted"
    )


def find_key(settings: Settings) -> StoreKey | None:
    if settings.key is not None:
        return StoreKey(settings.key, "ROOST_KEY")
    file = Path(settings.home, KEY_FILE)
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as opened:
            return StoreKey(opened.read(2 * MAX_KEY_CHARS).strip(), str(file))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InvalidInput(f"cannot read the key {file}: {error.strerror}") from None


async def forget_key(settings: Settings, key_id: str) -> None:
    """Delete all that a lost key sealed. Its id guards against doing so to the wrong store."""
    # Neither the home nor a database opens while a server is using it.
    Home(Path(settings.home))
    store = await open_store(settings)
    try:
        await _check_is_lost(store, settings, key_id)
        await store.forget_key()
    finally:
        await store.close()


async def _check_is_lost(store: Store, settings: Settings, key_id: str) -> None:
    if await store.key_id() != key_id:
        raise InvalidInput(
            f"this store has no key with the id {key_id!r:.40}; a server that lacks the key names "
            "the id as it starts. For PostgreSQL, give --store"
        )
    key = None
    with suppress(InvalidInput):
        key = find_key(settings)
    if key is not None and key.id == key_id:
        raise InvalidInput(f"that key is not lost: it is in {key.source}")


def _make_key(file: Path) -> StoreKey:
    """Make a key, and sync it before the store knows of it, so a loss of power cannot lose it."""
    text = new_key_text()
    write_private(file, f"{text}\n".encode(), sync=True)
    sync_path(file.parent)
    return StoreKey(text, str(file))
