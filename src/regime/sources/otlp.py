"""Values in OTLP's JSON, which names the type of each."""

from typing import Any

_SCALARS = ("stringValue", "doubleValue", "boolValue", "bytesValue")


def plain_value(value: Any) -> Any:
    """Return a value without its wrapping. One that has none comes back as it is."""
    if not isinstance(value, dict) or len(value) != 1:
        return value
    ((kind, inner),) = value.items()
    if kind in _SCALARS:
        return inner
    if kind == "intValue":
        return int(inner)
    if kind == "arrayValue":
        return [plain_value(item) for item in inner.get("values") or ()]
    if kind == "kvlistValue":
        return plain_fields(inner.get("values") or ())
    return value


def plain_fields(pairs: Any) -> dict[str, Any]:
    """Return a list of keys and values as an object."""
    return {pair["key"]: plain_value(pair.get("value")) for pair in pairs}
