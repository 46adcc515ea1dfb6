"""A pilot's life in about two minutes, with no network: the real gateway and pilot, and the models of mock_world.py."""

import json
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import mock_world
import typer

BURST = 1000  # requests, between two of the pilot's looks


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return int(listening.getsockname()[1])


def main(out: Path = Path("regime-out/pilot"), requests: int = 10_000) -> None:
    """Send so many requests. Then make the small model worse, and go on until the pilot has noticed."""
    models, gateway, regime = free_port(), free_port(), [sys.executable, "-m", "regime"]
    entries = {
        name: {"name": name, "base_url": f"http://127.0.0.1:{models}", "price": price}
        for name, price in (mock_world.PRICES | {"grader": (0.1, 0.4)}).items()
    }
    goal = {"baseline": "large", "max_drop": "3%", "max_spend": 20}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        path = Path(folder) / "gateway.yaml"
        path.write_text(json.dumps({"models": entries, "grader": "grader", "pilot": goal}))
        for command in (
            [sys.executable, mock_world.__file__, "models", f"--port={models}"],
            [*regime, "serve", str(path), f"--port={gateway}"],
        ):
            process = running.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            running.callback(process.terminate)
        mock_world.traffic(0, port=models)  # waits for them
        print("The goal: at most 3 points less accurate than large. There is no data yet.\n")
        print(f"{'requests':>8}  {'stage':<11}  {'bill now':>8}  {'saved, net':>10}")

        def burst(sent: int) -> str:
            mock_world.traffic(BURST, sent, gateway)
            look = [*regime, "pilot", str(path), "--once", "--out", str(out)]
            subprocess.run(look, check=True, stdout=subprocess.DEVNULL)
            own = json.loads((out / "pilot.json").read_text())["routes"]["regime"]
            figures = f"{own['bill_share']:>8.0%}  {own['net_saved']:>+10.2f}"
            print(f"{own['requests']:>8,}  {own['stage']:<11}  {figures}", flush=True)
            return str(own["stage"])

        for sent in range(0, requests, BURST):
            burst(sent)
        print("\nNow small is replaced with a worse version, which is as sure of itself.\n")
        mock_world.degrade("small", models)
        for sent in range(requests, requests + 30 * BURST, BURST):
            if burst(sent) != "serving":
                break
    print(f"\nOpen {out / 'pilot.html'}")


if __name__ == "__main__":
    typer.run(main)
