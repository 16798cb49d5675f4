"""Functions whose usage is known, for the rig's worker to run."""

import importlib
import mmap
import os
import subprocess
import sys
import threading
import time

MB = 1 << 20

say = listen = None  # the rig connects these to the test
kept = {}


def nothing():
    pass


def pause():
    say("paused")
    listen()


def steps(*calls):
    return [globals()[name](*args) for name, *args in calls]


def load(*modules):
    for module in modules:
        importlib.import_module(module)


def block(module):
    sys.modules[module] = None


def in_threads(count, name, *args):
    threads = [threading.Thread(target=globals()[name], args=args) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def in_fork(name, *args):
    if not (pid := os.fork()):
        globals()[name](*args)
        os._exit(0)
    os.waitpid(pid, 0)


def in_live_fork(name, *args):
    """Run a workload in a child that stays, idle, after the call."""
    done, tell = os.pipe()
    if not (pid := os.fork()):
        globals()[name](*args)
        os.write(tell, b"x")
        threading.Event().wait()
    os.read(done, 1)
    kept["child"] = pid


def in_forks_on_one_cpu(count, name, *args):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for _ in range(count):
        if not os.fork():
            globals()[name](*args)
            os._exit(0)
    for _ in range(count):
        os.wait()


def in_forks_until_resumed(count, name, *args):
    """Run a workload in children, pause while all of them are alive, and then reap them."""
    pids = []
    for _ in range(count):
        in_live_fork(name, *args)
        pids.append(kept["child"])
    pause()
    for kept["child"] in pids:
        reap_live_fork()


def reap_live_fork():
    os.kill(kept["child"], 9)
    os.waitpid(kept["child"], 0)


def run_python(code):
    subprocess.run([sys.executable, "-S", "-c", code], check=True)


def start_python(code):
    """Start a program that stays, and wait for its first line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    kept["program"] = subprocess.Popen([sys.executable, "-S", "-c", code], **pipes)
    kept["program"].stdout.readline()


def spawn_programs(count):
    for _ in range(count):
        subprocess.run(["true"], check=True)


def burn(cpu_s):
    until_s = time.thread_time() + cpu_s
    while time.thread_time() < until_s:
        pass


def burn_until(path):
    while not os.path.exists(path):
        pass


def sleep(seconds):
    time.sleep(seconds)


def contend(threads, cpu_s):
    """Keep threads runnable on one CPU, and return how long they were runnable but not running."""
    import hashlib

    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    block, waits_s = bytes(4 * MB), []

    def hash_blocks():
        began_s, began_cpu_s = time.monotonic(), time.thread_time()
        while time.thread_time() - began_cpu_s < cpu_s:
            hashlib.sha256(block)  # releases the GIL, so the threads queue for the CPU instead
        waits_s.append(time.monotonic() - began_s - (time.thread_time() - began_cpu_s))

    others = [threading.Thread(target=hash_blocks) for _ in range(threads - 1)]
    for thread in others:
        thread.start()
    hash_blocks()
    for thread in others:
        thread.join()
    return sum(waits_s)


def write_and_read(path, size_bytes):
    with open(path, "w+b", buffering=0) as file:
        file.write(bytes(size_bytes))
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    read(path)


def read(path):
    with open(path, "rb", buffering=0) as file:
        while file.read(MB):
            pass


def hold(size_bytes):
    kept["memory"] = mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE)
    overwrite()


def keep(size_bytes):
    kept["bytes"] = b"x" * size_bytes


def overwrite():
    memory = kept["memory"]
    for at in range(0, len(memory), mmap.PAGESIZE):
        memory[at] = 1


def release():
    kept.pop("memory").close()


def connect(port):
    import socket

    return socket.create_connection(("127.0.0.1", port))


def request(up_bytes, down_bytes):
    return b"POST /%d HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (down_bytes, up_bytes)


def exchange(sock, up_bytes, down_bytes):
    sock.sendall(request(up_bytes, down_bytes) + bytes(up_bytes))
    with sock.makefile("rb") as reply:
        while reply.readline().strip():
            pass
        assert len(reply.read(down_bytes)) == down_bytes


def tcp_closed(port, *sizes):
    with connect(port) as sock:
        exchange(sock, *sizes)


def tcp_collected(port, *sizes):
    exchange(connect(port), *sizes)


def tcp_kept(port, *sizes):
    if "socket" not in kept:
        kept["socket"] = connect(port)
    exchange(kept["socket"], *sizes)


def close_kept():
    kept.pop("socket").close()


def tcp_duplicated(port, up_bytes, down_bytes):
    with connect(port) as first:
        exchange(first, up_bytes, 0)
        second = first.dup()
    with second:
        exchange(second, 0, down_bytes)


def tcp_in_thread(*args):
    in_threads(1, "tcp_closed", *args)


def tcp_urllib(port, up_bytes, down_bytes):
    import urllib.request

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/{down_bytes}", bytes(up_bytes)) as reply:
        reply.read()


def tcp_asyncio(port, up_bytes, down_bytes):
    import asyncio

    async def talk():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request(up_bytes, down_bytes) + bytes(up_bytes))
        await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(down_bytes)
        writer.close()
        await writer.wait_closed()

    asyncio.run(talk())


def tcp_tls(port, *sizes):
    import ssl

    with anonymous_tls(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(connect(port)) as sock:
        exchange(sock, *sizes)


def anonymous_tls(protocol):
    """A context that needs no certificate."""
    import ssl

    context = ssl.SSLContext(protocol)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("aNULL:@SECLEVEL=0")
    return context


def tcp_closed_by_descriptor(port, *sizes):
    sock = connect(port)
    exchange(sock, *sizes)
    os.close(sock.detach())


def tcp_closed_with_bytes_queued():
    """Fill a connection that nobody reads, close it, and return how much it accepted."""
    import socket

    kept["listener"] = socket.create_server(("127.0.0.1", 0))
    with connect(kept["listener"].getsockname()[1]) as sock:
        sock.setblocking(False)
        return sock.send(bytes(16 * MB))


def peer_sees_end_of_dropped_socket():
    import socket

    with socket.create_server(("127.0.0.1", 0)) as listener:
        sock = connect(listener.getsockname()[1])
        with listener.accept()[0] as peer:
            del sock
            peer.settimeout(30)
            return peer.recv(1) == b""


def set_default_timeout(seconds):
    import socket

    socket.setdefaulttimeout(seconds)


def kept_socket_blocks():
    return os.get_blocking(kept["socket"].fileno())


def tcp_through_libc(port, up_bytes):
    """Send on a socket that the C library opened, and leave it open."""
    import ctypes
    import struct

    libc = ctypes.CDLL(None)
    fd = libc.socket(2, 1, 0)
    address = struct.pack("=H", 2) + struct.pack("!H4B8x", port, 127, 0, 0, 1)
    assert libc.connect(fd, address, len(address)) == 0
    os.write(fd, request(up_bytes, 0) + bytes(up_bytes))


def load_library(path):
    import ctypes

    ctypes.CDLL(path)


def udp():
    import socket

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        sock.sendto(b"x", sock.getsockname())


def unix():
    import socket

    left, right = socket.socketpair()
    with left, right:
        left.sendall(bytes(10_000))
        right.recv(10_000)
