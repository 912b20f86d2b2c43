"""Where Claude is reached: at Anthropic, or on Bedrock or Vertex, through the SDK's own clients.

The clouds' clients read their region, project and credentials from their own usual variables.
"""

import os
import re
from dataclasses import dataclass
from importlib.util import find_spec

import anthropic

from refund_agent.core.errors import BadInput
from refund_agent.core.record import Json
from refund_agent.settings import Settings

API_URL = "https://api.anthropic.com"
# The SDK's retries would be requests that no budget is debited for. Its spans would repeat ours.
_OPTIONS: Json = {"max_retries": 0, "open_telemetry": False}
Client = anthropic.AsyncAnthropic | anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicVertex


@dataclass(frozen=True)
class Provider:
    name: str
    client: Client
    credentials: str  # as a message names them
    address_variable: str

    @property
    def is_a_cloud(self) -> bool:
        return not isinstance(self.client, anthropic.AsyncAnthropic)

    def fitted(self, body: Json) -> Json:
        """Some of the clouds' endpoints are reported to refuse strict tools, and a cache mark on
        the whole request. Code checks every call's arguments anyway."""
        if not self.is_a_cloud:
            return body
        fitted = _without(body, "cache_control")
        if "tools" in body:
            fitted["tools"] = [_without(tool, "strict") for tool in body["tools"]]
        if self.name == "Bedrock" and body["model"].startswith("claude-"):
            fitted["model"] = f"anthropic.{body['model']}"
        return fitted

    def without_secrets(self, text: str, authorization: str) -> str:
        """An error may quote the request's credentials."""
        token = authorization.removeprefix("Bearer ")
        for secret in filter(None, (getattr(self.client, "api_key", None), token)):
            text = text.replace(secret, "[key]")
        return re.sub(r"(?i)(x-amz-security-token\W+)\S+", r"\1[key]", text)


def open_provider(settings: Settings) -> Provider:
    """Makes no request. Raises `BadInput`."""
    for variable in ("ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"):
        if os.environ.get(variable) == "":  # the SDK would take that for an address
            del os.environ[variable]
    if settings.model_provider == "bedrock":
        return _bedrock()
    return _vertex() if settings.model_provider == "vertex" else _anthropic(settings)


def _anthropic(settings: Settings) -> Provider:
    assert settings.anthropic_api_key
    workspace_id = settings.anthropic_workspace_id
    client = anthropic.AsyncAnthropic(
        api_key=settings.anthropic_api_key.get_secret_value(),
        # With None, the SDK would use even a blank variable.
        base_url=settings.anthropic_base_url or API_URL,
        default_headers={"anthropic-workspace-id": workspace_id} if workspace_id else None,
        **_OPTIONS,
    )
    return Provider("Anthropic", client, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")


def _bedrock() -> Provider:
    _require_extra("bedrock", "botocore")
    try:
        client = anthropic.AsyncAnthropicBedrock(**_OPTIONS)
    except ValueError:
        raise BadInput("Claude on Bedrock needs AWS_REGION, such as us-east-1.") from None
    return Provider("Bedrock", client, "AWS credentials", "ANTHROPIC_BEDROCK_BASE_URL")


def _vertex() -> Provider:
    _require_extra("vertex", "google.auth")
    try:
        client = anthropic.AsyncAnthropicVertex(**_OPTIONS)
    except ValueError:
        raise BadInput("Claude on Vertex needs CLOUD_ML_REGION, such as global.") from None
    if not client.project_id:
        raise BadInput("Claude on Vertex needs ANTHROPIC_VERTEX_PROJECT_ID, your project's id.")
    return Provider("Vertex", client, "Google credentials", "ANTHROPIC_VERTEX_BASE_URL")


def _require_extra(extra: str, module: str) -> None:
    if not find_spec(module):
        raise BadInput(
            f"REFUND_AGENT_MODEL_PROVIDER={extra} needs more packages. Install refund-agent again "
            f"with its extra, as in: pip install '.[{extra}]'"
        )


def _without(fields: Json, key: str) -> Json:
    return {name: value for name, value in fields.items() if name != key}
