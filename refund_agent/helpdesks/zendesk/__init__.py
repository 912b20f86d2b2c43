"""Zendesk's settings. Its code is imported only when these settings are used."""

from typing import ClassVar, Self

from pydantic import Field, SecretStr, model_validator

from refund_agent.settings import AROUND_THE_PROXY, AccountName, ConnectorSettings


class ZendeskSettings(ConnectorSettings):
    zendesk_subdomain: AccountName | None = None
    zendesk_client_id: str | None = None
    zendesk_client_secret: SecretStr | None = None
    zendesk_webhook_secret: SecretStr | None = None
    zendesk_api_base: str | None = None
    # With 0, only the webhook brings tickets.
    zendesk_poll_seconds: float = Field(
        default=60, ge=0, le=86_400, alias="REFUND_AGENT_ZENDESK_POLL_SECONDS"
    )
    zendesk_profile: str = Field(default="refund", alias="REFUND_AGENT_ZENDESK_PROFILE")

    if_lost: ClassVar = {
        "zendesk_subdomain": "tickets would not be read or answered",
        "zendesk_profile": "the refund agent would answer Zendesk's tickets",
        "zendesk_api_base": AROUND_THE_PROXY,
    }

    @model_validator(mode="after")
    def _has_all_credentials_or_none(self) -> Self:
        parts = self.zendesk_subdomain, self.zendesk_client_id, self.zendesk_client_secret
        if any(parts) and not all(parts):
            raise ValueError(
                "set all of ZENDESK_SUBDOMAIN, ZENDESK_CLIENT_ID and ZENDESK_CLIENT_SECRET"
            )
        return self

    @property
    def brings_tickets(self) -> bool:
        return bool(self.zendesk_subdomain)

    @property
    def thread_prefix(self) -> str:
        return f"zendesk:{self.zendesk_subdomain}:"
