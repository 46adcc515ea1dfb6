"""A loopback server that replays replies recorded from vLLM 0.32.0, and faults on request.

As a script it stands in for `vllm serve`: replay.py PID_FILE MODEL PORT
"""

import json
import os
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

RECORDED = {
    path.stem: json.loads(path.read_text())
    for path in (Path(__file__).parents[1] / "recorded").glob("*.json")
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"object": "list", "data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append(body)
        self.server.keys.add(self.headers["Authorization"])
        time.sleep(self.server.delay)
        prompt = body["messages"][-1]["content"][-1]["text"]
        if "OVERFLOW" in prompt:
            return self.send(400, RECORDED["overflow"])
        if self.server.fails(len(self.server.asked)):
            return self.send(500, {"error": {"message": "EngineCore encountered an issue"}})
        reply = json.loads(json.dumps(RECORDED["samples" if body.get("n") else "chat"])) | {
            "model": body["model"]
        }
        for choice in reply["choices"]:
            self.server.edit(choice, prompt)
        return self.send(200, reply)

    def send(self, status, document):
        content = document if isinstance(document, bytes) else json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(
        self, models, port=0, fails=lambda count: False, edit=lambda choice, prompt: None, delay=0
    ):
        super().__init__(("127.0.0.1", port), Handler)
        self.models, self.fails, self.edit, self.delay = models, fails, edit, delay
        self.asked, self.keys, self.url = [], set(), f"http://127.0.0.1:{self.server_port}"


@contextmanager
def replaying(*models, **behaviour):
    with running(Server(models, **behaviour)) as server:
        yield server


@contextmanager
def running(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


if __name__ == "__main__":
    with Path(sys.argv[1]).open("a") as started:
        print(os.getpid(), file=started)
    Server([sys.argv[2]], int(sys.argv[3])).serve_forever()
