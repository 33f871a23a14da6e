"""A small Hub on loopback, with as much of the API as the real client calls here."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_loopbacktoken"
_REPO_PATH = re.compile(
    r"(?:/api(?:/models)?)?/((?:spaces/|datasets/)?[^/]+/[^/]+)"
    r"(?:/(\w[\w-]*))?(?:/([^/]+))?(?:/(.*))?"
)


class Refusal(Exception):
    def __init__(self, status, code=""):
        self.status, self.code = status, code


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)  # oid to files, oldest first
    tags: dict = field(default_factory=dict)

    @property
    def head(self):
        return list(self.commits)[-1]

    def commit(self, files):
        """A file whose content is None is deleted."""
        before = self.commits[self.head] if self.commits else {}
        oid = hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()
        self.commits[oid] = {k: v for k, v in (before | files).items() if v is not None}
        return oid

    @property
    def files(self):
        return self.commits[self.head]

    def resolve(self, revision):
        oid = self.head if revision == "main" else self.tags.get(revision, revision)
        if oid not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return oid


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.requests = {}, {}, []  # a Space's id starts with spaces/
        self.is_free = False  # the account
        self.moved = {}  # from a repo's old path in the API to its new one
        self.fail = lambda method, path: False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def host(self, repo_id, folder):
        repo = self.repos.setdefault(repo_id, Repo(private=False))
        repo.commit({path.name: path.read_bytes() for path in folder.iterdir()})


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, status, self.extra = urlsplit(self.path).path, 200, {}
        self.server.requests.append((self.command, path))
        try:
            if self.server.fail(self.command, path):
                raise Refusal(400)  # the client would retry a 500, with long pauses
            answer = self.route(path)
        except Refusal as refusal:
            status, answer = refusal.status, {"error": "refused", "url": self.extra.pop("url", "")}
            self.extra["X-Error-Code"] = refusal.code
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {**self.extra, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def route(self, path):
        self.signed_in = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if self.command == "PUT":
            self.server.blobs[path.rsplit("/", 1)[1]] = self.body
            return {}
        if path == "/api/validate-yaml":
            return {}
        if self.command == "POST" and not self.signed_in:
            raise Refusal(401)
        if path == "/api/repos/create":
            return self.create(json.loads(self.body))
        if path.endswith("/objects/batch"):
            return self.batch(json.loads(self.body)["objects"])
        if path in self.server.moved:
            self.extra["Location"] = self.server.moved[path]
            raise Refusal(307)
        parts = _REPO_PATH.fullmatch(path)
        repo = self.server.repos.get(parts and parts[1])
        if not repo or (repo.private and not self.signed_in):
            raise Refusal(404, "RepoNotFound")
        oid = repo.resolve(unquote(parts[3] or "main"))
        action = getattr(self, f"on_{parts[2] or 'revision'}".replace("-", "_"))
        return action(parts[1], repo, oid, unquote(parts[4] or ""))

    def create(self, request):
        repo_id = f"{request.get('organization') or 'me'}/{request['name']}"
        if request.get("type") == "space":
            assert request["sdk"] == "gradio"
            if self.server.is_free and request.get("hardware") != "zero-a10g":
                raise Refusal(402)
            repo_id = f"spaces/{repo_id}"
        url = f"{self.server.url}/{repo_id}"
        if repo_id in self.server.repos:
            self.extra["url"] = url
            raise Refusal(409)
        private = request.get("private") or request.get("visibility") == "private"
        self.server.repos[repo_id] = Repo(private)
        self.server.repos[repo_id].commit({".gitattributes": b""})
        return {"url": url}

    def batch(self, objects):
        def upload(item):
            return {"actions": {"upload": {"href": f"{self.server.url}/lfs/{item['oid']}"}}}

        return {"transfer": "basic", "objects": [item | upload(item) for item in objects]}

    def on_revision(self, repo_id, repo, oid, _):
        return {
            "id": "/".join(repo_id.split("/")[-2:]),
            "private": repo.private,
            "sha": oid,
            "siblings": [{"rfilename": n} for n in repo.commits[oid]],
        }

    def on_tree(self, repo_id, repo, oid, folder):
        if folder and not any(name.startswith(f"{folder}/") for name in repo.commits[oid]):
            raise Refusal(404, "EntryNotFound")
        return [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in repo.commits[oid].items()
            if name.startswith(folder)
        ]

    def on_paths_info(self, repo_id, repo, oid, _):
        paths = parse_qs(self.body.decode())["paths"]
        return [file for file in self.on_tree(repo_id, repo, oid, "") if file["path"] in paths]

    def on_refs(self, repo_id, repo, oid, _):
        def refs(kind, targets):
            return [
                {"name": n, "ref": f"refs/{kind}/{n}", "targetCommit": t}
                for n, t in targets.items()
            ]

        return {
            "branches": refs("heads", {"main": oid}),
            "tags": refs("tags", repo.tags),
            "converts": [],
        }

    def on_commits(self, repo_id, repo, oid, _):
        about = {"authors": [], "date": "2026-01-01T00:00:00.000Z", "title": "", "message": ""}
        return [{"id": each, **about} for each in reversed(repo.commits)]

    def on_resolve(self, repo_id, repo, oid, name):
        self.extra["X-Repo-Commit"] = oid
        if name not in repo.commits[oid]:
            raise Refusal(404, "EntryNotFound")
        self.extra["ETag"] = f'"{hashlib.sha1(repo.commits[oid][name]).hexdigest()}"'
        return repo.commits[oid][name]

    def on_preupload(self, repo_id, repo, oid, _):
        def mode(path):
            return "lfs" if path.endswith(".safetensors") else "regular"

        paths = [file["path"] for file in json.loads(self.body)["files"]]
        return {"files": [{"path": p, "uploadMode": mode(p), "shouldIgnore": False} for p in paths]}

    def on_commit(self, repo_id, repo, oid, _):
        header, *lines = (json.loads(line)["value"] for line in self.body.splitlines())
        if header.get("parentCommit", oid) != oid:
            raise Refusal(412)

        def content(line):
            if "oid" in line:
                return self.server.blobs[line["oid"]]
            return base64.b64decode(line["content"]) if "content" in line else None

        oid = repo.commit({line["path"]: content(line) for line in lines})
        return {"commitOid": oid, "commitUrl": f"{self.server.url}/{repo_id}/commit/{oid}"}

    def on_tag(self, repo_id, repo, oid, _):
        if (name := json.loads(self.body)["tag"]) in repo.tags:
            raise Refusal(409)
        repo.tags[name] = oid
        return {}
