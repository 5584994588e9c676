"""As much of the Hugging Face Hub's HTTP API as listing and downloading take.

A file given as text is served by the Hub itself. One given as bytes is as in LFS: it redirects to a
signed URL at `cdn`, which must lead back to this server.
"""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

_PAGE = 3


class Hub(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions = {}
        self.downloads = []  # But for the cards.
        self.cdn = self.url
        self.next_pages = None  # Where a listing goes on, if not where it began.
        self.signature = 0  # The only one that is valid.
        self.token = None  # If set, every repository is private.
        self.blobs = {}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def commit(self, repo, files, *, configs=None, branch="main"):
        """`repo` is "datasets/org/name", or a model's "org/name"."""
        sha = hashlib.sha1(repr([files, configs]).encode()).hexdigest()
        if configs:  # JSON is YAML too.
            files = files | {"README.md": f"---\nconfigs: {json.dumps(configs)}\n---\n"}
        self.revisions[repo, branch] = self.revisions[repo, sha] = (sha, files)
        return sha


def _bytes(content):
    return content.encode() if isinstance(content, str) else content


def _blob_id(content):
    return hashlib.sha1(_bytes(content)).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path in self.server.blobs:
            is_signed = url.query == f"signature=a%2Fb{self.server.signature}"
            return self._send(self.server.blobs[url.path]) if is_signed else self._reply(403, "")
        if self.server.token and self.headers["Authorization"] != f"Bearer {self.server.token}":
            return self._reply(401, "", {"X-Error-Code": "RepoNotFound"})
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
        if isinstance(files[name], str):
            return self._send(files[name].encode(), headers)
        self.server.blobs[blob := f"/blobs/{_blob_id(files[name])}"] = files[name]
        location = f"{self.server.cdn}{blob}?signature=a%2Fb{self.server.signature}"
        return self._reply(302, "", {"Location": location, **headers})

    do_HEAD = do_GET

    def _list(self, files, path, cursor):
        folders = {name.rpartition("/")[0] for name in files} - {""}
        entries = [{"type": "directory", "path": name, "oid": "0"} for name in sorted(folders)] + [
            {"type": "file", "path": name, "size": len(_bytes(text)), "oid": _blob_id(text)}
            for name, text in files.items()
        ]
        server = self.server.next_pages or f"http://{self.headers['Host']}"
        link = {"Link": f'<{server}{path}?cursor={cursor + _PAGE}>; rel="next"'}
        more = cursor + _PAGE < len(entries)
        self._reply(200, json.dumps(entries[cursor : cursor + _PAGE]), link if more else {})

    def _send(self, content, headers=()):
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            return self._reply(200, content, headers)
        first, last = map(int, asked.groups())
        said = {"Content-Range": f"bytes {first}-{last}/{len(content)}", **dict(headers)}
        return self._reply(206, content[first : last + 1], said)

    def _reply(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(_bytes(body)), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(_bytes(body))

    def log_message(self, *_):
        pass
