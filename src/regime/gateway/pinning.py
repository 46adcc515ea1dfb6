"""`regime pin` and `regime unpin`, for the full install and the slim one. Each returns what to print."""

from pathlib import Path

from regime.errors import InputError
from regime.gateway import heartbeats, pins
from regime.gateway.settings import Settings


def pin(gateway: Path, target: str, route_name: str | None) -> str:
    route = _route(gateway, route_name)
    pins.write_pin(route, target)
    lines = [
        f"Pinned {route.name} to {target}. Its gateways follow within a second, and nothing watches a pin."
    ]
    if not heartbeats.is_served(route):
        lines.append(
            f"No gateway serves this route from the folder {route.log} now; the next to start follows the pin."
        )
    clauses = (*heartbeats.refusals(route), *heartbeats.trouble(route))
    lines += [f"warning: {clause}" for clause in clauses]
    return "\n".join(lines)


def unpin(gateway: Path, route_name: str | None) -> str:
    route = _route(gateway, route_name)
    try:
        pins.pin_path(route).unlink()
    except FileNotFoundError:
        return f"{route.name} was not pinned."
    usual = "pilot" if route.pilot else "controller"
    return f"Unpinned {route.name}. Its {usual} decides again within a second."


def _route(gateway: Path, name: str | None) -> Settings:
    """Return the named route, or the only one. A guess among several could move another team's traffic."""
    routes = Settings.load(gateway).each_route()
    if name is None and len(routes) == 1:
        return next(iter(routes.values()))
    if name is None:
        raise InputError(f"{gateway} has several routes; give --route, one of {', '.join(routes)}")
    if name not in routes:
        raise InputError(f"--route {name}: the routes are {', '.join(routes)}")
    return routes[name]
