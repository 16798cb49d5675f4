"""What is known of libraries: which of their names touch the state of a process or a machine.

A name also stands for all that is within it. A method of an unknown object is ".name".
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator

FILES, GUI, TERMINAL, PROCESS = "files", "a GUI", "the terminal", "its process's state"

_TIES = {
    FILES: """
        open io.open os.open os.listdir os.scandir os.walk os.stat os.remove os.unlink os.rename
        os.replace os.mkdir os.makedirs os.path.exists os.path.isfile os.path.isdir os.path.getsize
        os.path.getmtime glob.glob glob.iglob shutil.copy shutil.copyfile shutil.copytree
        shutil.move shutil.rmtree gzip.open bz2.open lzma.open tarfile.open sqlite3.connect
        shelve.open dbm fileinput .read_text .read_bytes .write_text .write_bytes .iterdir .rglob
    """,
    GUI: """
        tkinter turtle PyQt5 PyQt6 PySide2 PySide6 wx gi.repository pygame pyglet kivy webbrowser
        matplotlib.pyplot cv2.imshow
    """,
    TERMINAL: """
        print input breakpoint sys.stdin sys.stdout sys.stderr pprint.pprint pprint.pp getpass
        curses readline termios tty rich tqdm prompt_toolkit click.echo click.prompt typer.echo
    """,
    PROCESS: """
        sys.argv sys.exit os.environ os._Environ os.getenv os.getcwd os.chdir signal atexit
        random.seed random.random random.randint random.randrange random.choice random.choices
        random.shuffle random.sample random.uniform random.gauss numpy.random.seed
    """,
}
_TIE_OF = {name: tie for tie, names in _TIES.items() for name in names.split()}

# These give the same answer in any process. All else of a library is in doubt.
_SAME_EVERYWHERE = """
    __future__ abc array ast base64 binascii bisect builtins bz2 calendar cmath codecs collections
    colorsys concurrent.futures contextlib copy copyreg csv dataclasses datetime decimal difflib
    email enum errno fnmatch fractions functools gc graphlib gzip hashlib heapq hmac html io
    ipaddress itertools json keyword logging lzma marshal math numbers operator pathlib pickle
    pprint queue quopri re reprlib secrets shlex statistics string struct textwrap tomllib types
    typing unicodedata urllib.parse uuid weakref xml zlib zoneinfo
    random.Random random.SystemRandom traceback.format_exc traceback.format_exception
    time.time time.time_ns time.sleep time.gmtime time.thread_time
    sys.maxsize sys.byteorder sys.float_info
    sys.getsizeof sys.intern sys.exc_info sys.exception threading.Lock threading.RLock
    threading.Thread threading.Event threading.Condition threading.Semaphore _thread.allocate_lock
    os.urandom os.sep os.linesep os.fspath os.fsencode os.fsdecode os.PathLike os.path.join
    os.path.basename os.path.dirname os.path.split os.path.splitext os.path.normpath
    roost typing_extensions attr attrs pydantic msgspec orjson ujson yaml regex dateutil
    more_itertools sortedcontainers lz4 zstandard xxhash
    numpy.random.default_rng numpy.random.Generator numpy.random.RandomState
    numpy.random.SeedSequence numpy.random.PCG64 numpy.random._generator numpy.random._pcg64
    numpy.random._pickle numpy.random.bit_generator numpy.random.mtrand.RandomState
"""
# So do these, but for what reads or writes files.
_NUMERIC = "numpy scipy pandas polars pyarrow sklearn PIL"
_EXCEPTIONS = """
    builtins.open builtins.print builtins.input builtins.hash builtins.id builtins.eval
    builtins.exec builtins.globals builtins.__import__ builtins.exit builtins.quit codecs.open
    io.FileIO gzip.GzipFile bz2.BZ2File lzma.LZMAFile xml.etree.ElementTree.parse
    concurrent.futures.process concurrent.futures.ProcessPoolExecutor datetime.datetime.now
    datetime.datetime.today datetime.date.today datetime.datetime.fromtimestamp logging.basicConfig
    logging.FileHandler uuid.uuid1 uuid.getnode roost.current_call roost.sdk.current numpy.random
"""
_IS_SAME = dict.fromkeys(f"{_SAME_EVERYWHERE} {_NUMERIC}".split(), True)
_IS_SAME |= dict.fromkeys(_EXCEPTIONS.split(), False)
_FILE_VERBS = (
    "read_", "scan_", "write_", "load", "save", "open", "fromfile", "genfromtxt", "memmap",
    "memory_map",
)  # fmt: skip
# By library: methods that use files, where an object of that library may be at hand.
_FILE_METHODS = {
    "pathlib": """
        open exists is_file is_dir glob walk mkdir rmdir unlink stat touch rename resolve absolute
        expanduser cwd home
    """,
    "numpy": "tofile",
    "pandas": "to_csv to_parquet to_pickle to_excel to_feather to_hdf to_sql",
    "polars": "write_csv write_parquet write_ipc sink_csv sink_parquet",
    "PIL": "save",
}
# By library: what changes its settings for the whole process, or for a thread.
SETTERS = {
    "decimal": ("getcontext", "setcontext", "localcontext"),
    "csv": ("field_size_limit", "register_dialect"),
    "logging": ("basicConfig", "dictConfig", "fileConfig", "addHandler", "setLevel"),
    "numpy": ("seterr", "errstate", "set_printoptions"),
    "pandas": ("set_option", "option_context"),
}


def tie_of(name: str) -> str | None:
    """What a name is known to use: files, a GUI, the terminal or its process's state."""
    return next((_TIE_OF[each] for each in _enclosing(name) if each in _TIE_OF), None)


def depends_on_site(name: str) -> bool:
    """Whether a name may give another answer, or act on something else, in another process."""
    if tie_of(name) or name.startswith("."):
        return tie_of(name) is not None
    if package_of(name) in _NUMERIC.split() and name.rpartition(".")[2].startswith(_FILE_VERBS):
        return True
    return not next((_IS_SAME[each] for each in _enclosing(name) if each in _IS_SAME), False)


def file_methods(packages: Collection[str]) -> list[str]:
    return [name for each in packages for name in _FILE_METHODS.get(each, "").split()]


def package_of(name: str) -> str:
    return name.partition(".")[0]


def is_standard(name: str) -> bool:
    return package_of(name) in sys.stdlib_module_names


def _enclosing(name: str) -> Iterator[str]:
    """The name itself, and then each that it is within."""
    while name:
        yield name
        name = name.rpartition(".")[0]
