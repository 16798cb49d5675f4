"""An ordinary Flask app. It knows nothing of Roost."""

import hashlib
import hmac

from flask import Flask, Response, jsonify, redirect, request, url_for

app = Flask(__name__)


@app.route("/echo/<path:rest>", methods=["GET", "POST", "PUT", "DELETE", "PURGE"])
def echo(rest):
    return {
        "method": request.method,
        "path": [rest, request.query_string.decode()],
        "scheme": request.scheme,
        "client": request.remote_addr,
        "headers": sorted(request.headers.items()),
        "body": hashlib.sha256(request.get_data()).hexdigest(),
    }


@app.post("/orders")
def order():
    return request.get_json()


@app.post("/upload")
def upload():
    file = request.files["file"]
    return [file.filename, request.form["note"], hashlib.sha256(file.read()).hexdigest()]


@app.post("/signed")
def signed():
    own = hmac.new(b"made-up", request.get_data(), "sha256").hexdigest()
    return "", 204 if own == request.headers["x-signature"] else 403


@app.get("/moved")
def moved():
    return redirect(url_for("echo", rest="here", _external=True), 307)


@app.get("/cookies")
def cookies():
    response = jsonify(request.cookies)
    response.set_cookie("one", "1", httponly=True)
    response.set_cookie("two", "a b", samesite="strict")
    return response


@app.get("/download")
def download():
    chunks = (bytes([number]) * 2**20 for number in range(int(request.args["mb"])))
    return Response(chunks, mimetype="application/octet-stream")


@app.get("/broken")
def broken():
    raise ValueError("on purpose")
