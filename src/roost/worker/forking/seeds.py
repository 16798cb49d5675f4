"""Reads the app's source for a seed that comes from the clock.

Such a generator looks seeded, yet differs between processes. Reading the clock is no hazard in
itself, so the value is followed, by name, through the code that the import or the setup can reach.
"""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterator

_CLOCKS = frozenset(
    f"{clock}{unit}"
    for clock in ("time", "monotonic", "perf_counter", "process_time", "clock_gettime")
    for unit in ("", "_ns")
) | {"now", "utcnow"}
# Parts of the lower-case names of the functions and the keywords that take a seed.
_SEEDERS = ("seed", "random", "rng", "pcg64", "mt19937", "philox", "sfc64")

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def varying_seed(sources: dict[str, bytes], setup: str | None) -> str | None:
    """The hazard in these files, each under its name, if their import and that setup have run."""
    with warnings.catch_warnings():
        # The import has given them already.
        warnings.simplefilter("ignore")
        program = _Program({file: ast.parse(source) for file, source in sources.items()}, setup)
    for file, _, node in program.reached:
        if not isinstance(node, ast.Call):
            continue
        seeds = [each.value for each in node.keywords if _takes_seed(each.arg or "")]
        if _takes_seed(_name(node.func)):
            seeds += [*node.args, *(each.value for each in node.keywords)]
        if any(map(program.is_from_clock, seeds)):
            return f"seeded a random generator from the clock ({file}:{node.lineno})"
        # The collector does not list torch's generators, so this one could not be found again.
        is_bare_seed = _name(node.func) == "seed" and not seeds
        if is_bare_seed and "torch" in sys.modules and b"torch" in sources[file]:
            return f"drew a seed ({file}:{node.lineno})"
    return None


class _Program:
    def __init__(self, modules: dict[str, ast.Module], setup: str | None) -> None:
        self._definitions: dict[str, list[tuple[str, _Definition]]] = {}
        for file, module in modules.items():
            for node in ast.walk(module):
                if isinstance(node, _Definition):
                    self._definitions.setdefault(node.name, []).append((file, node))
        # Each node that may have run, with its file and the name of its function.
        self.reached: list[tuple[str, str, ast.AST]] = []
        self._entered: set[str] = set()
        for file, module in modules.items():
            self.reached += ((file, "", node) for node in _run_with(module))
        self._enter(setup or "")
        for _, _, node in self.reached:
            if isinstance(node, ast.Call):
                self._enter(_name(node.func))
        # The variables, attributes and functions that give a reading of the clock.
        self._timed: set[str] = set()
        while more := {name for each in self.reached for name in self._spread(*each)} - self._timed:
            self._timed |= more

    def is_from_clock(self, value: ast.AST) -> bool:
        return any(
            _name(node) in self._timed
            or (isinstance(node, ast.Call) and _name(node.func) in _CLOCKS)
            for node in ast.walk(value)
        )

    def _functions(self, name: str) -> Iterator[tuple[str, ast.FunctionDef | ast.AsyncFunctionDef]]:
        """What a call of that name may run."""
        for file, node in self._definitions.get(name, ()):
            if not isinstance(node, ast.ClassDef):
                yield file, node
                continue
            for method in node.body:
                if isinstance(method, ast.FunctionDef) and method.name.endswith("init__"):
                    yield file, method

    def _enter(self, name: str) -> None:
        if name not in self._entered:
            self._entered.add(name)
            for file, function in self._functions(name):
                self.reached += ((file, name, node) for node in _run_with(function))

    def _spread(self, _: str, function: str, node: ast.AST) -> Iterator[str]:
        """The names to which a node passes a reading of the clock."""
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr):
            if node.value is not None and self.is_from_clock(node.value):
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    yield from _assigned(target)
        elif isinstance(node, ast.Return):
            if node.value is not None and self.is_from_clock(node.value):
                yield function
        elif isinstance(node, ast.Call):
            for _, callee in self._functions(_name(node.func)):
                names = [each.arg for each in callee.args.args if each.arg not in ("self", "cls")]
                given = [*zip(names, node.args, strict=False)]
                given += [(each.arg, each.value) for each in node.keywords if each.arg]
                yield from (name for name, value in given if self.is_from_clock(value))


def _run_with(parent: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run when a module or a function does."""
    waiting = list(ast.iter_child_nodes(parent))
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            waiting.append(node.args)
        elif not (isinstance(node, ast.If) and _tests_for_main(node)):
            yield node
            waiting += ast.iter_child_nodes(node)


def _tests_for_main(node: ast.If) -> bool:
    test = node.test
    is_equality = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq)
    return is_equality and not node.orelse and "__name__" in map(_name, ast.walk(test))


def _assigned(target: ast.AST) -> Iterator[str]:
    if isinstance(target, ast.Tuple | ast.List):
        for each in target.elts:
            yield from _assigned(each)
    elif isinstance(target, ast.Subscript):
        yield from _assigned(target.value)
    elif name := _name(target):
        yield name


def _name(node: ast.AST) -> str:
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else ""


def _takes_seed(name: str) -> bool:
    return any(part in name.lower() for part in _SEEDERS)
