"""What a Python file imports and defines, read from its syntax without running it."""

import ast
import codecs
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from roost.model.errors import InvalidInput

# The names in `roost` whose use makes a file worth importing.
DECORATORS = frozenset({"function", "component", "web"})


@dataclass(frozen=True)
class Outline:
    # Absolute dotted names. `from a import b` gives both `a` and `a.b`, since b may be a module.
    imports: frozenset[str]
    uses_decorator: bool
    defines_main: bool
    # Also true where `main` is imported or assigned.
    binds_main: bool


def outline(source: bytes, file: str) -> Outline:
    """Outline `source`. `file` is its path in the app, which anchors its relative imports."""
    tree = _parse(source, file)
    nodes = list(ast.walk(tree))
    package = file.split("/")[:-1]
    top_level = list(_module_scope(tree))
    defines_main = any(
        isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == "main"
        for node in top_level
    )
    return Outline(
        imports=frozenset(name for node in nodes for name in _imports(node, package) if name),
        uses_decorator=_uses_decorator(nodes),
        defines_main=defines_main,
        binds_main=defines_main or any(map(_binds_main, top_level)),
    )


def parse_or_empty(source: bytes) -> ast.Module:
    """Parse a file, or return an empty module. Whatever runs the file will report its fault."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def _parse(source: bytes, file: str) -> ast.Module:
    if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in source:
        raise InvalidInput(f"{file} is UTF-16 or binary, which Python cannot run; save it as UTF-8")
    try:
        # The app's warnings belong in its own log, when it is imported.
        with warnings.catch_warnings(action="ignore"):
            # From bytes, Python itself deals with byte-order marks, coding lines and line ends.
            # Only the compiler finds such errors as a `return` outside a function.
            compile(source, file, "exec", dont_inherit=True)
            return ast.parse(source, file)
    except SyntaxError as error:
        line, message = error.lineno or 1, " ".join(error.msg.split())
        if "codec can't decode" in message or "Non-UTF-8" in message:
            message += "; save the file as UTF-8"
        raise InvalidInput(f"{file}, line {max(line, 1)}: {message}") from None
    except (RecursionError, MemoryError):
        raise InvalidInput(f"{file} is nested too deeply for Python to compile") from None
    except ValueError as error:
        raise InvalidInput(f"{file} is not Python source: {error}") from None


def _imports(node: ast.AST, package: list[str]) -> Iterator[str]:
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=module, names=aliases, level=level) if level <= len(package):
            base = package[: len(package) - level + 1] if level else []
            base += [module] if module else []
            yield ".".join(base)
            yield from (".".join([*base, alias.name]) for alias in aliases if alias.name != "*")
        case ast.Call(
            func=ast.Attribute(attr="import_module") | ast.Name(id="import_module" | "__import__"),
            args=[ast.Constant(value=str(name)), *_],
        ) if all(part.replace("-", "_").isidentifier() for part in name.split(".")):
            yield name


def _uses_decorator(nodes: list[ast.AST]) -> bool:
    names_of_roost = {"roost"}
    owners = set()
    for node in nodes:
        match node:
            case ast.alias(name="roost", asname=str(name)):
                names_of_roost.add(name)
            case ast.ImportFrom(module="roost", level=0, names=aliases):
                if any(alias.name in DECORATORS or alias.name == "*" for alias in aliases):
                    return True
            case ast.Attribute(value=ast.Name(id=owner), attr=name) if name in DECORATORS:
                owners.add(owner)
    return bool(owners & names_of_roost)


def _module_scope(tree: ast.Module) -> Iterator[ast.AST]:
    """The nodes outside any function or class, those under `if` and `try` included."""
    pending: list[ast.AST] = list(tree.body)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            pending.extend(ast.iter_child_nodes(node))


def _binds_main(node: ast.AST) -> bool:
    match node:
        case ast.Name(id="main", ctx=ast.Store()):
            return True
        case ast.ImportFrom(names=aliases):
            return any((alias.asname or alias.name) == "main" for alias in aliases)
    return False
