"""A loopback server that refuses what OpenAI refuses, in OpenAI's words.

The fields that it knows are those of the `openai` package, which is generated from OpenAI's
specification. A model's name sets its habits: one that starts with "o" reasons, as the o-series
does, and "lax" ignores `n`, logprobs and forms, as some local servers do.
"""

import json
import math
import time

from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

from support.replay import Handler, Server, running

FIELDS = set(CompletionCreateParamsNonStreaming.__annotations__)
KEY = "sk-test-0123456789abcdef"
READ, WRITTEN, CACHED, REASONED = 100, 10, 40, 50
# What LiteLLM 1.108 answers, with status 400, to a wrong key and to a wrong model.
LITELLM = {
    401: {"message": "No connected db.", "type": "no_db_connection", "code": "400"},
    404: {"message": "/chat/completions: Invalid model name passed in model=m.", "code": "400"},
}


def error(status, message, param=None, code=None):
    return status, {"error": {"message": message, "param": param, "code": code}}


def unsupported(name, more=""):
    message = f"Unsupported parameter: '{name}' is not supported with this model.{more}"
    return error(400, message, name, "unsupported_parameter")


def refusal(body):
    if unknown := sorted(body.keys() - FIELDS):
        return error(400, f"Unrecognized request arguments supplied: {', '.join(unknown)}")
    if "top_logprobs" in body and not (body.get("logprobs") and 0 <= body["top_logprobs"] <= 20):
        return error(400, "Invalid value for 'top_logprobs'.", "top_logprobs")
    form = body.get("response_format", {}).get("json_schema")
    if form and form["schema"].get("additionalProperties") is not False:
        return error(400, "'additionalProperties' is required to be false.", "response_format")
    if "OVERFLOW" in str(body["messages"]):
        message = "This model's maximum context length is 128000 tokens."
        return error(400, message, "messages", "context_length_exceeded")
    if not body["model"].startswith("o"):
        return None
    if "max_tokens" in body:
        return unsupported("max_tokens", " Use 'max_completion_tokens' instead.")
    if body.get("temperature", 1) != 1:
        message = "Unsupported value: 'temperature' does not support 0 with this model."
        return error(400, message, "temperature", "unsupported_value")
    if body.get("logprobs"):
        return error(403, "You are not allowed to request logprobs from this model")
    return next((unsupported(n) for n in ("top_p", "presence_penalty", "n") if n in body), None)


def completion(body, answer):
    """`answer` is a text, or fields of the choice."""
    lax, reasoned = body["model"].startswith("lax"), REASONED * body["model"].startswith("o")
    choice = {"message": {"content": answer}, "finish_reason": "stop", "logprobs": None}
    if not isinstance(answer, str):
        choice |= answer
    elif body.get("logprobs") and not lax:
        top = [
            {"token": answer, "logprob": math.log(0.8)},
            {"token": "?", "logprob": math.log(0.1)},
        ]
        choice["logprobs"] = {"content": [top[0] | {"top_logprobs": top}]}
    count = 1 if lax else body.get("n", 1)
    usage = {
        "prompt_tokens": READ,
        "completion_tokens": count * WRITTEN + reasoned,
        "total_tokens": READ + count * WRITTEN + reasoned,
        "prompt_tokens_details": {"cached_tokens": CACHED},
        "completion_tokens_details": {"reasoning_tokens": reasoned},
    }
    return {"model": f"{body['model']}-2024-07-18", "choices": [choice] * count, "usage": usage}


class Host(Handler):
    def do_GET(self):
        self.send(
            200, {"data": [{"id": name, "owned_by": "system"} for name in self.server.models]}
        )

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.asked.append(body)
        server.keys.add(key := self.headers["Authorization"])
        time.sleep(server.delay)
        if server.key and key != f"Bearer {server.key}":
            return self.send(*error(401, f"Incorrect API key provided: {key}"))
        if body["model"] not in server.models:
            return self.send(*error(404, f"The model `{body['model']}` does not exist"))
        if fault := server.faults.pop(0) if server.faults else refusal(body):
            return self.send(*fault)
        server.paid.append(body)
        return self.send(200, completion(body, server.says(body)))


def hosting(*models, says=lambda body: "Yes.", key=None, faults=(), delay=0):
    """`faults` are a status and a body, or None, for each of the first requests."""
    server = Server(models, delay=delay)
    server.RequestHandlerClass, server.paid = Host, []
    server.says, server.key, server.faults = says, key, list(faults)
    return running(server)
