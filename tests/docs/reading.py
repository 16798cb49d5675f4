"""What can be found wrong with an example without running it. Each check yields its complaints."""

import ast
import functools
import inspect
import re
import shlex

import typer

import roost
from docs.manual import ROOT
from roost.cli import main

_ROOT_COMMAND = typer.main.get_command(main.build_app())
_MAKE_TARGETS = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)


def python_faults(source):
    flags = ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    for node in ast.walk(compile(source, "example", "exec", flags)):
        if isinstance(node, ast.ImportFrom) and node.module == "roost":
            yield from (f"no roost.{a.name}" for a in node.names if a.name not in roost.__all__)
        elif isinstance(node, ast.Attribute) and _is_roosts(node) and _resolve(node) is None:
            yield f"no {ast.unparse(node)}"
        elif isinstance(node, ast.Call) and _is_roosts(node.func) and _resolve(node.func):
            keywords = {keyword.arg: None for keyword in node.keywords if keyword.arg}
            try:
                inspect.signature(_resolve(node.func)).bind_partial(**keywords)
            except TypeError as error:
                yield f"{ast.unparse(node.func)}: {error}"


def _is_roosts(node):
    return re.fullmatch(r"roost(\.\w+)+", ast.unparse(node))


def _resolve(node):
    names = ast.unparse(node).split(".")[1:]
    if names[0] not in [*roost.__all__, "__version__"]:
        return None
    return functools.reduce(lambda owner, name: getattr(owner, name, None), names, roost)


def shell_faults(script):
    for words in _commands(script):
        program = words[0].removeprefix(".venv/bin/")
        if program == "$":
            yield "a prompt, which cannot be pasted"
        elif program == "roost":
            yield from _roost_faults(words[1:])
        elif program == "make":
            targets = [word for word in words[1:] if "=" not in word]
            yield from (f"no make target {t}" for t in targets if t not in _MAKE_TARGETS)


def _commands(script):
    """The words of each simple command, also within `$(…)`, less the variables set before it."""
    lexer = shlex.shlex(script.replace("\\\n", " ").replace("\n", "\n;"), None, True, True)
    lexer.whitespace_split = True
    words = []
    for word in [*lexer, ";"]:
        if word and set(word) <= set(";&|()<>"):
            if words:
                yield words
            words = []
        elif words or not re.match(r"\w+=", word):
            words.append(word)


@functools.cache
def _subcommand(command, word):
    return command.commands.get(word)


def _roost_faults(words):
    command, path, rest = _ROOT_COMMAND, "roost", iter(words)
    for word in rest:
        if word.startswith("-") and word != "-":
            flag, equals, _ = word.partition("=")
            option = next((p for p in command.params if flag in p.opts + p.secondary_opts), None)
            if option is None and flag not in ("-h", "--help"):
                yield f"{path} has no {flag}"
            elif option and not option.is_flag and not equals:
                next(rest, None)
        elif path == "roost run":
            return  # What follows APP is the app's own.
        elif hasattr(command, "commands"):
            if subcommand := _subcommand(command, word):
                command, path = subcommand, f"{path} {word}"
            else:
                yield f"{path} has no command {word}"
                return
