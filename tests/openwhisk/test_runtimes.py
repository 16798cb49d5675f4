"""Python and Node actions in the process sandbox, as their authors meet them through /api/v1."""

import json
import shutil
import time
from base64 import b64encode
from textwrap import dedent

import pytest
from wsk import Wsk, notes, zipped

from harness import is_alive, wait_for

PYTHON, NODE = "python:3.11", "nodejs:20"
MB = 2**20

long = pytest.mark.long
needs_node = pytest.mark.skipif(shutil.which("node") is None, reason="needs node")


def python(*values, id, marks=long):
    return pytest.param(PYTHON, *values, id=f"python, {id}", marks=marks)


def node(*values, id, marks=long):
    return pytest.param(NODE, *values, id=f"node, {id}", marks=[needs_node, *filter(None, [marks])])


def create(wsk, kind, code, **options):
    """The action `a`. A dictionary of files is zipped."""
    wsk.action("a", zipped(code) if isinstance(code, dict) else dedent(code), kind, **options)


def developer_error(wsk, payload=None):
    """Its message, and the activation."""
    activation = wsk.invoke("a", payload, 502)
    assert activation["response"]["status"] == "action developer error", activation["response"]
    return activation["response"]["result"]["error"], activation


def usage(wsk, activation):
    return notes(wsk.activation(activation["activationId"]))["usage"]


COUNTS = {
    PYTHON: """
        import sys
        print("loaded")
        calls = []
        def main(args):
            calls.append(args)
            print("call", len(calls), file=sys.stderr)
            return {"calls": len(calls), "args": args}
        if __name__ == "__main__":
            print("run as a script")
        """,
    NODE: """
        console.log("loaded");
        let calls = 0;
        function main(args) {
            console.error("call", ++calls);
            return {calls, args};
        }
        """,
}


@pytest.mark.parametrize("kind", [python(id="source", marks=()), node(id="source", marks=())])
def test_code_is_loaded_once_and_each_call_has_its_own_log(wsk, kind):
    create(wsk, kind, COUNTS[kind])
    args = {"text": "é\u2028😀\n", "large": "x" * 200_000}
    first, second = wsk.invoke("a", args), wsk.invoke("a")
    assert first["response"]["result"] == {"calls": 1, "args": args}
    assert second["response"]["result"] == {"calls": 2, "args": {}}
    assert wsk.logs(first) == ["stdout: loaded", "stderr: call 1"]
    assert wsk.logs(second) == ["stderr: call 2"]


@pytest.mark.parametrize(
    ("kind", "code", "main"),
    [
        python("def other(args): return {'ok': 1}", "other", id="named"),
        python("async def main(args): return {'ok': 1}", "main", id="async"),
        python(
            {
                "./__main__.py": "from lib.helper import main",
                "lib\\helper.py": "def main(args): return {'ok': int(open('data').read())}",
                "data": "1",
            },
            "main",
            id="zip",
        ),
        python({"pkg/mod.py": "def go(args): return {'ok': 1}"}, "pkg.mod.go", id="module"),
        python(
            {
                "__main__.py": "import yaml\ndef main(args): return yaml.OK",
                "virtualenv/bin/activate_this.py": "",
                "virtualenv/lib/python3.6/site-packages/yaml.py": "OK = {'ok': 1}",
                "requirements.txt": "not-to-be-installed ===",
            },
            "main",
            id="virtualenv",
        ),
        python(
            """
            import threading
            keeper = threading.Thread(target=threading.Event().wait, daemon=True)
            keeper.start()
            def main(args): return {"ok": int(keeper.is_alive())}
            """,
            "main",
            id="a thread from loading",
        ),
        node("'use strict'; const main = async () => ({ok: 1}) // end", "main", id="const"),
        node("exports.fetch = () => ({ok: 1})", "fetch", id="export named as a global"),
        node("(() => { global.main = () => ({ok: 1}) })()", "main", id="bundled"),
        node(
            "function main() { return new Promise(done => setTimeout(done, 5, {ok: 1})) }",
            "main",
            id="promise",
        ),
        node(
            {
                "package.json": '{"main": "lib/action.js"}',
                "lib/action.js": "exports.main = () => require('bundled')",
                "node_modules/bundled/index.js": "exports.ok = +require('fs').readFileSync('data')",
                "data": "1",
            },
            "main",
            id="zip",
        ),
        node({"index.js": "exports.go = () => ({ok: 1})"}, "go", id="index.js"),
        node({"other.js": "exports.a = {b: () => ({ok: 1})}"}, "other.a.b", id="file"),
        node(
            {
                "package.json": '{"type": "module", "main": "a.js"}',
                "a.js": "const ok = await 1; export function main() { return {ok} }",
            },
            "main",
            id="ES module",
        ),
    ],
)
def test_an_action_is_found_however_it_is_packed(wsk, kind, code, main):
    create(wsk, kind, code, main=main)
    assert wsk.result("a") == {"ok": 1}


@long
def test_requirements_are_installed(wsk):
    files = {
        "__main__.py": "import six, dateutil\ndef main(args): return {'six': six.__version__}",
        "requirements.txt": "six==1.16.0\n",
    }
    create(wsk, PYTHON, files)
    assert wsk.result("a") == {"six": "1.16.0"}


@long
def test_one_file_has_the_packages_of_openwhisks_image(wsk):
    create(wsk, PYTHON, "import simplejson\ndef main(args): return simplejson.loads('{\"a\": 1}')")
    assert wsk.result("a") == {"a": 1}


ENVIRONMENT = {
    PYTHON: """
        import os
        early = os.environ.get("COLOUR")
        def main(args): return {"args": args, "early": early, **os.environ}
        """,
    NODE: """
        const early = process.env.COLOUR;
        function main(args) { return {args, early, ...process.env} }
        """,
}


@pytest.mark.parametrize("kind", [python(id="variables"), node(id="variables")])
def test_an_action_is_told_of_its_activation(wsk, kind):
    params = [{"key": "COLOUR", "value": "red", "init": True}]
    create(wsk, kind, ENVIRONMENT[kind], params=params)
    for _ in range(2):
        before_ms = time.time() * 1000
        activation = wsk.invoke("a")
        seen = activation["response"]["result"]
        assert seen["__OW_ACTIVATION_ID"] == activation["activationId"]
        assert before_ms - 1 <= int(seen["__OW_DEADLINE"]) - 60_000 <= time.time() * 1000
    assert (seen["args"], seen["early"]) == ({}, "red")
    assert seen["__OW_NAMESPACE"] == wsk.namespace
    assert seen["__OW_ACTION_NAME"] == f"/{wsk.namespace}/a"
    assert seen["__OW_ACTION_VERSION"] == "0.0.1"
    assert seen["__OW_API_HOST"] == wsk.server.url
    assert "__OW_API_KEY" not in seen
    assert "ROOST_HOME" not in seen


@long
@needs_node
def test_an_action_that_asks_for_a_key_can_invoke_another(wsk):
    wsk.action("other", "def main(args): return {'twice': args['n'] * 2}")
    code = """
        async function main(args) {
            const {__OW_API_HOST: host, __OW_API_KEY: key} = process.env;
            const url = `${host}/api/v1/namespaces/_/actions/other?blocking=true&result=true`;
            const headers = {
                "Authorization": `Basic ${btoa(key)}`, "Content-Type": "application/json",
            };
            return (await fetch(url, {method: "POST", headers, body: JSON.stringify(args)})).json();
        }
        """
    create(wsk, NODE, code, annotations={"provide-api-key": True})
    activation = wsk.invoke("a", {"n": 21, "padding": "x" * 100_000})
    assert activation["response"]["result"] == {"twice": 42}
    assert 100_000 < usage(wsk, activation)["net_bytes"] < 110_000


@pytest.mark.parametrize(
    ("kind", "code", "error"),
    [
        python("def main(args): return {'error': {'n': 1}, 'more': 2}", {"n": 1}, id="key"),
        python("def main(args): raise ValueError('no')", "no", id="exception"),
        node("function main() { return {error: 'no', more: 2} }", "no", id="key"),
        node("function main() { return Promise.reject({n: 1}) }", {"n": 1}, id="rejected"),
        node("function main() { return Promise.reject() }", {}, id="rejected with nothing"),
        node(
            "async function main() { const e = {}; e.self = e; throw e }",
            {"self": "[Circular]"},
            id="cycle",
        ),
    ],
)
def test_an_application_error_is_the_result(wsk, kind, code, error):
    create(wsk, kind, code)
    response = wsk.invoke("a", status=502)["response"]
    assert (response["status"], response["result"]) == ("application error", {"error": error})


@long
@needs_node
def test_a_rejected_error_keeps_its_message_and_fields(wsk):
    create(wsk, NODE, "async function main() { throw Object.assign(Error('no'), {code: 7}) }")
    error = wsk.result("a", status=502)["error"]
    assert (error["name"], error["message"], error["code"]) == ("Error", "no", 7)


@long
def test_a_result_that_is_too_large_is_an_application_error(wsk):
    create(wsk, PYTHON, "def main(args): return {'text': 'x' * 2**20}")
    response = wsk.invoke("a", status=502)["response"]
    assert response["status"] == "application error"
    assert "limit" in response["result"]["error"]


@pytest.mark.parametrize(
    ("kind", "code", "cause", "logged"),
    [
        python("print('so far')\n1 / 0", "ZeroDivisionError", "so far", id="init", marks=()),
        python("def (", "SyntaxError", "def (", id="syntax"),
        python("x = 1", "no function 'main'", "", id="no main"),
        python({"other.py": ""}, "__main__.py", "", id="no entry"),
        python("def main(args): return 1", "but a number", "", id="scalar"),
        python("def main(args): return {'a': {1}}", "not valid JSON", "", id="no JSON"),
        python("def main(args): raise SystemExit(3)", "sys.exit(3)", "", id="exit"),
        node("function main({", "Unexpected end of input", "function main({", id="syntax"),
        node("require('absent')", "Cannot find module 'absent'", "absent", id="init"),
        node("", "no function 'main'", "", id="empty"),
        node({"other.js": ""}, "index.js", "", id="no entry"),
        node("function main() { return 'a' }", "but a string", "", id="scalar"),
        node("function main() { return {a: 1n} }", "not valid JSON", "", id="no JSON"),
        node("function main() { throw Error('no') }", "Error: no", "at main", id="throw"),
    ],
)
def test_a_developers_mistake_is_named(wsk, kind, code, cause, logged):
    create(wsk, kind, code)
    error, activation = developer_error(wsk)
    assert cause in error
    assert logged in "\n".join(wsk.logs(activation))


MISBEHAVES = {
    PYTHON: """
        import os, time
        def main(args):
            print("begun")
            exec(args.get("do", ""))
            return {"pid": os.getpid()}
        """,
    NODE: """
        async function main(args) {
            console.log("begun");
            await eval(args.do);
            return {pid: process.pid};
        }
        """,
}


@pytest.mark.parametrize(
    ("kind", "misdeed", "cause"),
    [
        python("os._exit(3)", "status 3", id="exit"),
        python("time.sleep(600)", "time", id="timeout"),
        python("b'x' * 2**28", "128 MB", id="memory"),
        node("process.exit(3)", "status 3", id="exit"),
        node("new Promise(() => setTimeout(() => { throw Error('late') }))", "late", id="uncaught"),
        node("for (;;);", "time", id="timeout"),
        node("new Promise(() => {})", "time", id="never settles"),
        node("Buffer.alloc(2 ** 28, 1)", "128 MB", id="memory"),
    ],
)
def test_a_call_that_breaks_off_takes_only_its_worker(wsk, kind, misdeed, cause):
    limits = {"timeout": 1000 if cause == "time" else 60_000, "memory": 128}
    create(wsk, kind, MISBEHAVES[kind], limits=limits)
    pid = wsk.result("a")["pid"]
    error, activation = developer_error(wsk, {"do": misdeed})
    assert cause in error
    assert wsk.logs(activation)[0] == "stdout: begun"
    wait_for(lambda: not is_alive(pid))
    assert wsk.result("a")["pid"] != pid


@long
@needs_node
def test_a_node_that_ends_between_calls_costs_no_call(wsk, tmp_path):
    create(wsk, NODE, MISBEHAVES[NODE])
    gate = tmp_path / "gate"
    is_open = f"require('fs').existsSync({json.dumps(str(gate))})"
    leave = f"setInterval(() => {is_open} && process.exit(), 5)"
    pid = wsk.result("a", {"do": leave})["pid"]
    gate.touch()
    wait_for(lambda: not is_alive(pid))
    assert wsk.result("a")["pid"] != pid


@pytest.mark.parametrize(
    ("kind", "code", "limits", "cause"),
    [
        python("print('begun')\nimport time; time.sleep(600)", {"timeout": 100}, "time", id="hang"),
        python("print('begun')\nkept = b'x' * 2**28", {"memory": 128}, "128 MB", id="memory"),
        node(
            "console.log('begun'); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)",
            {"timeout": 100},
            "time",
            id="hang",
        ),
        node("console.log('begun'); Buffer.alloc(2 ** 28, 1)", {"memory": 128}, "128", id="memory"),
    ],
)
def test_loading_has_the_actions_limits(wsk, kind, code, limits, cause):
    create(wsk, kind, code, limits=limits)
    error, activation = developer_error(wsk)
    assert cause in error
    assert wsk.logs(activation) == ["stdout: begun"]


@pytest.mark.parametrize(
    ("kind", "work"),
    [
        python(
            "kept = b'x' * 2**26; end = time.process_time() + 0.2\n"
            "while time.process_time() < end: pass",
            id="usage",
        ),
        node(
            "Buffer.alloc(2 ** 26, 1); const from = process.cpuUsage();"
            "while (process.cpuUsage(from).user < 2e5);",
            id="usage",
        ),
    ],
)
def test_each_call_is_measured(wsk, kind, work):
    create(wsk, kind, MISBEHAVES[kind])
    busy, idle = usage(wsk, wsk.invoke("a", {"do": work})), usage(wsk, wsk.invoke("a"))
    assert idle["cpu_s"] < 0.15 < busy["cpu_s"]
    # Node itself holds up to 70 MB, by its version and when it last collected garbage.
    assert 60 * MB < busy["peak_memory_bytes"] < 192 * MB


@pytest.mark.parametrize(
    ("kind", "flood"),
    [
        python("for n in range(2000): print(n, 'x' * 999)", id="log"),
        node("for (let n = 0; n < 2000; n++) console.log(`${n}`, 'x'.repeat(999))", id="log"),
    ],
)
def test_a_log_is_cut_at_its_limit_with_a_warning(wsk, kind, flood):
    create(wsk, kind, MISBEHAVES[kind], limits={"logs": 1})
    *kept, warning = wsk.logs(wsk.invoke("a", {"do": flood}))
    assert sum(len(line.removeprefix("stdout: ")) + 1 for line in kept) in (MB, MB + 1)
    assert warning.startswith("stderr: Logs were truncated")
    assert wsk.logs(wsk.invoke("a")) == ["stdout: begun"]


@long
def test_a_log_of_several_megabytes_is_kept_whole(wsk):
    create(wsk, PYTHON, MISBEHAVES[PYTHON])
    lines = wsk.logs(wsk.invoke("a", {"do": "for n in range(6000): print('x' * 999, n)"}))
    assert len(lines) == 6001
    assert lines[-1].endswith(" 5999")


@long
def test_a_zip_that_would_write_outside_its_folder_is_refused(wsk):
    code = b64encode(zipped({"__main__.py": "", "../escaped": ""})).decode()
    reply = wsk.request("PUT", "actions/a", {"exec": {"kind": PYTHON, "code": code}})
    assert reply.status == 400
    assert "'../escaped'" in reply.json["error"]


@long
@needs_node
def test_packages_of_the_machine_are_found_on_node_path(user):
    user.write("modules/openwhisk/index.js", "module.exports = () => ({found: true})")
    wsk = Wsk(user.serve(env={"NODE_PATH": str(user.folder / "modules")}), "team")
    create(wsk, NODE, "const main = require('openwhisk')")
    assert wsk.result("a") == {"found": True}


@long
def test_a_machine_without_node_says_so(user):
    wsk = Wsk(user.serve(env={"PATH": str(user.folder)}), "team")
    create(wsk, NODE, "function main() {}")
    assert "install Node.js" in developer_error(wsk)[0]


@pytest.mark.parametrize("kind", [python(id="no cgroups"), node(id="no cgroups")])
def test_memory_is_limited_without_cgroups(user, kind):
    wsk = Wsk(user.serve("--no-cgroups"), "team")
    create(wsk, kind, MISBEHAVES[kind], limits={"memory": 128})
    greed = {PYTHON: "b'x' * 2**28", NODE: "Buffer.alloc(2 ** 28, 1)"}[kind]
    assert "128 MB" in developer_error(wsk, {"do": greed})[0]


@pytest.mark.parametrize("kind", [python(id="package"), node(id="package")])
def test_a_bindings_init_parameter_lasts_for_one_call(wsk, kind):
    wsk.ok("PUT", "packages/p", {})
    binding = {"namespace": wsk.namespace, "name": "p"}
    parameters = [{"key": "COLOUR", "value": "blue", "init": True}]
    wsk.ok("PUT", "packages/b", {"binding": binding, "parameters": parameters})
    wsk.action("p/a", dedent(ENVIRONMENT[kind]), kind)
    assert wsk.result("b/a")["COLOUR"] == "blue"
    assert "COLOUR" not in wsk.result("p/a")
