"""Settings, from the environment or a `.env` file in or above the current folder.

A shop or a helpdesk declares its own settings in its own folder, as a `ConnectorSettings` that
`connectors.py` lists. `Settings` takes those fields beside its own.

Only `load_settings` reads the environment. Evals and the demo build `Settings` from a few chosen
fields, and must never pick up a real gateway's key.
"""

import os
import pkgutil
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, cast

import platformdirs
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from refund_agent.connectors import GATEWAYS, HELPDESKS, SHOPS
from refund_agent.core.errors import BadInput
from refund_agent.core.history_keys import read_keys
from refund_agent.core.record import explain
from refund_agent.env_file import find_env_file

AROUND_THE_PROXY = "calls would go straight to the service, and not to that address"
# The settings of other products keep their usual names. Ours begin with REFUND_AGENT_.
_OTHER_PRODUCTS = ("temporal_", "database_", "anthropic_", "otel_")


def _account_name(given: str) -> str:
    """Accepts the account's address too. A secret is sent there, so no other host is allowed."""
    pattern = r"(?:https://)?([a-z0-9][a-z0-9-]*)(?:\.myshopify\.com|\.zendesk\.com)?/?"
    if not given:
        return given
    if not (name := re.fullmatch(pattern, given.lower())):
        raise ValueError("give the part before .myshopify.com or .zendesk.com")
    return name[1]


AccountName = Annotated[str, AfterValidator(_account_name)]


class SettingsGroup(BaseModel):
    """Some settings. Each field's alias is its environment variable."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, hide_input_in_errors=True)

    # For each field that a worker must not lose: what would happen, with no error, if the field
    # went back to its default. It completes the sentence "Set it again, or ...".
    if_lost: ClassVar[Mapping[str, str]] = {}
    # Any other variable that ends in _URL, _BASE or _ENDPOINT must be an HTTP address.
    not_http: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def variable_of(cls, field: str) -> str:
        return cls.model_fields[field].alias or field

    @model_validator(mode="after")
    def _addresses_are_urls(self) -> Self:
        for name, text in self._declared_variables().items():
            is_url = name.endswith(("_URL", "_BASE", "_ENDPOINT")) and name not in self.not_http
            if is_url and not re.fullmatch(r"https?://[^\s/]+\S*", text):
                raise ValueError(f"{name} must be a URL that starts with https:// or http://")
        return self

    def _declared_variables(self) -> dict[str, str]:
        return {
            self.variable_of(field): (
                value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            )
            for field in type(self).model_fields
            if (value := getattr(self, field)) is not None
        }


class ConnectorSettings(SettingsGroup):
    """One shop's or helpdesk's settings. Every field needs a default, and a name that begins with
    the connector's. Its variable is that name in capitals, unless the field has an `alias`.

    Every command imports the subclass's module, so that module must import nothing slow.
    """

    model_config = ConfigDict(alias_generator=str.upper)

    @property
    def brings_tickets(self) -> bool:
        """Whether this is a helpdesk that is set up. Histories must then be encrypted."""
        return False

    def is_live(self, gateway: str) -> bool:
        """Whether real money can move, when `gateway` is the one chosen. Histories must then be
        encrypted, and approvers verified."""
        return False

    def require_fit_with(self, gateway: str) -> None:
        """Raises `ValueError` if these settings cannot be used with the chosen gateway."""


Connector = TypeVar("Connector", bound=ConnectorSettings)


@cache
def connector_classes() -> dict[str, type[ConnectorSettings]]:
    return {name: pkgutil.resolve_name(path) for name, path in (SHOPS | HELPDESKS).items()}


def _variable_name(field: str) -> str:
    return (field if field.startswith(_OTHER_PRODUCTS) else f"refund_agent_{field}").upper()


class Settings(SettingsGroup):
    """Connectors' fields, such as `zendesk_subdomain`, are given and read like those below."""

    model_config = ConfigDict(alias_generator=_variable_name, extra="allow")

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

    model_provider: Literal["anthropic", "bedrock", "vertex"] = "anthropic"
    anthropic_api_key: SecretStr | None = None
    anthropic_base_url: str | None = None
    anthropic_workspace_id: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$")
    model: str = "claude-sonnet-5-6"
    review_model: str | None = None  # by default, `model`
    model_prices: str | None = None  # MODEL=INPUT,OUTPUT,CACHE_READ, with spaces between models
    model_requests_per_second: float | None = Field(None, gt=0)
    daily_model_usd: Decimal | None = Field(None, gt=0, le=10**9)

    gateway: str = "sandbox"  # one of GATEWAYS, or package.module:factory
    verify_approvers: bool = False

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

    not_http: ClassVar = ("DATABASE_URL",)
    if_lost: ClassVar = {
        "webhook_url": "replies and other events would be lost",
        "slack_webhook_url": "approvers would not be told in Slack",
        "verify_approvers": "anyone who can reach Temporal could approve",
        "retain_days": "customers' text would be kept for ever",
        "anthropic_api_key": "the rule-based decider would answer in Claude's place",
        "model_provider": "tickets would go to another provider, or to the rule-based decider",
        "daily_model_usd": "model spend would have no ceiling",
        "otel_exporter_otlp_endpoint": "traces would be lost",
        "anthropic_base_url": AROUND_THE_PROXY,
    }

    @model_validator(mode="before")
    @classmethod
    def _check_connectors_fields(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Each connector checks its own fields, which become extras. Other keys are dropped."""
        own_keys = {*cls.model_fields, *map(cls.variable_of, cls.model_fields)}
        fields = {key: value for key, value in given.items() if key in own_keys}
        for connector in connector_classes().values():
            fields |= dict(connector.model_validate(given))
        return fields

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

    @model_validator(mode="after")
    def _connectors_fit_the_gateway(self) -> Self:
        for connector in self.connectors:
            connector.require_fit_with(self.gateway)
        return self

    @model_validator(mode="after")
    def _webhooks_can_be_signed(self) -> Self:
        secret = self.webhook_secret.get_secret_value() if self.webhook_secret else ""
        # Base64 comes in groups of four characters, and never has just one left over.
        base64 = r"(whsec_)?([A-Za-z0-9+/]{4}){6,}([A-Za-z0-9+/]{2,3})?={0,2}"
        if self.webhook_url and not re.fullmatch(base64, secret):
            raise ValueError(
                "a webhook needs REFUND_AGENT_WEBHOOK_SECRET: whsec_ and then the output of "
                "`openssl rand -base64 32`"
            )
        return self

    def of(self, connector: type[Connector]) -> Connector:
        """One connector's settings, typed."""
        fields = {field: getattr(self, field) for field in connector.model_fields}
        return cast(Connector, connector.model_construct(**fields))

    @property
    def connectors(self) -> list[ConnectorSettings]:
        """The settings of every connector, whether or not it is set up."""
        return [self.of(connector) for connector in connector_classes().values()]

    @property
    def history_keys(self) -> dict[str, bytes]:
        return read_keys(self.history_key.get_secret_value() if self.history_key else None)

    @property
    def has_model(self) -> bool:
        return self.model_provider != "anthropic" or bool(self.anthropic_api_key)

    @property
    def has_receivers(self) -> bool:
        """Whether anything listens for a run's events."""
        return bool(self.webhook_url or self.slack_webhook_url or self.has_helpdesk)

    @property
    def has_helpdesk(self) -> bool:
        return any(self.of(connector_classes()[name]).brings_tickets for name in HELPDESKS)

    @property
    def has_live_key(self) -> bool:
        return any(connector.is_live(self.gateway) for connector in self.connectors)

    @property
    def needs_history_key(self) -> bool:
        """Whether tickets come from real customers."""
        return self.has_live_key or self.has_helpdesk

    @property
    def may_need_history_key(self) -> bool:
        """Only the code of a shop's own gateway knows whether that gateway is live."""
        return self.needs_history_key or self.gateway not in GATEWAYS

    def as_environment(self) -> dict[str, str]:
        """The variables that give another process these same settings. They hold secrets."""
        groups = [self, *self.connectors]
        return {
            name: text for group in groups for name, text in group._declared_variables().items()
        }


FOLDER_VARIABLES = frozenset(map(Settings.variable_of, ("home", "cache", "profiles")))


@cache
def variables() -> frozenset[str]:
    """The name of every setting in the environment."""
    groups: list[type[SettingsGroup]] = [Settings, *connector_classes().values()]
    return frozenset(group.variable_of(field) for group in groups for field in group.model_fields)


def read_settings(environment: Mapping[str, str]) -> Settings:
    """An empty variable counts as unset. Raises `BadInput`, which names variables but no values."""
    given = {
        name: text.strip()
        for name, text in environment.items()
        if name in variables() and text.strip()
    }
    for name in given.keys() & FOLDER_VARIABLES:
        given[name] = str(Path(given[name]).expanduser().absolute())
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        raise BadInput(f"A setting is wrong. {explain(error)}.") from None


def load_settings() -> Settings:
    """Put `.env` into the environment, where Temporal's own variables are read too."""
    if file := find_env_file(variables()):
        os.environ.update({k: v for k, v in file.values.items() if k not in os.environ})
    settings = read_settings(os.environ)
    if os.environ.get("TEMPORAL_PROFILE") and not settings.temporal_address:
        from refund_agent.temporal.config import address_in_file

        return settings.model_copy(update={"temporal_address": address_in_file()})
    return settings
