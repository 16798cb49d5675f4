"""A small file store on three disks, of which any one may be lost.

    roost run examples/filestore.py put FILE...       # or a folder
    roost run examples/filestore.py ls
    roost run examples/filestore.py get NAME [FILE]   # or a folder
    roost run examples/filestore.py append NAME       # the lines of standard input
    roost run examples/filestore.py rm NAME...
    roost run examples/filestore.py repair

The disks are files in `--store FOLDER` on the nodes with the label `storage`, or else on any nodes.
With fewer than three nodes, some have several.

Without one disk, the store can only be read, until that disk is back or `repair` has rebuilt it.
That is safe even if its node is merely away: should the old disk return, it is ignored. But the new
one may have to share a node with another, so wait for the node if you can.

    main → Directory → Cache → Parity → three Disks

Only the disks are anchored. Parity sends half as much again as it gets, so on a slow link Roost
moves it to a disk. The cache follows for small writes, and comes back for repeated reads.
"""

import fcntl
import json
import os
import struct
import sys
import uuid
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import roost

BLOCK_BYTES = 64 * 1024
CACHED_BLOCKS = 64
WRITERS = ("put", "append", "rm")
# Of this shard and of its whole block. Two shards go together if they agree on the latter.
CHECKSUMS = struct.Struct("<II")


class StoreError(Exception):
    pass


# Kept beside each disk: which store it is part of, and how often each of the three was rebuilt.
Label = dict[str, Any]
NO_LABEL: Label = {"version": 1, "store": "", "rebuilds": [0, 0, 0]}


def read_label(path: str) -> Label:
    file = Path(f"{path}.label").expanduser()
    label: Label = json.loads(file.read_bytes()) if file.exists() else NO_LABEL
    if label["version"] != 1:
        raise StoreError("a later version of this program wrote this store")
    return label


@roost.component
class Scout:
    def labels(self, paths: list[str]) -> dict[int, Label | None]:
        """Of the disks that this node has. None for one that cannot be opened."""
        found: dict[int, Label | None] = {}
        for n, path in enumerate(map(os.path.expanduser, paths)):
            if os.path.lexists(path):
                found[n] = None
                with suppress(OSError, ValueError), open(path, "r+b"):
                    found[n] = read_label(path)
        return found


@roost.component
class Disk:
    def __init__(self, path: str) -> None:
        self.path = path = os.path.expanduser(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        # One program at a time, since each has its own cache.
        fcntl.flock(self.fd, fcntl.LOCK_EX)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.fd, size, offset)

    def write(self, offset: int, data: bytes) -> None:
        if os.pwrite(self.fd, data, offset) < len(data):
            raise StoreError("a disk is full")

    def sync(self) -> None:
        os.fsync(self.fd)

    def label(self) -> Label:
        return read_label(self.path)

    def relabel(self, label: Label) -> None:
        with open(f"{self.path}.new", "w") as file:
            print(json.dumps(label), file=file, flush=True)
            os.fsync(file)
        os.replace(file.name, f"{self.path}.label")


class LostDisk:
    """Stands in for a disk in a store that is only read."""

    def read(self, offset: int, size: int) -> bytes:
        return b""


@roost.component
class Parity:
    """Keeps a block's two halves on two disks, and their XOR on the third."""

    def __init__(self, disks: list[Disk], block_bytes: int = BLOCK_BYTES) -> None:
        self.disks = disks
        self.half = block_bytes // 2
        self.slot = CHECKSUMS.size + self.half

    def write(self, number: int, block: bytes) -> None:
        left, right, whole = block[: self.half], block[self.half :], zlib.crc32(block)
        for disk, shard in zip(self.disks, (left, right, xor(left, right)), strict=True):
            disk.write(number * self.slot, CHECKSUMS.pack(zlib.crc32(shard), whole) + shard)

    def read(self, number: int) -> bytes | None:
        """None if it has never been written."""
        by_block: dict[int, dict[int, bytes]] = {}
        is_blank = True
        for index, disk in enumerate(self.disks):
            stored = disk.read(number * self.slot, self.slot).ljust(self.slot, b"\0")
            is_blank &= stored.count(0) == self.slot
            (own, whole), shard = CHECKSUMS.unpack_from(stored), stored[CHECKSUMS.size :]
            if zlib.crc32(shard) == own:
                shards = by_block.setdefault(whole, {})
                shards[index] = shard
                if len(shards) == 2:
                    return b"".join(shards.get(n) or xor(*shards.values()) for n in (0, 1))
        if is_blank:
            return None
        raise StoreError(f"block {number} is lost, as two of the three disks lack it")

    def sync(self) -> None:
        for disk in self.disks:
            disk.sync()


def xor(left: bytes, right: bytes) -> bytes:
    return (int.from_bytes(left) ^ int.from_bytes(right)).to_bytes(len(left))


@roost.component
class Cache:
    """Reads and writes parts of blocks. It writes through, and keeps the blocks used last."""

    def __init__(self, parity: Parity) -> None:
        self.parity = parity
        self.blocks: OrderedDict[int, bytes] = OrderedDict()

    def read(self, number: int, start: int = 0, size: int = BLOCK_BYTES) -> bytes:
        block = self.blocks.get(number) or self.parity.read(number) or bytes(BLOCK_BYTES)
        self._keep(number, block)
        return block[start : start + size]

    def write(self, number: int, start: int, data: bytes) -> None:
        """What the block had after `data` is dropped."""
        block = ((self.read(number, 0, start) if start else b"") + data).ljust(BLOCK_BYTES, b"\0")
        self.parity.write(number, block)
        self._keep(number, block)

    def sync(self) -> None:
        self.parity.sync()

    def _keep(self, number: int, block: bytes) -> None:
        self.blocks[number] = block
        self.blocks.move_to_end(number)
        if len(self.blocks) > CACHED_BLOCKS:
            self.blocks.popitem(last=False)


@roost.component
class Directory:
    """Names, sizes and lists of blocks. Block 0 says which blocks hold that catalogue."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        root = json.loads(cache.read(0).rstrip(b"\0") or '{"version": 1, "blocks": []}')
        if root["version"] != 1:
            raise StoreError("a later version of this program wrote this store")
        catalogue = b"".join(cache.read(number) for number in root["blocks"]).rstrip(b"\0")
        self.files: dict[str, tuple[int, list[int]]] = json.loads(catalogue or "{}")
        # What is dropped stays taken, since the stored catalogue still points to it.
        self.taken = {0, *root["blocks"], *(n for _, blocks in self.files.values() for n in blocks)}
        self.lowest_free = 1

    def sizes(self) -> dict[str, int]:
        return {name: size for name, (size, _) in sorted(self.files.items())}

    def blocks(self) -> list[int]:
        return sorted(self.taken)

    def create(self, name: str) -> None:
        self.files[name] = 0, []

    def append(self, name: str, data: bytes) -> None:
        self.files[name] = self._extend(*self.files.get(name, (0, [])), data)

    def read(self, name: str, index: int) -> bytes:
        """One block of a file. Empty past its end."""
        size, blocks = self._find(name)
        left = size - index * BLOCK_BYTES
        return self.cache.read(blocks[index], 0, left) if left > 0 else b""

    def remove(self, name: str) -> None:
        self._find(name)
        del self.files[name]

    def commit(self) -> None:
        """A program that ends before this leaves the store as it found it."""
        _, blocks = self._extend(0, [], json.dumps(self.files).encode())
        self.cache.sync()
        self.cache.write(0, 0, json.dumps({"version": 1, "blocks": blocks}).encode())
        self.cache.sync()

    def _find(self, name: str) -> tuple[int, list[int]]:
        if name not in self.files:
            raise StoreError(f"the store has no file {name!r}")
        return self.files[name]

    def _extend(self, size: int, blocks: list[int], data: bytes) -> tuple[int, list[int]]:
        while data:
            if (start := size % BLOCK_BYTES) == 0:
                number = next(n for n in count(self.lowest_free) if n not in self.taken)
                self.lowest_free = number + 1
                blocks.append(number)
            piece, data = data[: BLOCK_BYTES - start], data[BLOCK_BYTES - start :]
            self.cache.write(blocks[-1], start, piece)
            size += len(piece)
        return size, blocks


class DiskSet:
    """Finds each disk on the node that has it. Makes new ones only if no node has any."""

    def __init__(self, store: str, may_create: bool) -> None:
        self.paths = [f"{store}/disk-{n + 1}" for n in range(3)]
        self.nodes = roost.nodes(label="storage") or roost.nodes()
        if not self.nodes:
            raise StoreError("the server has no node")
        self.places: dict[int, Any] = {}
        self.disks: list[Any] = [LostDisk()] * 3
        if found := self._survey():
            self._open([each for each in found if each[2] is not None])
        elif may_create:
            self.label = NO_LABEL | {"store": uuid.uuid4().hex}
            for n in range(3):
                self._attach(n, self._home(n)).relabel(self.label)
        else:
            raise StoreError(f"no node that is up has a store in {store}")
        self.lost = [n for n in range(3) if n not in self.places]
        self.trouble = " and ".join(self.paths[n] for n in self.lost) + " cannot be found or used"
        if len(self.lost) > 1:
            raise StoreError(f"{self.trouble}, and the store needs two of its three disks")

    def repair(self) -> None:
        """Writes every block anew, which also mends a damaged disk."""
        blocks = Directory(Cache(Parity(self.disks))).blocks()
        for n in self.lost:
            # The others learn of it first, so neither the old disk nor a half-built one counts.
            self.label["rebuilds"][n] += 1
            for other in self.places:
                self.disks[other].relabel(self.label)
            taken = list(self.places.values())
            self._attach(n, min([self._home(n), *self.nodes], key=taken.count))
        parity = Parity(self.disks)
        for number in blocks:
            parity.write(number, parity.read(number) or bytes(BLOCK_BYTES))
        parity.sync()
        for n, disk in enumerate(self.disks):
            disk.relabel(self.label)
            print(f"{self.paths[n]} is whole, on {self.places[n].name}")

    def _survey(self) -> list[tuple[int, Any, Any]]:
        """Each disk's number, node and label."""
        found = []
        for node in roost.nodes():
            scout = Scout.options(anchor=node)()
            found += [(n, node, label) for n, label in scout.labels(self.paths).items()]
            roost.free(scout)
        return found

    def _open(self, found: list[tuple[int, Any, Label]]) -> None:
        stores = {label["store"] for *_, label in found} - {""}
        if len(stores) > 1:
            raise StoreError(f"the nodes have disks of two stores, such as {self.paths[0]}")
        rebuilds = [max((each["rebuilds"][n] for *_, each in found), default=0) for n in range(3)]
        self.label = NO_LABEL | {"store": "".join(stores), "rebuilds": rebuilds}
        # Nodes that share a filesystem all have the disk, so its home goes first.
        for n, node, label in sorted(found, key=lambda f: (f[0], f[1] != self._home(f[0]))):
            is_wanted = n not in self.places and label["rebuilds"][n] == rebuilds[n]
            if is_wanted and self._attach(n, node).label() != label:
                raise StoreError("another program has just changed the disks: try again")

    def _home(self, n: int) -> Any:
        return self.nodes[n % len(self.nodes)]

    def _attach(self, n: int, node: Any) -> Any:
        self.places[n], self.disks[n] = node, Disk.options(anchor=node)(self.paths[n])
        return self.disks[n]


def open_disks(store: str, writes: bool = True, may_create: bool = True) -> list[Disk]:
    found = DiskSet(store, may_create)
    if found.lost:
        advice = f"{found.trouble}: bring its node back, or run `repair`"
        if writes:
            raise StoreError(f"nothing was written, as {advice}")
        print(f"filestore: reading from two disks, as {advice}", file=sys.stderr)
    return found.disks


def files_in(path: Path) -> Iterator[tuple[str, Path]]:
    if path.is_dir():
        path = path.resolve()
        files = sorted(file for file in path.rglob("*") if file.is_file())
        yield from ((str(file.relative_to(path.parent)), file) for file in files)
    else:
        yield path.name, path


def put(directory: Directory, name: str, file: BinaryIO) -> None:
    directory.create(name)
    while data := file.read(BLOCK_BYTES):
        directory.append(name, data)


def get(directory: Directory, name: str, path: str | None = None) -> None:
    data = directory.read(name, 0)
    if path and os.path.isdir(path):
        path = os.path.join(path, os.path.basename(name))
    with open(path, "wb") if path else nullcontext(sys.stdout.buffer) as file:
        for index in count(1):
            if not data:
                return
            file.write(data)
            data = directory.read(name, index)


def run(directory: Directory, command: str, names: tuple[str, ...]) -> None:
    match command, names:
        case "ls", ():
            for name, size in directory.sizes().items():
                print(f"{size:>12,}  {name}")
        case "get", (_,) | (_, _):
            get(directory, *names)
        case "put", (_, *_):
            for name, path in (found for each in names for found in files_in(Path(each))):
                with path.open("rb") as file:
                    put(directory, name, file)
        case "append", (name,):
            for line in sys.stdin.buffer:
                directory.append(name, line)
        case "rm", (_, *_):
            for name in names:
                directory.remove(name)
        case _:
            raise StoreError(
                "say put FILE..., ls, get NAME [FILE], append NAME, rm NAME... or repair"
            )
    if command in WRITERS:
        directory.commit()


def main(command: str = "ls", *names: str, store: str = "~/roost-filestore") -> None:
    """COMMAND is put, ls, get, append, rm or repair. STORE is a folder on each storage node.

    repair rebuilds a lost disk. If its node was merely away, the old disk is ignored on its return.
    """
    store = store if store.startswith("~") else os.path.abspath(store)
    try:
        if command == "repair" and not names:
            DiskSet(store, may_create=False).repair()
        else:
            disks = open_disks(store, command in WRITERS, may_create=command in ("put", "append"))
            run(Directory(Cache(Parity(disks))), command, names)
    except BrokenPipeError:
        raise
    except (StoreError, OSError) as error:
        raise SystemExit(f"filestore: {error}") from None
