"""Starting the gateway, and stopping it without dropping a request."""

import asyncio
import ctypes
import gc
import ipaddress
import logging
import os
import platform
import signal
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web

from regime.errors import InputError
from regime.gateway import asking
from regime.gateway.deployment import Deployment
from regime.gateway.interface import Interface
from regime.gateway.settings import Settings
from regime.gateway.state import State
from regime.gateway.upkeep import Upkeep
from regime.gateway.upstream import connections
from regime.runtime.names import ABSTAIN
from regime.runtime.price_notes import price_notes

_LAST_WRITES = 1  # seconds, after draining, for replies that are still on their way out
_DRAIN_PAUSE = 0.02  # seconds between two looks at what is still in hand
_BACKLOG = 4096  # connections that may wait to be accepted, so that a burst is not refused
_OBJECTS_A_COLLECTION = 20_000  # one reply's logprobs would set off Python's usual 700
# For glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_FREE_BYTES = 128_000_000
_LARGEST_REUSED_BYTES = 32_000_000

_say = logging.getLogger("regime")


def serve(path: Path, host: str, port: int) -> None:
    """Run a gateway until SIGTERM or Ctrl-C. A second one ends the wait for requests in hand."""
    settings = Settings.load(path)

    async def until_stopped() -> None:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        task = asyncio.current_task()

        def stopping() -> None:
            if stop.is_set() and task:
                task.cancel()
            stop.set()

        # Not loop.add_signal_handler, which loses a signal when the loop's wake-up pipe is full.
        for number in (signal.SIGTERM, signal.SIGINT):
            before = signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping))
            handlers.callback(signal.signal, number, before)
        async with running(settings, host, port):
            gc.freeze()  # or every full collection walks all that was imported
            gc.set_threshold(_OBJECTS_A_COLLECTION)
            await stop.wait()

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    _allow_many_connections()
    _reuse_large_buffers()
    with ExitStack() as handlers, suppress(asyncio.CancelledError, KeyboardInterrupt):
        asyncio.run(until_stopped())


@asynccontextmanager
async def running(
    settings: Settings, host: str = "127.0.0.1", port: int = 0
) -> AsyncIterator[tuple[str, State]]:
    """Start a gateway, and yield its base URL and its state. Leaving the block drains it."""
    key = _key(settings, host)
    async with connections() as http:
        state = State(settings, http)
        upkeep = Upkeep(state)
        interface = Interface(state, key)
        runner = web.AppRunner(
            interface.app(),
            handler_cancellation=True,
            access_log=None,
            shutdown_timeout=_LAST_WRITES,
        )
        await runner.setup()
        site = web.TCPSite(runner, host, port, backlog=_BACKLOG)
        with state.log:
            try:
                await upkeep.start()
                try:
                    await site.start()
                except (OSError, OverflowError) as error:
                    raise InputError(f"cannot listen on {host}, port {port}: {error}") from error
                url_host = f"[{host}]" if ":" in host else host
                url = f"http://{url_host}:{runner.addresses[0][1]}/v1"
                _introduce(state, url)
                yield url, state
                await site.stop()
                await _drain(interface, state)
            finally:
                await runner.cleanup()
                background = (*state.samples, *state.probes, *state.deletions)
                for task in background:
                    task.cancel()
                await asyncio.gather(*background, return_exceptions=True)
                await state.holders.written()
                await upkeep.stop()


def _introduce(state: State, url: str) -> None:
    """Tell the terminal what each route serves, and where the log is."""
    for name, route in state.routes.items():
        deployment, held = route.serving()
        _say.info('Serving controller %s at %s as model "%s".', deployment.id, url, name)
        if held == "pinned":
            _say.info("It is pinned, until `regime unpin`.")
            continue
        if held:
            _say.info("That is the baseline, until the pilot renews its lease.")
        for note in _notes(deployment):
            _say.info(note)
    settings = state.settings
    for note in price_notes(settings.models):
        _say.info(note)
    kept = {"none": "no", "sampled": "sampled requests'", "all": "all"}[settings.keep_text]
    _say.info("Logging to %s, with %s prompts and answers.", settings.log, kept)


async def _drain(interface: Interface, state: State) -> None:
    """Wait for the requests and samples in hand, for up to `limits.drain`."""
    interface.draining = True
    state.room.closing = True
    _say.info("Stopping, with %d requests in hand.", interface.in_flight)
    try:
        async with asyncio.timeout(state.settings.limits.drain):
            await asyncio.sleep(_DRAIN_PAUSE)  # for a request that has arrived and is not yet read
            while interface.in_flight or state.samples or state.deletions:
                await asyncio.sleep(_DRAIN_PAUSE)
    except TimeoutError:
        left = interface.in_flight, len(state.samples)
        _say.warning("Cut off %d requests and %d samples at limits.drain.", *left)


def _key(settings: Settings, host: str) -> str | None:
    """Return the key that callers must send. Only a gateway on loopback may have none."""
    if key := os.environ.get(settings.api_key_env, "").strip():
        return key
    if "api_key_env" in settings.model_fields_set:
        raise InputError("api_key_env: that environment variable is not set")
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = host == "localhost"
    if not loopback:
        raise InputError(
            f"--host {host}: anyone who can reach that address could spend on your models' keys. "
            f"Set {settings.api_key_env} to a secret, which callers then send as their API key"
        )
    return None


def _notes(deployment: Deployment) -> Iterator[str]:
    """Yield what someone who starts a gateway should know before traffic comes."""
    settings = deployment.settings
    if pilot := settings.pilot:
        yield (
            f"Its pilot sets what is sampled, within ${pilot.max_spend:g} in 24 hours. Run `regime pilot "
            f"{settings.path}` beside it, or nothing is learned."
        )
        return
    assert settings.controller
    if deployment.from_callers:
        yield f"Callers must send {', '.join(deployment.from_callers)} in {asking.SIGNALS}."
    if any(name.endswith(".agree") for name in deployment.reads):
        scorer = deployment.scorer
        among = f", among {', '.join(deployment.choices)}" if scorer == "choice" else ""
        yield f"Answers are compared by `scorer: {scorer}`{among}."
    if deployment.over_budget:
        yield f"By a rough estimate, {deployment.over_budget}. `regime monitor` measures the bill."
    if not deployment.verdict:
        yield "No verdict.json beside it names it, so the monitor cannot tell drift from training."
        has_a_verdict_file = settings.controller.with_name("verdict.json").exists()
        if not (deployment.controller.goal or has_a_verdict_file):
            yield "Nor can it watch the gain, or raise an alarm unless it is given a goal."
    if deployment.unchecked:
        yield (
            f"Nothing records how the table's {', '.join(deployment.unchecked)} was computed. Here "
            "it is over first tokens; a margin imported from lm-eval is not, and must not be served."
        )
    if unpriced := [name for name, entry in settings.models.items() if entry.price is None]:
        yield f"No price for {', '.join(unpriced)}: those calls' costs are logged as unknown."
    served = (*deployment.models, ABSTAIN)
    absent = [action for action in deployment.controller.actions if action not in served]
    if absent and settings.sample:
        yield f"Not in `models`, so never sampled, and in no refit: {', '.join(absent)}."
    extra = set(settings.models) - {*deployment.models, *settings.fallback, settings.grader}
    if extra and settings.sample:
        yield f"Not among the controller's actions, so never sampled: {', '.join(sorted(extra))}."


def _reuse_large_buffers() -> None:
    """Make glibc keep large buffers. To hand each picture's back, and map it again, doubles its cost."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE_BYTES)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)


def _allow_many_connections() -> None:
    """Raise the limit on open files. An open request holds two, and the usual limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else hard  # the most that macOS gives
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
