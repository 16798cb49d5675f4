"""The example behind `make run`, on a few of the standard library's files."""

import ast
import json
import os
from pathlib import Path

SURVEY = Path(__file__).resolve().parents[2] / "examples" / "survey.py"


def test_it_gives_the_answer_and_roost_tells_the_three_functions_apart(user):
    folder = Path(json.__file__).parent
    nodes = min(2, len(os.sched_getaffinity(0)))
    ran = user.roost("run", "--json", "--profiles", "--nodes", nodes, SURVEY, folder)

    files = list(folder.glob("*.py"))
    trees = [ast.parse(file.read_bytes()) for file in files]
    functions = sum(isinstance(node, ast.FunctionDef) for tree in trees for node in ast.walk(tree))
    assert f"They define {functions} functions." in ran.stderr
    assert f"{len(files)} of {len(files)} copies on disk match" in ran.stderr

    learned = {each["name"]: each["profile"] for each in json.loads(ran.stdout)["functions"]}
    assert learned["survey.parse"]["cpu_cores"] > learned["survey.download"]["cpu_cores"]
    assert learned["survey.download"]["net_bytes_per_s"] > 0
    assert learned["survey.parse"]["net_bytes_per_s"] == 0
    assert learned["survey.back_up"]["net_bytes_per_s"] == 0
