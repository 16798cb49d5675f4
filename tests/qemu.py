"""Run pytest on Debian's kernel under QEMU, where there is only cgroup v2. A skip is a failure.

    python tests/qemu.py [--numa] PYTEST_ARGUMENT…

The guest sees this machine's files read-only, runs its Python, and has no network card. With
--numa it has two NUMA nodes, each a package of two cores.
"""

import lzma
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

PROJECT = Path(__file__).resolve().parent.parent
CACHE = PROJECT / ".cache/kernel"
MODULES = ("virtio_pci", "9pnet_virtio", "9p")
TIMEOUT_S = 900
NEEDED = {
    "qemu-system-x86_64": "qemu-system-x86",
    "cpio": "cpio",
    "busybox": "busybox-static",
    "apt-get": "apt",
}

SMALL = ["-smp", "2", "-m", "1536"]
TWO_NODES = [
    "-smp", "4,sockets=2,cores=2,threads=1", "-m", "2048",
    "-object", "memory-backend-ram,id=m0,size=1024M", "-numa", "node,cpus=0-1,memdev=m0",
    "-object", "memory-backend-ram,id=m1,size=1024M", "-numa", "node,cpus=2-3,memdev=m1",
]  # fmt: skip

INIT = """#!/busybox sh
set -e
trap '/busybox poweroff -f' EXIT
/busybox mkdir /bin /host
/busybox --install -s /bin
for module in {modules}; do insmod /$module.ko; done
mount -t 9p -o trans=virtio,msize=512000,cache=loose,ro host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
echo +memory +cpu +cpuset +pids > /host/sys/fs/cgroup/cgroup.subtree_control
mount -t devtmpfs devtmpfs /host/dev
ln -s /proc/self/fd /host/dev/fd
mkdir /host/dev/shm /host/dev/results
mount -t tmpfs tmpfs /host/dev/shm
mount -t 9p -o trans=virtio results /host/dev/results
ip link set lo up
export TMPDIR=/dev/shm HOME=/dev/shm PATH=/usr/bin:/bin LANG=C.UTF-8
chroot /host /bin/sh -c {command}
"""


def fetch_kernel():
    """The folder of the unpacked package."""
    if not CACHE.exists():
        depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"], text=True)
        if not (package := re.search(r"linux-image-\d\S+", depends)):
            sys.exit("apt knows no linux-image-amd64; this needs Debian, after `apt-get update`")
        CACHE.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE.parent) as name:
            folder = Path(name)
            subprocess.run(["apt-get", "-qq", "download", package[0]], cwd=folder, check=True)
            subprocess.run(["dpkg", "-x", *folder.glob("*.deb"), folder / "all"], check=True)
            # The rest is 400 MB.
            (kept := folder / "kept").mkdir()
            next(folder.glob("all/boot/vmlinuz-*")).rename(kept / "vmlinuz")
            modules = with_dependencies(MODULES, folder / "all")
            for module, code in modules.items():
                (kept / f"{module}.ko").write_bytes(code)
            (kept / "modules").write_text(" ".join(modules))
            kept.rename(CACHE)
    return CACHE


def with_dependencies(names, tree):
    """Modules' code, in the order of loading. Those that have no file are built in."""
    found = {}
    for name in names:
        for file in tree.rglob(f"{name}.ko*"):
            code = lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file.read_bytes()
            needs = re.search(rb"\0depends=([^\0]*)", code)[1].decode().split(",")
            found |= with_dependencies(filter(None, needs), tree) | {name: code}
    return found


def pack_initramfs(folder, kernel, arguments):
    root = shutil.copytree(kernel, folder / "root", ignore=shutil.ignore_patterns("vmlinuz"))
    shutil.copy(shutil.which("busybox"), root)
    pytest = [sys.executable, "-m", "pytest", "--junitxml=/dev/results/junit.xml", "--color=no"]
    pytest += ["-p", "no:cacheprovider", "-p", "no:xdist", "--timeout=300", *arguments]
    command = shlex.quote(f"cd {shlex.quote(str(PROJECT))} && {shlex.join(pytest)}")
    modules = (kernel / "modules").read_text()
    (root / "init").write_text(INIT.format(modules=modules, command=command))
    (root / "init").chmod(0o755)
    names = "".join(f"{file.name}\n" for file in root.iterdir()).encode()
    packed = subprocess.check_output(["cpio", "-o", "-H", "newc", "--quiet"], input=names, cwd=root)
    (folder / "initramfs").write_bytes(packed)
    return folder / "initramfs"


def boot(kernel, initramfs, results, machine):
    shared = "local,security_model=none,multidevs=remap"
    subprocess.run(
        [
            "qemu-system-x86_64", "-accel", "tcg,thread=multi", "-cpu", "Nehalem", *machine,
            "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot",
            "-kernel", kernel / "vmlinuz", "-initrd", initramfs,
            "-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off",
            "-virtfs", f"{shared},path=/,mount_tag=host,readonly=on",
            "-virtfs", f"{shared},path={results},mount_tag=results",
        ],
        stdin=subprocess.DEVNULL, check=True, timeout=TIMEOUT_S,
    )  # fmt: skip


def complaint(report):
    if not report.exists():
        return "pytest did not finish in the guest"
    suite = ElementTree.parse(report).find("testsuite")
    if bad := [
        f"{suite.get(k)} {k}" for k in ("failures", "errors", "skipped") if suite.get(k) != "0"
    ]:
        return f"on cgroup v2: {', '.join(bad)}"
    return "no test ran in the guest" if suite.get("tests") == "0" else None


def main():
    if missing := [package for program, package in NEEDED.items() if not shutil.which(program)]:
        sys.exit(f"needs Debian's {', '.join(missing)}")
    kernel = fetch_kernel()
    arguments = [argument for argument in sys.argv[1:] if argument != "--numa"]
    machine = TWO_NODES if "--numa" in sys.argv else SMALL
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (results := folder / "results").mkdir()
        boot(kernel, pack_initramfs(folder, kernel, arguments), results, machine)
        sys.exit(complaint(results / "junit.xml"))


if __name__ == "__main__":
    main()
