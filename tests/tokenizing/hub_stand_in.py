"""As much of the Hugging Face Hub's HTTP API as listing and downloading take."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

_PAGE = 3


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions = {}
        self.downloads = []  # But for the cards.
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def commit(self, repo, files, *, configs=None, branch="main"):
        """`repo` is "datasets/org/name", or a model's "org/name"."""
        sha = hashlib.sha1(repr([files, configs]).encode()).hexdigest()
        if configs:  # JSON is YAML too.
            files = files | {"README.md": f"---\nconfigs: {json.dumps(configs)}\n---\n"}
        self.revisions[repo, branch] = self.revisions[repo, sha] = (sha, files)
        return sha


def _blob_id(text):
    return hashlib.sha1(text.encode()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        route = re.fullmatch(
            r"(?:/api)?/((?:datasets/)?[^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?",
            url.path,
        )
        if not route:
            return self._reply(404, "")
        repo, verb, revision, name = (unquote(part or "") for part in route.groups())
        if (repo, revision or "main") not in self.server.revisions:
            code = "Revision" if (repo, "main") in self.server.revisions else "Repo"
            return self._reply(404, "", {"X-Error-Code": f"{code}NotFound"})
        sha, files = self.server.revisions[repo, revision or "main"]
        if verb == "tree":
            return self._list(files, url.path, int(parse_qs(url.query).get("cursor", [0])[0]))
        if verb != "resolve":
            info = {"id": repo.removeprefix("datasets/"), "sha": sha}
            return self._reply(200, json.dumps(info))
        if name not in files:
            return self._reply(404, "", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": sha})
        if self.command == "GET" and name != "README.md":
            self.server.downloads.append(name)
        headers = {"X-Repo-Commit": sha, "ETag": f'"{_blob_id(files[name])}"'}
        return self._reply(200, files[name], headers)

    do_HEAD = do_GET

    def _list(self, files, path, cursor):
        folders = {name.rpartition("/")[0] for name in files} - {""}
        entries = [{"type": "directory", "path": name, "oid": "0"} for name in sorted(folders)] + [
            {"type": "file", "path": name, "size": len(text.encode()), "oid": _blob_id(text)}
            for name, text in files.items()
        ]
        link = {"Link": f'<{self.server.url}{path}?cursor={cursor + _PAGE}>; rel="next"'}
        more = cursor + _PAGE < len(entries)
        self._reply(200, json.dumps(entries[cursor : cursor + _PAGE]), link if more else {})

    def _reply(self, status, text, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(text.encode()), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
