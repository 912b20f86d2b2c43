"""A loopback Messages API that refuses what the real one refuses, and answers from a script."""

import asyncio
import hashlib
import itertools
import json
import re
from dataclasses import dataclass, field

from aiohttp import web

KEY = "sk-ant-test-key"
FIELDS = {"model", "max_tokens", "messages", "system", "tools", "tool_choice", "cache_control"}
NOT_STRICT = {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems", "nullable"}
HANG = "hang"


@dataclass
class Says:
    blocks: list
    stop_reason: str = "tool_use"
    usage: dict = field(default_factory=lambda: {"input_tokens": 900, "output_tokens": 100})


@dataclass
class Fails:
    status: int
    headers: dict = field(default_factory=dict)
    error_code: str | None = None
    message: str = "It did not work"


def use(name, id=None, **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def calls(*blocks):
    return Says(list(blocks))


def text(words, stop_reason="end_turn"):
    return Says([{"type": "text", "text": words}], stop_reason)


def look_ups(order_id):
    names = ("get_order", "get_payments", "get_refund_status")
    return calls(*(use(name, order_id=order_id) for name in names))


def refund(order_id, payment_id=None, amount=None, reason="duplicate", id=None):
    arguments = {"order_id": order_id}
    arguments |= {"payment_id": payment_id, "amount": amount} if payment_id else {}
    return use("issue_refund", id, **arguments, reason=reason)


def report(message="Thank you for your message.", status="completed", findings=()):
    findings = [{"claim": claim, "evidence": evidence} for claim, evidence in findings]
    return calls(use("submit_report", status=status, findings=findings, customer_message=message))


def picks(*say, status="completed", language="en", **more):
    return use("submit_report", status=status, language=language, say=list(say), **more)


def results_in(body):
    """Every observation that the model has been given, oldest first."""
    blocks = [block for message in body["messages"] for block in message["content"]]
    texts = [block["content"] for block in blocks if block["type"] == "tool_result"]
    return [json.loads(line) for content in texts for line in content.split("\n")]


def diligent(body):
    """Reads the order that the ticket names, asks for a duplicate that is owed, and reports."""
    order_id = re.search(r"[Oo]rder (\w+)", body["messages"][0]["content"][0]["text"])[1]
    seen = results_in(body)
    if not seen:
        return look_ups(order_id)
    status = seen[2].get("data")
    if len(seen) == 3 and status and float(status["owed"]["duplicate"]):
        payment = status["refundable"][-1]["payment_id"]
        return calls(refund(order_id, payment, status["owed"]["duplicate"]))
    return report(status="completed" if status else "escalated")


class FakeClaude:
    """Each request takes the script's next entry, and the last one repeats.

    An entry is `Says`, `Fails`, `HANG`, raw bytes, or a function from the request to one of those.
    """

    def __init__(self, *script, delay_seconds=0):
        self.script = list(script)
        self.delay_seconds = delay_seconds
        self.requests = []
        self.rejected = []
        self.released = asyncio.Event()
        self._turns = {}
        self._ids = itertools.count(1)

    async def __aenter__(self):
        app = web.Application(client_max_size=32_000_000)
        app.router.add_post("/v1/messages", self._messages)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.settings = {"anthropic_api_key": KEY, "anthropic_base_url": url}
        return self

    async def __aexit__(self, *_):
        self.released.set()
        await self._runner.cleanup()

    async def _messages(self, request):
        body = await request.json()
        self.requests.append(body)
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if given != KEY:
            return _error(Fails(401, message=f"invalid key {given}"))
        if fault := next(self._faults(request, body), None):
            self.rejected.append(fault)
            return _error(Fails(400, message=fault))

        entry = self._next(body)
        if entry == HANG:
            await self.released.wait()
            entry = self._next(body)
        await asyncio.sleep(self.delay_seconds)
        if isinstance(entry, Fails):
            return _error(entry)
        if isinstance(entry, bytes):
            return web.Response(body=entry, content_type="application/json")
        return web.json_response(self._message(body, entry))

    def _next(self, body):
        entry = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        return entry(body) if callable(entry) else entry

    def _message(self, body, says):
        signature = f"sig{next(self._ids)}"
        content = [{"type": "thinking", "thinking": "", "signature": signature}]
        for block in says.blocks:
            unnamed = block["type"] == "tool_use" and not block["id"]
            content.append(block | {"id": f"toolu_{next(self._ids)}"} if unnamed else block)
        self._turns[signature] = (_binding(body, body["messages"]), _not_blank(content))
        return {
            "id": f"msg_{signature}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": says.stop_reason,
            "usage": says.usage,
        }

    def _faults(self, request, body):
        if not request.headers.get("anthropic-version"):
            yield "anthropic-version is required"
        if body.keys() - FIELDS or not {"model", "max_tokens", "messages"} <= body.keys():
            yield f"wrong fields: {sorted(body)}"
        if body.get("tool_choice", {}).get("type") in ("any", "tool"):
            yield "this model does not support forced tool use"
        for tool in body.get("tools", []):
            if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", tool["name"]):
                yield "bad tool name"
            yield from _schema_faults(tool["input_schema"]) if tool.get("strict") else ()
        if body["messages"][-1]["role"] != "user":
            yield "this model does not support prefill"
        yield from self._history_faults(body)

    def _history_faults(self, body):
        waiting = []
        for place, message in enumerate(body["messages"]):
            blocks = message["content"]
            if not blocks or _not_blank(blocks) != blocks:
                yield "content must not be blank"
            answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            leading = [block.get("tool_use_id") for block in blocks[: len(answered)]]
            if sorted(answered) != sorted(waiting) or leading != answered:
                yield "each tool_use needs one tool_result, first in the next message"
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            if message["role"] == "assistant":
                binding, sent = self._turns.get(blocks[0].get("signature"), (None, None))
                same = json.dumps(sent) == json.dumps(blocks)
                if not same or binding != _binding(body, body["messages"][:place]):
                    yield "a thinking block is bound to a different conversation"


def _binding(body, messages):
    prefix = json.dumps([body.get("system"), body.get("tools"), messages])
    return hashlib.sha256(prefix.encode()).hexdigest()


def _not_blank(blocks):
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _schema_faults(schema):
    if schema.keys() & NOT_STRICT:
        yield f"not allowed in a strict schema: {schema.keys() & NOT_STRICT}"
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        yield "every object needs additionalProperties: false"
    parts = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for part in [*parts, *schema.get("anyOf", []), *filter(None, [schema.get("items")])]:
        yield from _schema_faults(part)


def _error(fails):
    error = {"type": "api_error", "message": fails.message}
    if fails.error_code:
        error["details"] = {"error_code": fails.error_code}
    body = {"type": "error", "error": error}
    return web.json_response(body, status=fails.status, headers=fails.headers)
