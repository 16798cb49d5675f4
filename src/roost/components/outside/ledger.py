"""Keeps the variables that remote components use the same at all sites.

Each call between sites, and each reply, carries the variables that have changed since the other
site last showed which versions it has. So code sees every change that came before it, as it would
in one process. Two changes of which neither came before the other are a conflict.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from roost.components.outside import parts, passed, variables
from roost.components.outside.origins import apps_modules, is_apps_code
from roost.components.outside.variables import Key, Token, Variable
from roost.components.rules import is_adopted, rules_of
from roost.model.components import CLIENT
from roost.model.errors import RoostError
from roost.model.text import one_line
from roost.sdk.function import Function

if TYPE_CHECKING:
    from roost.components.outside.reach import Reach

Versions = dict[str, int]
# Pickles a value, with stand-ins for the objects of these ids; and its reverse.
Dumps = Callable[[object, Mapping[int, object]], bytes]
Loads = Callable[[bytes, Callable[[Any], object]], Any]

_AT_ONCE = "at once"
_BY_LIBRARY = {
    "os.environ": "os.environ",
    "os._Environ": "os.environ",
    "os.getenv": "os.environ",
    "sys.argv": "sys.argv",
}


class Entry(NamedTuple):
    key: Key
    versions: Versions
    # None if the other site has these versions. A string says why the value cannot be sent.
    value: bytes | str | None = None


News = list[Entry]


class Diverged(RoostError):
    """Two sites have different values of one of the app's variables."""


class Ledger:
    def __init__(self, dumps: Dumps, loads: Loads, residents: Callable[[], set[type]]) -> None:
        """Start an empty ledger. `residents` gives the classes of the components at this site."""
        self.here = CLIENT
        self._dumps, self._loads, self._residents = dumps, loads, residents
        # Held by whatever reads the app's variables.
        self.lock = threading.RLock()
        # The classes of the components that are, or have been, on a node.
        self._classes: set[type] = set()
        self._reach: Reach | None = None
        self._passed_count = 0
        self._watched: dict[Variable, None] = {}
        # By site: the versions that it has shown that it has.
        self._theirs: dict[str, dict[Variable, Versions]] = {}
        # Those that a component uses which nobody asked to move.
        self._strict: set[Variable] = set()
        self._mentioned: set[Variable] = set()
        self._harmless: set[tuple[type, Variable, bool]] = set()

    def become(self, name: str) -> None:
        """Make this the ledger of a host that is starting on that node."""
        self.here = name
        variables.start_afresh()

    def forget(self, where: str) -> None:
        """Forget what a site that has ended knew. A new host there starts from the import."""
        self._theirs.pop(where, None)

    def watch(self, cls: type) -> None:
        """From now on, keep what this class uses in step."""
        if cls not in self._classes:
            with self.lock:
                self._classes.add(cls)
                self._reach = None

    def follow(self, variable: Variable) -> None:
        """From now on, keep that variable in step, whatever uses it. It is yet unchanged."""
        with self.lock:
            variable.has_baseline = True
            self._start_watching(variable)

    def insist_on(self, keys: list[Key]) -> None:
        """Make any difference in these an error, since Roost itself has moved their user."""
        with self.lock:
            self._strict.update(filter(None, map(variables.find, keys)))

    def news_for(self, where: str) -> News:
        if not (self._classes or self._watched):
            return []
        with self.lock:
            self._look()
            theirs, news = self._theirs.setdefault(where, {}), []
            for variable in self._watched:
                if variable.versions and not _includes(theirs.get(variable, {}), variable.versions):
                    news.append(Entry(variable.key, variable.versions, self._pack(variable)))
                elif variable.versions or variable not in theirs:
                    news.append(Entry(variable.key, variable.versions))
            return news

    def note_delivery(self, where: str, news: News) -> None:
        """Note that a site has answered the message that carried this news."""
        for entry in news:
            if not entry.versions and (variable := variables.find(entry.key)) is not None:
                self._theirs.setdefault(where, {}).setdefault(variable, {})

    def take(self, where: str, news: News) -> None:
        """Apply a site's changes. Raises Diverged at the client, if a value would then be wrong."""
        if not news:
            return
        with self.lock:
            theirs, changed = self._theirs.setdefault(where, {}), []
            for entry in news:
                if (variable := variables.find(entry.key)) is None:
                    continue
                self._watched.setdefault(variable)
                theirs[variable] = _merged(theirs.get(variable, {}), entry.versions)
                if entry.value is not None and not _includes(variable.versions, entry.versions):
                    changed.append((variable, entry))
            # Variables can share parts, so that applying one changes another. Hence this site's own
            # changes are counted before any is applied, and all are read anew only after the last.
            for variable, _ in changed:
                variable.look(self.here)
            for variable, entry in changed:
                self._apply(where, variable, entry)
            for variable, _ in changed:
                variable.reread()
                self._reach = None if variable.reading.code else self._reach
            for variable, _ in changed if self.here == CLIENT else ():
                is_strict = variable in self._strict
                if variable.problem and (is_strict or variable not in self._mentioned):
                    self._complain(variable, is_strict=is_strict)

    def check(self, cls: type, *, is_strict: bool) -> None:
        """Raise Diverged at a host, if a component of that class would use a wrong value."""
        troubled = [each for each in list(self._watched) if each.problem and self.here != CLIENT]
        for variable in troubled:
            with self.lock:
                if (cls, variable, is_strict) not in self._harmless:
                    if variable in self._reach_of({cls}).variables:
                        self._complain(variable, is_strict=is_strict)
                    self._harmless.add((cls, variable, is_strict))

    def aliases(self, ids: Container[int]) -> dict[int, tuple[Variable, Token | None]]:
        """Find which of these objects are a mutable part of a variable, and watch it."""
        found: dict[int, tuple[Variable, Token | None]] = {}
        with self.lock:
            self._look()
            for variable in variables.known():
                variable.look(self.here)
                if variable.key:
                    inside: list[tuple[Token | None, Any]] = [*variable.parts.items()]
                    if variable.reading.blind_spot:
                        inside.append((None, variable.get()))
                    found |= {id(p): (variable, t) for t, p in inside if id(p) in ids}
            for variable, _ in found.values():
                self._start_watching(variable)
        return found

    def names_of(self, found: Iterable[object]) -> dict[int, tuple[Key, Token]]:
        """Name the objects that another site has too, as a part of some variable, by id."""
        ids = {id(each): each for each in found}
        with self.lock:
            if any(type(each) is object for each in ids.values()):
                # A sentinel may be kept, and handed back, by code that never names it.
                self.aliases(ids)
            elif ids:
                self._look()
            return {
                id(part): (variable.key, token)
                for variable in self._watched
                if ids and not variable.problem
                for token, part in variable.parts.items()
                if id(part) in ids
            }

    def _look(self) -> None:
        for variable in list(self._watched):
            code = variable.reading.code
            if variable.look(self.here) and variable.reading.code != code:
                self._reach = None
        is_current = self._reach and len(passed.code) == self._passed_count
        if self._classes and not (is_current and self._reach and not self._reach.has_grown):
            self._passed_count = len(passed.code)
            self._reach = self._reach_of(self._classes)
            for variable in self._reach.variables:
                self._start_watching(variable)

    def _reach_of(self, classes: set[type]) -> Reach:
        from roost.components.outside.reach import Reach

        reach = Reach(self.here, lambda rules: rules.anchor != CLIENT)
        for cls in classes:
            reach.add_component(cls)
        reach.add(list(passed.code.values()), "")
        _add_process_state(reach)
        return reach

    def _start_watching(self, variable: Variable) -> None:
        if variable in self._watched or not variable.key:
            return
        self._watched[variable] = None
        reading = variable.reading
        # Its module was imported late, so the program may have changed it unseen.
        is_unknown = not (variable.has_baseline or reading.blind_spot or reading.code)
        is_unknown |= not variable.has_baseline and bool(variable.parts)
        # Each site's import has made a component of its own, and the client's is the program's.
        if self.here == CLIENT and (is_unknown or reading.has_component):
            variable.versions = variable.versions or {CLIENT: 1}

    def _pack(self, variable: Variable) -> bytes | str:
        if variable.problem:
            return variable.problem
        why = variable.reading.blind_spot
        if why is None:
            try:
                own = variable.parts.items()
                contents = [(part, parts.contents_of(part)) for _, part in own]
                others = self._other_names(variable)
                stand_ins = {
                    id(part): (token, parts.blank_of(part), others.get(id(part), ()))
                    for token, part in own
                }
                return self._dumps((variable.get(), contents), stand_ins)
            except Exception as error:
                why = one_line(str(error.__context__ or error), 100)
        return f"{variable.label} was changed on {self.here}, and cannot be sent: {why}"

    def _other_names(self, variable: Variable) -> dict[int, list[tuple[Key, Token]]]:
        """The parts that a variable shares with others, by id, with their tokens in those."""
        ids = set(map(id, variable.parts.values()))
        names: dict[int, list[tuple[Key, Token]]] = {}
        for other in self._watched.keys() - {variable}:
            for token, part in other.parts.items():
                if id(part) in ids:
                    names.setdefault(id(part), []).append((other.key, token))
        return names

    def _apply(self, where: str, variable: Variable, entry: Entry) -> None:
        if not _includes(entry.versions, variable.versions):
            variable.problem = f"{variable.label} was changed on {self.here} and {where} {_AT_ONCE}"
            # One more, so that the other site hears of it.
            variable.versions = _merged(variable.versions, entry.versions)
            variable.versions[self.here] = variable.versions.get(self.here, 0) + 1
            return
        variable.versions, variable.problem = dict(entry.versions), None
        if not isinstance(entry.value, bytes):
            variable.problem = entry.value
            return
        found: dict[Token, Any] = {}

        def resolve(stand_in: tuple[Token, object, list[tuple[Key, Token]]]) -> object:
            token, blank, names = stand_in
            shared = (other.parts.get(t) for key, t in names if (other := variables.find(key)))
            own = (p for p in (variable.parts.get(token), *shared) if type(p) is type(blank))
            return found.setdefault(token, next(own, blank))

        try:
            value, contents = self._loads(entry.value, resolve)
            for part, inside in contents:
                parts.fill(part, inside)
            variable.accept(value, found)
        except Exception as error:
            why = one_line(repr(error), 100)
            variable.problem = f"{variable.label} was changed on {where}, but not here: {why}"

    def _complain(self, variable: Variable, *, is_strict: bool) -> None:
        """Raise Diverged for a variable that differs between sites, or else mention it once.

        One that only anchored components use, such as a connection, can be each site's own.
        """
        adopted = set(filter(is_adopted, self._residents()))
        is_strict = is_strict or bool(adopted and variable in self._reach_of(adopted).variables)
        if is_strict or variable in self._used_by_the_program():
            raise Diverged(f"{variable.problem}. Keep that state in a component")
        if variable not in self._mentioned:
            self._mentioned.add(variable)
            is_used_here = variable in self._reach_of(self._residents()).variables
            if is_used_here or _AT_ONCE in str(variable.problem):
                print(f"roost: {variable.problem}, so each site has its own", file=sys.stderr)

    def _used_by_the_program(self) -> Mapping[Variable, str]:
        """The variables that `main`, the app's functions and other code outside components use."""
        from roost.components.outside.reach import Reach

        values = [each for module in apps_modules() for each in list(vars(module).values())]
        code = list(filter(is_apps_code, values))
        theirs = self._reach_of({c for c in code if isinstance(c, type) and rules_of(c)})
        reach = Reach(self.here, lambda rules: False)
        reach.add((each for each in code if not theirs.includes(each)), "")
        reach.add(filter(None, (each._local for each in Function._decorated)), "")
        _add_process_state(reach)
        return reach.variables


def _add_process_state(reach: Reach) -> None:
    from roost.components.outside.holds import app_mentions

    for name, user in list(reach.libraries.items()):
        state = _BY_LIBRARY.get(".".join(name.split(".")[:2]))
        module, _, function = name.rpartition(".")
        # Unseeded, any numbers will do, and sites that draw at once must not draw the same.
        if module in ("random", "numpy.random") and function.islower() and app_mentions("seed"):
            state = module if function != "default_rng" else None
        if state is not None:
            reach.add_variable(variables.in_process(state), user)


def _includes(versions: Versions, others: Versions) -> bool:
    return all(versions.get(site, 0) >= count for site, count in others.items())


def _merged(versions: Versions, others: Versions) -> Versions:
    return {site: max(versions.get(site, 0), others.get(site, 0)) for site in versions | others}
