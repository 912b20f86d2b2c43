"""Settings, from the environment or a `.env` file in or above the current folder."""

import os
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Literal, Self

import platformdirs
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from refund_agent.core.errors import BadInput
from refund_agent.core.history_keys import read_keys
from refund_agent.core.record import explain
from refund_agent.env_file import find_env_file

_OTHERS_PREFIXES = (
    "temporal_", "database_", "anthropic_", "stripe_", "razorpay_", "shopify_", "zendesk_", "otel_",
)  # fmt: skip
_OURS = ("zendesk_poll_seconds", "zendesk_profile")
GATEWAYS = ("sandbox", "stripe", "razorpay", "shopify")
_LIVE_KEYS = ("sk_live_", "rk_live_", "rzp_live_")


def variable(field: str) -> str:
    """A setting's environment variable. Those of other products keep their usual names."""
    is_theirs = field.startswith(_OTHERS_PREFIXES) and field not in _OURS
    return (field if is_theirs else f"refund_agent_{field}").upper()


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=variable, populate_by_name=True)

    home: Path = platformdirs.user_data_path("refund-agent")
    cache: Path = platformdirs.user_cache_path("refund-agent")
    profiles: Path | None = None

    database_url: SecretStr | None = None
    temporal_address: str | None = None
    temporal_ui_url: str | None = None
    task_queue: str = "refund-agent"
    scratch_only: bool = False  # the demo's worker: it opens no run on the shop's own records
    history_key: SecretStr | None = None
    retain_days: int | None = Field(None, ge=1, le=36_500)

    anthropic_api_key: SecretStr | None = None
    anthropic_base_url: str | None = None
    anthropic_workspace_id: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$")
    model: str = "claude-sonnet-5-6"
    model_prices: str | None = None  # MODEL=INPUT,OUTPUT,CACHE_READ, with spaces between models
    model_requests_per_second: float | None = Field(None, gt=0)
    daily_model_usd: Decimal | None = Field(None, gt=0, le=10**9)

    gateway: str = "sandbox"  # one of GATEWAYS, or package.module:factory
    stripe_api_key: SecretStr | None = None
    stripe_api_base: str = "https://api.stripe.com"
    razorpay_key_id: str | None = None
    razorpay_key_secret: SecretStr | None = None
    razorpay_api_base: str = "https://api.razorpay.com/v1"
    shopify_store: str | None = None
    shopify_client_id: str | None = None
    shopify_client_secret: SecretStr | None = None
    shopify_access_token: SecretStr | None = None
    shopify_api_base: str | None = None
    verify_approvers: bool = False

    zendesk_subdomain: str | None = None
    zendesk_client_id: str | None = None
    zendesk_client_secret: SecretStr | None = None
    zendesk_webhook_secret: SecretStr | None = None
    zendesk_api_base: str | None = None
    zendesk_poll_seconds: float = Field(60, ge=0, le=86_400)  # 0: only its webhook brings tickets
    zendesk_profile: str = "refund"

    orders_url: str | None = None
    orders_token: SecretStr | None = None
    api_token: SecretStr | None = None
    console_url: str | None = None
    webhook_url: SecretStr | None = None
    webhook_secret: SecretStr | None = None
    slack_webhook_url: SecretStr | None = None

    metrics_address: str | None = None
    otel_exporter_otlp_endpoint: str | None = None

    slots: int = Field(100, ge=2, le=10_000)
    heartbeat_seconds: float = Field(10, ge=1)
    tool_timeout_seconds: float = Field(15, gt=0, le=120)
    send_timeout_seconds: float = Field(20, gt=0, le=120)
    reconcile_seconds: int = Field(300, ge=0)  # 0: this worker sets no schedule

    sandbox_settle_seconds: float = Field(60, ge=0)
    sandbox_delay_seconds: float = Field(0, ge=0)  # added to each look-up
    sandbox_fault: Literal["stall_lookup", "stall_before_refund", "stall_after_refund"] | None = (
        None
    )

    @field_validator("gateway")
    @classmethod
    def _names_a_gateway(cls, name: str) -> str:
        if name not in GATEWAYS and not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
            raise ValueError(f"give {', '.join(GATEWAYS)}, or your own as package.module:factory")
        return name

    @field_validator("model_prices")
    @classmethod
    def _are_prices(cls, given: str | None) -> str | None:
        usd = r"[0-9]{1,6}(\.[0-9]+)?"
        if not all(re.fullmatch(f"[^=]+={usd},{usd},{usd}", one) for one in (given or "").split()):
            raise ValueError(
                "give MODEL=INPUT,OUTPUT,CACHE_READ in USD per million tokens, as in m=3,15,0.30"
            )
        return given

    @field_validator("history_key")
    @classmethod
    def _holds_keys(cls, given: SecretStr | None) -> SecretStr | None:
        read_keys(given.get_secret_value() if given else None)
        return given

    @field_validator("shopify_store", "zendesk_subdomain")
    @classmethod
    def _names_an_account(cls, given: str | None) -> str | None:
        """Its address will do too. A secret is sent there, so it can name no other host."""
        pattern = r"(?:https://)?([a-z0-9][a-z0-9-]*)(?:\.myshopify\.com|\.zendesk\.com)?/?"
        if given and not (name := re.fullmatch(pattern, given.lower())):
            raise ValueError("give the part before .myshopify.com or .zendesk.com")
        return name[1] if given and name else None

    @model_validator(mode="after")
    def _zendesk_is_whole(self) -> Self:
        parts = self.zendesk_subdomain, self.zendesk_client_id, self.zendesk_client_secret
        if any(parts) and not all(parts):
            raise ValueError(
                "set all of ZENDESK_SUBDOMAIN, ZENDESK_CLIENT_ID and ZENDESK_CLIENT_SECRET"
            )
        return self

    @model_validator(mode="after")
    def _faults_stay_in_the_sandbox(self) -> Self:
        if self.sandbox_fault and self.gateway != "sandbox":
            raise ValueError("REFUND_AGENT_SANDBOX_FAULT works on the sandbox only; unset it")
        return self

    @model_validator(mode="after")
    def _addresses_are_urls(self) -> Self:
        for name, text in self.as_environment().items():
            is_url = name.endswith(("_URL", "_BASE", "_ENDPOINT")) and name != "DATABASE_URL"
            if is_url and not re.fullmatch(r"https?://[^\s/]+\S*", text):
                raise ValueError(f"{name} must be a URL that starts with https:// or http://")
        return self

    @model_validator(mode="after")
    def _webhooks_can_be_signed(self) -> Self:
        secret = self.webhook_secret.get_secret_value() if self.webhook_secret else ""
        # Base64 comes in fours, and never leaves just one character over.
        base64 = r"(whsec_)?([A-Za-z0-9+/]{4}){6,}([A-Za-z0-9+/]{2,3})?={0,2}"
        if self.webhook_url and not re.fullmatch(base64, secret):
            raise ValueError(
                "a webhook needs REFUND_AGENT_WEBHOOK_SECRET: whsec_ and then the output of "
                "`openssl rand -base64 32`"
            )
        return self

    @property
    def history_keys(self) -> dict[str, bytes]:
        return read_keys(self.history_key.get_secret_value() if self.history_key else None)

    @property
    def has_receivers(self) -> bool:
        return bool(self.webhook_url or self.slack_webhook_url or self.zendesk_subdomain)

    @property
    def helpdesk_prefix(self) -> str | None:
        """Before a ticket's id, it makes the id of its thread."""
        return f"zendesk:{self.zendesk_subdomain}:" if self.zendesk_subdomain else None

    @property
    def has_live_key(self) -> bool:
        stripe = self.stripe_api_key.get_secret_value() if self.stripe_api_key else ""
        is_live = any(key.startswith(_LIVE_KEYS) for key in (stripe, self.razorpay_key_id or ""))
        return is_live or self.gateway == "shopify"  # no key of Shopify's says that it is for tests

    @property
    def needs_history_key(self) -> bool:
        """Whether its tickets come from real customers."""
        return self.has_live_key or bool(self.zendesk_subdomain)

    @property
    def may_need_history_key(self) -> bool:
        """Only the code of a shop's own gateway knows whether that gateway is live."""
        return self.needs_history_key or self.gateway not in GATEWAYS

    def as_environment(self) -> dict[str, str]:
        """The variables that give another process these same settings. They hold secrets."""
        return {
            variable(name): value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            for name, value in self
            if value is not None
        }


VARIABLES = frozenset(map(variable, Settings.model_fields))


def read_settings(environment: Mapping[str, str]) -> Settings:
    given = {
        key: text.strip() for key, text in environment.items() if key in VARIABLES and text.strip()
    }
    for key in given.keys() & {variable(name) for name in ("home", "cache", "profiles")}:
        given[key] = str(Path(given[key]).expanduser().absolute())
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        raise BadInput(f"A setting is wrong. {explain(error)}.") from None


def load_settings() -> Settings:
    """Put `.env` into the environment, where Temporal's own variables are read too."""
    if file := find_env_file(VARIABLES):
        os.environ.update({k: v for k, v in file.values.items() if k not in os.environ})
    settings = read_settings(os.environ)
    if os.environ.get("TEMPORAL_PROFILE") and not settings.temporal_address:
        from refund_agent.temporal.config import address_in_file

        return settings.model_copy(update={"temporal_address": address_in_file()})
    return settings
