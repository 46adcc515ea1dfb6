"""Drawing a study's sample from a large production log. `python benchmarks/production_logs.py [REQUESTS]`."""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

Json = dict[str, Any]
TOOL = {
    "name": "count_stock",
    "parameters": {"type": "object", "properties": {"shelf": {"type": "integer"}}},
}
TOOLS = [{"type": "function", "function": TOOL}]
USAGE = {"prompt_tokens": 120, "completion_tokens": 30, "total_tokens": 150}
MOMENTS = {"start_time": "2026-01-01 10:00:00.000000", "end_time": "2026-01-01 10:00:01.500000"}


def chat(n: int) -> tuple[list[Json], Json]:
    """A request's messages, and its reply."""
    system = {"role": "system", "content": "You answer questions about a storeroom. " * 8}
    said = {
        "role": "assistant",
        "content": f"Shelf {n} holds {n % 7} boxes, and has room for more.",
    }
    return [system, {"role": "user", "content": f"How many boxes are on shelf {n}?"}], said


def completion(n: int) -> Json:
    choice = {"index": 0, "message": chat(n)[1], "finish_reason": "stop"}
    return {
        "id": f"c-{n}",
        "object": "chat.completion",
        "model": "large",
        "choices": [choice],
        "usage": USAGE,
    }


def litellm(n: int) -> list[Json]:
    about = {"id": f"c-{n}", "trace_id": f"t{n}", "call_type": "acompletion", "status": "success"}
    timed = {"startTime": 1767261600.0, "endTime": 1767261601.5, "model": "large"}
    asked = {"messages": chat(n)[0], "model_parameters": {"tools": TOOLS}}
    return [about | timed | asked | {"response": completion(n)}]


def langfuse(n: int) -> list[Json]:
    about = {
        "id": f"c-{n}",
        "trace_id": f"t{n}",
        "type": "GENERATION",
        "provided_model_name": "large",
    }
    texts = {
        "input": json.dumps({"messages": chat(n)[0], "tools": TOOLS}),
        "output": json.dumps(chat(n)[1]),
    }
    return [about | MOMENTS | texts | {"usage_details": {"input": 120, "output": 30, "total": 150}}]


def langsmith(n: int) -> list[Json]:
    inputs = {"messages": chat(n)[0], "tools": TOOLS, "model": "large"}
    return [
        {"id": f"c-{n}", "run_type": "llm", **MOMENTS, "inputs": inputs, "outputs": completion(n)}
    ]


def braintrust(n: int) -> list[Json]:
    about = {"id": f"c-{n}", "span_id": f"s{n}", "span_attributes": {"type": "llm"}}
    call = {"input": chat(n)[0], "output": completion(n)["choices"], "metrics": USAGE}
    return [about | call | {"metadata": {"model": "large", "tools": TOOLS}}]


def batch(n: int) -> list[Json]:
    body = {"model": "large", "messages": chat(n)[0], "tools": TOOLS}
    asked = {"custom_id": f"c-{n}", "method": "POST", "url": "/v1/chat/completions", "body": body}
    return [asked, {"custom_id": f"c-{n}", "response": {"status_code": 200, "body": completion(n)}}]


def stored(n: int) -> list[Json]:
    sent = [{"id": f"c-{n}-{at}", **message} for at, message in enumerate(chat(n)[0])]
    return [completion(n) | {"tools": TOOLS}, {"object": "list", "data": sent, "has_more": False}]


def opentelemetry(n: int) -> list[Json]:
    def parts(*messages: Json) -> str:
        return json.dumps(
            [
                {"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]}
                for m in messages
            ]
        )

    texts = {
        "operation.name": "chat",
        "request.model": "large",
        "input.messages": parts(*chat(n)[0]),
        "output.messages": parts(chat(n)[1]),
        "tool.definitions": json.dumps([{"type": "function", **TOOL}]),
    }
    values = {key: {"stringValue": text} for key, text in texts.items()}
    values |= {"usage.input_tokens": {"intValue": "120"}, "usage.output_tokens": {"intValue": "30"}}
    attributes = [{"key": f"gen_ai.{key}", "value": value} for key, value in values.items()]
    span = {"traceId": f"t{n}", "spanId": f"c-{n}", "attributes": attributes}
    return [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}]


SHAPES = (litellm, langfuse, langsmith, braintrust, batch, stored, opentelemetry)


def write(path: Path, shape: Any, requests: int) -> None:
    """From one request's text, since building each would take longer than reading it."""
    pattern = "".join(json.dumps(record) + "\n" for record in shape(987654321))
    with path.open("w") as file:
        file.writelines(pattern.replace("987654321", str(n)) for n in range(requests))


def measure(path: str) -> None:
    from regime.sources.reading import read

    start = time.process_time()
    requests = read(Path(path), limit=2000).requests
    seconds = time.process_time() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    size = Path(path).stat().st_size / 1e6
    print(
        f"{requests:>9,} requests {size:6.0f} MB {seconds:5.1f} s of CPU {memory:4.0f} MB of memory"
    )


if __name__ == "__main__":
    most = int([*sys.argv, "1000000"][1])
    with TemporaryDirectory() as folder:
        for shape in SHAPES:
            for requests in (most // 10, most):
                write(path := Path(folder, "log.jsonl"), shape, requests)
                print(f"{shape.__name__:14}", end="", flush=True)
                code = f"import production_logs; production_logs.measure({str(path)!r})"
                subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)
