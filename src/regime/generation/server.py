"""Starts `vllm serve` for one model, and always stops it."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from regime.errors import InputError
from regime.generation import limits
from regime.generation.settings import Model, Serving

_LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 20  # for a server to end by itself, before it is killed


def addresses(model: Model, serving: Serving) -> list[str]:
    """Return the addresses of a model's running servers; none if it must be started."""
    if model.base_url:
        return [model.base_url]
    replicas = serving.endpoints.get(model.name, ())
    return [url.rstrip("/").removesuffix("/v1") + "/v1" for url in replicas]


@contextmanager
def endpoints(model: Model, serving: Serving, logs: Path) -> Iterator[list[str]]:
    """Yield the model's addresses, or that of a server which lives as long as the block."""
    if running := addresses(model, serving):
        yield running
        return

    with socket.create_server((_LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    log = logs / f"vllm-{port}.log"
    logs.mkdir(parents=True, exist_ok=True)
    print(f"Starting {model.name}; its log is {log}", file=sys.stderr)
    # By default a SIGTERM would end this process without running the `finally` below.
    earlier_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with log.open("wb") as output:
            server = _start(command(model, serving, port), model, output.fileno())
        try:
            _await_port(server, port, serving.start_timeout, log)
            yield [f"http://{_LOOPBACK}:{port}/v1"]
        finally:
            _stop(server)
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)


def command(model: Model, serving: Serving, port: int) -> list[str]:
    """Return the command that serves a model. An option that the user gives replaces ours."""
    start = [
        word.replace("{model}", model.name).replace("{port}", str(port)) for word in serving.command
    ]
    start += ["--host", _LOOPBACK, "--revision", model.revision, "--generation-config", "vllm"]
    options = limits.server_options(model)
    if image_options := limits.image_options(model):
        options["--mm-processor-kwargs"] = json.dumps(image_options)
    arguments = serving.arguments.get(model.name, [])
    for name, value in options.items():
        if option_value([*start, *arguments], name) is None:
            start += [name, value]
    return start + arguments


def option_value(words: Sequence[str], name: str) -> str | None:
    """Return what follows an option, however vLLM lets it be spelt; None if it is not there."""
    for word, following in zip(words, [*words[1:], ""], strict=True):
        option, equals, value = word.partition("=")
        if option.replace("_", "-") == name:
            return value if equals else following
    return None


def _start(words: list[str], model: Model, output: int) -> subprocess.Popen[bytes]:
    environment = {"VLLM_NO_USAGE_STATS": "1", **os.environ}
    try:
        return subprocess.Popen(words, stdout=output, stderr=output, env=environment)
    except FileNotFoundError as error:
        raise InputError(
            f"replies of {model.name} are not in the cache, and `{words[0]}` is not installed. Run "
            'pip install -e ".[gpu]" in the checkout, or give the model a base_url.'
        ) from error


def _await_port(server: subprocess.Popen[bytes], port: int, seconds: float, log: Path) -> None:
    """Wait until the server listens, which vLLM does only once its model is loaded."""
    deadline = time.monotonic() + seconds
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((_LOOPBACK, port), timeout=1):
            return
        time.sleep(0.2)
    fate = f"was not ready in {seconds:g} s" if server.poll() is None else "exited while starting"
    last = log.read_text(errors="replace").strip().splitlines()[-1:]
    raise InputError(f"the server {fate}; see {log}. {' '.join(last)}")


def _stop(server: subprocess.Popen[bytes]) -> None:
    """Stop the server and its engine's processes, which are what holds the GPU."""
    family: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(server.pid)
        family = [parent, *parent.children(recursive=True)]
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                end(process)
        family = psutil.wait_procs(family, _GRACE_SECONDS)[1]
    server.wait()
