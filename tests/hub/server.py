"""A hub on loopback, with a second port for the host that keeps its large files.

Usage: server.py FOLDER. It prints its address, and serves what the folder holds:

    [datasets/]ORG/NAME/COMMIT/FILE   a repository's files
    [datasets/]ORG/NAME/refs/BRANCH   a commit
    [datasets/]ORG/NAME/gated         the token that may read its files
    faults                            lines of PATTERN ACTION [ARGUMENT]; each is used once
    log                               a line for each request: HOST METHOD PATH RANGE AUTHORIZATION

A fault's pattern is a glob for HOST:METHOD:PATH, where HOST is hub or store.
"""

import hashlib
import json
import sys
import threading
import time
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

ROOT = Path(sys.argv[1])
LARGE = {".safetensors", ".bin", ".parquet"}
MOST_SIBLINGS, PAGE = 1000, 400
lock = threading.Lock()
addresses = {}


class RefusalError(Exception):
    """A status, and the hub's code for it."""


def take_fault(request):
    path = ROOT / "faults"
    lines = path.read_text().splitlines() if path.exists() else []
    for line in lines:
        pattern, action, argument = [*line.split(" ", 2), ""][:3]
        if fnmatchcase(request, pattern):
            lines.remove(line)
            path.write_text("".join(f"{kept}\n" for kept in lines))
            return action, argument
    return None, None


def find_snapshot(repo, revision):
    if not (ROOT / repo).is_dir():
        raise RefusalError(401, "RepoNotFound")
    ref = ROOT / repo / "refs" / revision
    snapshot = ROOT / repo / (ref.read_text().strip() if ref.is_file() else revision)
    if not snapshot.is_dir():
        raise RefusalError(404, "RevisionNotFound")
    return snapshot


def git_hash(data):
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


def tree_entry(snapshot, path):
    name = str(path.relative_to(snapshot))
    if path.is_dir():
        return {"type": "directory", "path": name, "oid": "0" * 40}
    data = path.read_bytes()
    entry = {"type": "file", "path": name, "oid": git_hash(data), "size": len(data)}
    if path.suffix in LARGE:
        entry["lfs"] = {
            "oid": hashlib.sha256(data).hexdigest(),
            "size": len(data),
            "pointerSize": 1,
        }
    return entry


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        host, url = self.server.role, urlsplit(self.path)
        seen = [self.headers.get(name, "-") for name in ("Range", "Authorization")]
        with lock, open(ROOT / "log", "a") as log:
            print(host, self.command, url.path, *seen, file=log)
            self.action, self.argument = take_fault(f"{host}:{self.command}:{url.path}")
        try:
            self.route(host, url)
        except RefusalError as refusal:
            self.answer(refusal.args[0], {"X-Error-Code": refusal.args[1]})
        except ConnectionError:
            self.close_connection = True

    def do_HEAD(self):
        self.do_GET()

    def route(self, host, url):
        if self.action == "status":  # with its headers, as 429|Retry-After: 1
            status, *headers = self.argument.split("|")
            self.answer(int(status), dict(header.split(": ", 1) for header in headers))
        elif self.action == "body":
            self.answer(200, {}, self.argument.encode())
        elif host == "store":
            self.send_file((ROOT / unquote(url.path[1:])).read_bytes(), {})
        elif url.path.startswith("/api/"):
            self.send_list(url)
        else:
            self.resolve(url.path[1:])

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        if self.action not in ("cut", "pause"):
            self.wfile.write(body)
            return
        self.close_connection = True
        self.wfile.write(body[: int(self.argument)])
        if self.action == "pause":  # until the test makes the file "go"
            while not (ROOT / "go").exists():
                time.sleep(0.05)
            self.wfile.write(body[int(self.argument) :])

    def send_list(self, url):
        kind, org, name, what, revision = url.path.split("/")[2:]
        repo = f"datasets/{org}/{name}" if kind == "datasets" else f"{org}/{name}"
        snapshot = find_snapshot(repo, unquote(revision))
        paths, headers = sorted(snapshot.rglob("*")), {}
        if what == "revision":
            files = [{"rfilename": str(p.relative_to(snapshot))} for p in paths if p.is_file()]
            answer = {
                "id": f"{org}/{name}",
                "sha": snapshot.name,
                "siblings": files[:MOST_SIBLINGS],
            }
        else:
            first = int(parse_qs(url.query).get("cursor", [0])[0])
            answer = [tree_entry(snapshot, path) for path in paths[first : first + PAGE]]
            if first + PAGE < len(paths):
                headers["Link"] = (
                    f'<{addresses["hub"]}{url.path}?cursor={first + PAGE}>; rel="next"'
                )
        self.answer(200, headers, json.dumps(answer).encode())

    def resolve(self, path):
        repo, rest = path.split("/resolve/")
        revision, name = map(unquote, rest.split("/", 1))
        snapshot, gate = find_snapshot(repo, revision), ROOT / repo / "gated"
        if gate.exists() and self.headers["Authorization"] != f"Bearer {gate.read_text().strip()}":
            raise RefusalError(403 if self.headers["Authorization"] else 401, "GatedRepo")
        if not (snapshot / name).is_file():
            raise RefusalError(404, "EntryNotFound")
        data, headers = (snapshot / name).read_bytes(), {"X-Repo-Commit": snapshot.name}
        if Path(name).suffix not in LARGE:
            self.send_file(data, {**headers, "ETag": f'"{git_hash(data)}"'})
            return
        headers["X-Linked-Etag"] = f'"{hashlib.sha256(data).hexdigest()}"'
        headers["X-Linked-Size"] = len(data)
        headers["Location"] = f"{addresses['store']}/{repo}/{snapshot.name}/{quote(name)}?signed"
        self.answer(302, headers)

    def send_file(self, data, headers):
        if self.action == "flip":
            data = data[:-1] + bytes([data[-1] ^ 1])
        if self.action == "longer":
            data += b"more"
        if not self.headers["Range"] or self.action == "whole":
            self.answer(200, headers, data)
            return
        first = int(self.headers["Range"].removeprefix("bytes=").split("-")[0])
        headers["Content-Range"] = f"bytes {first}-{len(data) - 1}/{len(data)}"
        self.answer(206, headers, data[first:])


def main():
    for role in ("store", "hub"):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.role = role
        server.handle_error = lambda *_: None  # a client that is killed resets its connection
        addresses[role] = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
    print(addresses["hub"], flush=True)
    threading.Event().wait()


main()
