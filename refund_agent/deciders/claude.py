"""Claude as the decider, through Anthropic's Messages API."""

import json
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

import anthropic
import httpx2
from pydantic import Field, ValidationError

from refund_agent.agent.context import CHARACTERS_PER_TOKEN, image_tokens
from refund_agent.core.errors import ModelError
from refund_agent.core.record import Json, Record
from refund_agent.core.text import clip, storable
from refund_agent.core.transcript import DeciderResponse, Ending, Inbox, Proposal, Usage
from refund_agent.deciders import Context
from refund_agent.deciders.providers import Provider

_ENDINGS: dict[str | None, Ending] = {
    "tool_use": "calls",
    "end_turn": "no_call",
    "stop_sequence": "no_call",
    "pause_turn": "no_call",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "context_full",
    "refusal": "refusal",
}  # anything else, schema_enforcement_failed among it, is `malformed`
_SPEND_CAPS = ("enforced_spend_limit_reached", "contract_spend_limit_reached")
_RAISE_THE_CAP = "Raise the spend limit or add credit in the Anthropic Console."
_NAME_THE_WORKSPACE = (
    "Set ANTHROPIC_WORKSPACE_ID to the id (wrkspc_…) of a workspace that the key may use, and "
    "restart the worker."
)
_FIXES = {
    400: "If that names a usage limit, raise it in the Anthropic Console; "
    "otherwise check REFUND_AGENT_MODEL.",
    401: "Set a valid ANTHROPIC_API_KEY and restart the worker.",
    402: _RAISE_THE_CAP,
    403: "Give ANTHROPIC_API_KEY access to this model, or change REFUND_AGENT_MODEL.",
    404: "Check REFUND_AGENT_MODEL, and that ANTHROPIC_BASE_URL does not end in /v1.",
    413: "Lower the profile's context_tokens.",
}


class _Usage(Record):
    input_tokens: int = Field(ge=0)
    output_tokens: int = Field(ge=0)
    cache_creation_input_tokens: int | None = Field(None, ge=0)
    cache_read_input_tokens: int | None = Field(None, ge=0)


class _Message(Record):
    model: str
    content: list[Json]
    stop_reason: str | None = None
    usage: _Usage


class ClaudeDecider:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider

    async def aclose(self) -> None:
        await self._provider.client.close()

    def tokens_to_reserve(self, context: Context) -> int:
        terms, inbox = context.terms, context.inbox
        known_tokens, new_characters = 0, len(inbox.model_dump_json())
        if inbox.opening:
            new_characters += len(terms.instructions) + len(json.dumps(_tools(context)))
        else:
            known_tokens = context.transcript.turns[-1].reply.usage.total
        known_tokens += sum(map(image_tokens, inbox.images))
        return known_tokens + new_characters // CHARACTERS_PER_TOKEN + terms.output_tokens

    async def decide(self, context: Context, timeout_seconds: float) -> DeciderResponse:
        return await self._send(request_body(context), timeout_seconds)

    async def _send(self, body: Json, timeout_seconds: float) -> DeciderResponse:
        provider = self._provider
        try:
            response = await provider.client.messages.with_raw_response.create(
                **provider.fitted(body), timeout=timeout_seconds
            )
        except anthropic.APIStatusError as error:
            raise self._explained(error) from None
        except anthropic.APIConnectionError as error:
            never_left = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            message = (
                f"{provider.name} did not answer. Check the network and "
                f"{provider.address_variable}."
            )
            raise ModelError(message, transient=True, maybe_billed=not never_left) from None
        except Exception as error:  # each cloud's library has errors of its own
            if not provider.is_a_cloud:
                raise
            message = f"The {provider.credentials} are missing or refused ({type(error).__name__})."
            raise ModelError(message, transient=True) from None
        return read_reply(response.http_response.content)

    def _explained(self, error: anthropic.APIStatusError) -> ModelError:
        status, headers, provider = error.status_code, error.response.headers, self._provider
        of_bedrock = error.body.get("message") if isinstance(error.body, dict) else None
        said = provider.without_secrets(
            storable(str(error.api_message or of_bedrock or "no message")),
            error.request.headers.get("Authorization", ""),
        )
        message = f"{provider.name} answered {status}: {clip(said, 300).rstrip('.')}."
        if error.error_code in _SPEND_CAPS:
            return ModelError(f"{message} {_RAISE_THE_CAP}")
        if (status in (408, 409, 429) or status >= 500) and headers.get(
            "x-should-retry"
        ) != "false":
            wait = headers.get("retry-after", "")
            return ModelError(
                message,
                transient=True,
                maybe_billed=status == 504,
                retry_after_seconds=float(wait) if wait.replace(".", "", 1).isdecimal() else None,
            )
        if provider.is_a_cloud:
            return ModelError(
                f"{message} Check the {provider.credentials}, the region and REFUND_AGENT_MODEL."
            )
        # A workspace's usage limit has the same status as a missing id.
        if "workspace" in said.lower() and "limit" not in said.lower():
            return ModelError(f"{message} {_NAME_THE_WORKSPACE}")
        return ModelError(f"{message} {_FIXES.get(status, '')}".strip())


def request_body(context: Context) -> Json:
    terms, cached = context.terms, {"cache_control": {"type": "ephemeral"}}
    return {
        "model": terms.model,
        "max_tokens": terms.output_tokens,
        # One cache mark after the part that all runs share, one after this run's turns.
        "system": [{"type": "text", "text": terms.instructions, **cached}],
        **cached,
        "tools": _tools(context),
        "tool_choice": {"type": "auto"},
        "messages": _messages(context),
    }


def read_reply(body: bytes) -> DeciderResponse:
    try:
        # Replace lone surrogates, which could not be sent back, and change nothing else.
        sendable = json.dumps(json.loads(body), ensure_ascii=False).encode(errors="replace")
        message = _Message.model_validate_json(sendable)
    except (ValueError, RecursionError):
        why = "The reply was not a message. Check ANTHROPIC_BASE_URL and any proxy."
        raise ModelError(why, transient=True, maybe_billed=True) from None

    # The API can write a blank text block, and refuses to read one.
    blocks = [
        b for b in message.content if b.get("type") != "text" or str(b.get("text", "")).strip()
    ]
    uses = [storable(block) for block in blocks if block.get("type") == "tool_use"]
    ending = _ENDINGS.get(message.stop_reason, "malformed")
    try:
        proposals = [
            Proposal(provider_id=use["id"], name=use["name"], arguments=use["input"])
            for use in uses
        ]
    except (KeyError, ValidationError):
        proposals, ending = [], "malformed" if ending == "calls" else ending
    if ending == "calls" and not proposals:
        ending = "no_call"
    # A turn whose calls will get no answer cannot stay in the conversation.
    # Nor can a turn that holds only thinking, which the API refuses.
    has_text = any(block.get("type") == "text" for block in blocks)
    keep = ending == "calls" or (ending == "no_call" and has_text and not uses)
    return DeciderResponse(
        ending=ending,
        proposals=proposals if ending == "calls" else [],
        blocks=json.dumps(blocks if keep else []),
        model=storable(message.model),
        usage=Usage(
            input_tokens=message.usage.input_tokens,
            output_tokens=message.usage.output_tokens,
            cache_write_tokens=message.usage.cache_creation_input_tokens or 0,
            cache_read_tokens=message.usage.cache_read_input_tokens or 0,
        ),
    )


def _tools(context: Context) -> list[Any]:
    return [
        {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
        | ({"strict": True} if tool.strict else {})
        for tool in context.terms.tools
    ]


def _messages(context: Context) -> list[Any]:
    """The conversation since it last started afresh. Earlier turns are never reworded."""
    messages: list[Json] = []
    exchanges = [(turn.inbox, json.loads(turn.reply.blocks)) for turn in context.transcript.turns]
    exchanges.append((context.inbox, None))
    for inbox, said in exchanges:
        if inbox.opening:
            messages = []
        if messages and messages[-1]["role"] == "user":
            messages[-1]["content"] += _user_content(inbox, context.images)
        else:
            messages.append({"role": "user", "content": _user_content(inbox, context.images)})
        if said:
            messages.append({"role": "assistant", "content": said})
    return messages


def _user_content(inbox: Inbox, jpegs: Mapping[str, bytes]) -> list[Json]:
    """The content blocks of one user message."""
    results = [
        {
            "type": "tool_result",
            "tool_use_id": a.provider_id,
            "content": a.text,
            "is_error": a.is_error,
        }
        for a in inbox.answers
    ]
    texts = [{"type": "text", "text": text} for text in [inbox.opening, *inbox.notes] if text]
    source = {"type": "base64", "media_type": "image/jpeg"}
    images = [
        {"type": "image", "source": source | {"data": b64encode(jpegs[image.file_id]).decode()}}
        for image in inbox.images
        if image.file_id in jpegs
    ]
    return [*results, *texts, *images]
