"""Zendesk's settings. Its code is imported only when these settings are used."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import Field, SecretStr, model_validator

from refund_agent.helpdesks import Helpdesk, HelpdeskSettings
from refund_agent.settings import AROUND_THE_PROXY, AccountName

if TYPE_CHECKING:
    from refund_agent.ledger import Ledger


class ZendeskSettings(HelpdeskSettings):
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

    @property
    def poll_seconds(self) -> float:
        return self.zendesk_poll_seconds

    @property
    def profile(self) -> str:
        return self.zendesk_profile

    def open(self, ledger: "Ledger") -> Helpdesk:
        from refund_agent.helpdesks.zendesk.api import Zendesk

        return Zendesk(self, ledger)

    async def problems(self) -> list[str]:
        from refund_agent.helpdesks.zendesk import setup

        return await setup.problems_with(self)

    async def connect(self, hook_url: str) -> dict[str, str]:
        from refund_agent.helpdesks.zendesk import setup

        return {"ZENDESK_WEBHOOK_SECRET": await setup.connect(self, hook_url)}

    def ticket_in_webhook(self, headers: Mapping[str, str], body: bytes) -> str:
        from refund_agent.helpdesks.zendesk import setup

        return setup.ticket_in_webhook(self, headers, body)
