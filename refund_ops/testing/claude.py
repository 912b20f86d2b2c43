"""A fake Messages API on loopback.

It validates requests like the real API, and follows a script.
"""

import asyncio
import hashlib
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from aiohttp import web

from refund_agent.core.record import Json

KEY = "sk-ant-test-key"
FIELDS = {"model", "max_tokens", "messages", "system", "tools", "tool_choice", "cache_control"}
NOT_STRICT = {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems", "nullable"}
HANG = "hang"


@dataclass
class Says:
    """A scripted reply from the model."""

    blocks: list[Json]
    stop_reason: str = "tool_use"
    usage: Json = field(default_factory=lambda: {"input_tokens": 900, "output_tokens": 100})


@dataclass
class Fails:
    """A scripted HTTP error."""

    status: int
    headers: dict[str, str] = field(default_factory=dict)
    error_code: str | None = None
    message: str = "It did not work"


def use(name: str, id: str | None = None, /, **arguments: object) -> Json:
    """One call of a tool."""
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def calls(*blocks: Json) -> Says:
    """A turn with these calls."""
    return Says(list(blocks))


def text(words: str, stop_reason: str = "end_turn") -> Says:
    """A turn with no call."""
    return Says([{"type": "text", "text": words}], stop_reason)


def picks(*say: str, status: str = "completed", language: str = "en", **more: object) -> Json:
    """A call of `submit_report` that picks these facts for the reply."""
    return use("submit_report", status=status, language=language, say=list(say), **more)


def verdict(*objections: str) -> Says:
    """The reviewer's answer. With no objection it passes."""
    return calls(use("give_verdict", passes=not objections, objections=list(objections)))


def results_in(body: Json) -> list[Json]:
    """Every observation that the model has been given, oldest first."""
    blocks = [block for message in body["messages"] for block in message["content"]]
    texts = [block["content"] for block in blocks if block["type"] == "tool_result"]
    return [json.loads(line) for content in texts for line in content.split("\n")]


def is_review(body: Json) -> bool:
    return any(tool["name"] == "give_verdict" for tool in body.get("tools", []))


class FakeClaude:
    """Each request takes the script's next entry, and the last one repeats.

    An entry is `Says`, `Fails`, `HANG`, raw bytes, or a function from the request to one of those.
    A review takes no entry: `reviewer` answers it, and by default passes everything.
    """

    def __init__(
        self,
        *script: Any,
        reviewer: Any = None,
        delay_seconds: float = 0,
        workspace_id: str | None = None,
    ) -> None:
        self.workspace_id = workspace_id  # if set, every request must name this workspace
        self.script = list(script)
        self.delay_seconds = delay_seconds
        self.reviewer = reviewer or verdict()
        self.requests: list[Any] = []  # the decider's
        self.reviews: list[Any] = []
        self.rejected: list[str] = []
        self.released = asyncio.Event()
        self._turns: dict[str, tuple[str, list[Json]]] = {}
        self._ids = itertools.count(1)

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=32_000_000)
        app.router.add_post("/v1/messages", self._messages)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.settings = {"anthropic_api_key": KEY, "anthropic_base_url": url}
        return self

    async def __aexit__(self, *_: object) -> None:
        self.released.set()
        await self._runner.cleanup()

    async def _messages(self, request: web.Request) -> web.Response:
        body = await request.json()
        (self.reviews if is_review(body) else self.requests).append(body)
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if given != KEY:
            return _error(Fails(401, message=f"invalid key {given}"))
        if self.workspace_id and request.headers.get("anthropic-workspace-id") != self.workspace_id:
            return _error(Fails(400, message="anthropic-workspace-id is required for this key"))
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

    def _next(self, body: Json) -> Any:
        if is_review(body):
            entry = self.reviewer
        else:
            entry = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        return entry(body) if callable(entry) else entry

    def _message(self, body: Json, says: Says) -> Json:
        signature = f"sig{next(self._ids)}"
        content: list[Json] = [{"type": "thinking", "thinking": "", "signature": signature}]
        for block in says.blocks:
            unnamed = block["type"] == "tool_use" and not block["id"]
            content.append(block | {"id": f"toolu_{next(self._ids)}"} if unnamed else block)
        self._turns[signature] = (_conversation_hash(body, body["messages"]), _not_blank(content))
        return {
            "id": f"msg_{signature}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": says.stop_reason,
            "usage": says.usage,
        }

    def _faults(self, request: web.Request, body: Json) -> Iterator[str]:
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

    def _history_faults(self, body: Json) -> Iterator[str]:
        waiting: list[str] = []
        for index, message in enumerate(body["messages"]):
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
                if not same or binding != _conversation_hash(body, body["messages"][:index]):
                    yield "a thinking block is bound to a different conversation"


def _conversation_hash(body: Json, messages: list[Json]) -> str:
    prefix = json.dumps([body.get("system"), body.get("tools"), messages])
    return hashlib.sha256(prefix.encode()).hexdigest()


def _not_blank(blocks: list[Json]) -> list[Json]:
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _schema_faults(schema: Json) -> Iterator[str]:
    if schema.keys() & NOT_STRICT:
        yield f"not allowed in a strict schema: {schema.keys() & NOT_STRICT}"
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        yield "every object needs additionalProperties: false"
    parts = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for part in [*parts, *schema.get("anyOf", []), *filter(None, [schema.get("items")])]:
        yield from _schema_faults(part)


def _error(fails: Fails) -> web.Response:
    error: Json = {"type": "api_error", "message": fails.message}
    if fails.error_code:
        error["details"] = {"error_code": fails.error_code}
    body = {"type": "error", "error": error}
    return web.json_response(body, status=fails.status, headers=fails.headers)
