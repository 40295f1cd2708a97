"""A stand-in for a self-hosted W&B server, on a port of the loopback interface."""

import base64
import gzip
import json
import re
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from commands import command

KEY = "k" * 40
ENTITY = "team"


@dataclass
class Run:
    """What the server holds of one run. `lines` has the history's rows by their offset."""

    config: dict = field(default_factory=dict)
    lines: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    exit_code: int | None = None

    @property
    def history(self):
        return [json.loads(line) for _, line in sorted(self.lines.items())]

    @property
    def steps(self):
        """The training steps, in the history's order."""
        return [row["train/step"] for row in self.history if "train/step" in row]


class Server(ThreadingHTTPServer):
    """Set `fault` to "hang" or to an HTTP status, or call `stop` to have connections refused."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.fault, self.stopped = None, threading.Event()
        self.requests, self.runs, self.uploads = [], defaultdict(Run), {}
        self.artifacts, self.used, self.views = [], [], []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients are killed in the middle of their requests."""

    def stream(self, name, content):
        run, files = self.runs[name], content.get("files", {})
        if chunk := files.get("wandb-history.jsonl"):
            run.lines |= dict(enumerate(chunk["content"], chunk["offset"]))
        if chunk := files.get("wandb-summary.json"):
            run.summary = json.loads(chunk["content"][-1])
        if content.get("complete"):
            run.exit_code = content.get("exitcode")
        return {"exitcode": None, "limits": {}}

    def graphql(self, query, variables):
        """The answer to a query, which is told by the first field that it asks for."""
        asked = re.search(r"(?:query|mutation)[^{]*\{\s*(\w+)", query)[1]
        answer = getattr(self, "_" + re.sub("([A-Z])", r"_\1", asked).lower(), None)
        return {"data": {asked: answer and answer(variables)}}

    def _viewer(self, _):
        names = {"id": "user", "entity": ENTITY, "username": "user", "flags": "{}"}
        return names | {"teams": {"edges": []}}

    def _server_info(self, _):
        return {"features": []}

    def _model(self, variables):
        project = {"id": "project", "name": "latentinv", "entity": {"id": "team", "name": ENTITY}}
        if not (run := self.runs.get(variables.get("name"))):
            return project | {"bucket": None}
        bucket = {
            **{"id": variables["name"], "name": variables["name"], "eventsTail": "[]"},
            **{"historyLineCount": len(run.lines), "eventsLineCount": 0, "logLineCount": 0},
            "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
            "summaryMetrics": json.dumps(run.summary),
            "config": json.dumps(run.config),
            "wandbConfig": json.dumps({"t": {}}),
        }
        return project | {"bucket": bucket}

    def _upsert_bucket(self, variables):
        name = variables.get("name") or variables["id"]
        run, project = self.runs[name], self._model({})
        run.config = json.loads(variables.get("config") or "null") or run.config
        return {"bucket": {"id": name, "name": name, "displayName": name, "project": project}}

    def _target(self, name):
        return {"id": name, "uploadUrl": f"{self.url}/upload/{name}", "uploadHeaders": []}

    def _create_run_files(self, variables):
        files = [self._target(name) | {"name": name} for name in variables["files"]]
        return {"runID": variables["run"], "uploadHeaders": [], "files": files}

    def _create_artifact(self, variables):
        name = variables["input"]["artifactCollectionName"]
        state = "COMMITTED" if name in self.artifacts else "PENDING"
        return {"artifact": {"id": name, "state": state, "artifactSequence": {}}}

    def _create_artifact_manifest(self, _):
        return {"artifactManifest": {"id": "manifest", "file": self._target("manifest")}}

    _update_artifact_manifest = _create_artifact_manifest

    def _create_artifact_files(self, variables):
        nodes = [
            self._target(file["name"]) | {"artifact": {"id": file["artifactID"]}}
            for file in variables["input"]["artifactFiles"]
        ]
        return {"files": {"edges": [{"node": node} for node in nodes]}}

    def _commit_artifact(self, variables):
        self.artifacts.append(name := variables.get("input", variables)["artifactID"])
        return {"artifact": {"id": name, "digest": ""}}

    def _use_artifact(self, variables):
        self.used.append(name := variables.get("input", variables)["artifactID"])
        return {"artifact": {"id": name}}

    def _artifact(self, variables):
        name = variables["id"]
        sequence = {"name": name, "project": self._model({}) | {"internalId": "project"}}
        return {
            **{"__typename": "Artifact", "id": name, "state": "COMMITTED", "versionIndex": 0},
            "artifactSequence": sequence | {"__typename": "ArtifactSequence"},
            **{"artifactType": {"name": "prior"}, "description": None, "metadata": None},
            **{"ttlDurationSeconds": -1, "ttlIsInherited": False, "tags": [], "aliases": []},
            **{"historyStep": None, "size": 1, "digest": "", "commitHash": "", "fileCount": 1},
            **{"createdAt": "2025-01-01T00:00:00", "updatedAt": None},
        }

    def _upsert_view(self, variables):
        self.views.append(json.loads(variables["spec"]))
        return {"view": {"id": "view", "name": variables["name"], "updatedAt": None}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append(self.path)
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        key = base64.b64encode(f"api:{KEY}".encode()).decode()
        if server.fault == "hang":
            server.stopped.wait()
        elif server.fault:
            self._answer(server.fault, {"error": "the server has a fault"})
        elif self.command == "PUT":
            server.uploads[self.path.removeprefix("/upload/")] = body
            self._answer(200, {})
        elif self.headers.get("Authorization") != f"Basic {key}":
            self._answer(401, {"error": "the key is not valid"})
        elif self.path.endswith("/file_stream"):
            self._answer(200, server.stream(self.path.split("/")[-2], json.loads(body)))
        else:
            content = json.loads(body)
            self._answer(200, server.graphql(content["query"], content.get("variables") or {}))

    do_PUT = do_POST

    def _answer(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Requests are listed in `Server.requests` instead."""


def log_in(home, server):
    """Store the key as `wandb login --host` does, and return the variables that name the server."""
    (home / ".netrc").write_text(f"machine {server.host}\n  login user\n  password {KEY}\n")
    (home / ".netrc").chmod(0o600)
    return {"WANDB_BASE_URL": server.url}


def offline_folders(home):
    return sorted((home / "outputs/wandb").glob("offline-run-*"))


def sync(home, server, folders=None):
    """Upload offline runs, by default all that jobs have left in the working folder `home`."""
    folders = folders or offline_folders(home)
    command(home, "sync", *folders, name="wandb", variables=log_in(home, server))
