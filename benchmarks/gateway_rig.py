"""What the gateway's benchmarks share: servers as processes, and a client that costs little."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

HOST = "127.0.0.1"
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def server(
    command: list[object], port: int, folder: Path, health: str = "/health", **variables: str
) -> Iterator[psutil.Process]:
    """A process that answers on `port`. What it prints goes to a file in `folder`."""
    printed = folder / f"{port}.txt"
    with printed.open("wb") as out:
        process = subprocess.Popen(
            list(map(str, command)), stdout=out, stderr=out, cwd=folder, env=os.environ | variables
        )
    try:
        while not _answers(f"http://{HOST}:{port}{health}"):
            if process.poll() is not None:
                sys.exit(f"{command[0]} stopped:\n{printed.read_text()[-2000:]}")
            time.sleep(0.02)
        yield psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()


def serve(port: int, regime: list[object] | None = None) -> list[object]:
    return [*(regime or [sys.executable, "-m", "regime"]), "serve", "gateway.yaml", "--port", port]


def _answers(url: str) -> bool:
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except OSError:
        return False


def posted(body: object, headers: str = "", path: str = "/chat/completions") -> bytes:
    data = json.dumps(body).encode()
    head = f"POST /v1{path} HTTP/1.1\r\nhost: {HOST}\r\n{headers}"
    return (
        f"{head}content-type: application/json\r\ncontent-length: {len(data)}\r\n\r\n".encode()
        + data
    )


async def message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    """The head and the body of a request or a reply that states its length."""
    head = await reader.readuntil(b"\r\n\r\n")
    _, _, rest = head.lower().partition(b"content-length:")
    return head, await reader.readexactly(int(rest.split()[0]) if rest else 0)


async def ask(connection: Connection, request: bytes) -> bytes:
    """The head of a reply, which must be a success."""
    reader, writer = connection
    writer.write(request)
    head, body = await message(reader)
    if not head.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(head + body)
    return head


def whole(reply: object) -> bytes:
    data = json.dumps(reply).encode()
    head = f"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(data)}"
    return f"{head}\r\n\r\n".encode() + data
