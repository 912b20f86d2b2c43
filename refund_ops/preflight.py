"""The checks that `up` makes before it stops a healthy worker, so that it never replaces that
worker with one that cannot start."""

from contextlib import AsyncExitStack, aclosing

from refund_agent.backends.wiring import (
    open_gateways,
    require_history_key,
    require_verified_approvers,
)
from refund_agent.core.errors import BadInput
from refund_agent.ledger import kept_settings, schema
from refund_agent.ledger.database import Database
from refund_agent.ledger.kept_settings import KeptSettings
from refund_agent.profiles import load_profiles
from refund_agent.profiles.loading import replaced_profiles, require_retention_to_outlast_refunds
from refund_agent.profiles.schemas import flaws_of
from refund_agent.settings import Settings
from refund_ops.stack import LocalStack


def profile_flaws(settings: Settings) -> list[str]:
    """Warnings about the profiles. Raises `BadInput` if a profile does not load, or if its refund
    window is longer than retention."""
    profiles = load_profiles(settings.profiles)
    require_retention_to_outlast_refunds(settings, profiles)
    return [flaw for profile in profiles.values() for flaw in flaws_of(profile)]


async def check_gateway(settings: Settings) -> None:
    """Raises `BadInput` if the gateway's settings would stop a worker. Nothing is sent to it."""
    async with AsyncExitStack() as exits:
        gateways = await open_gateways(settings, exits)
    require_verified_approvers(settings, gateways)
    if not LocalStack(settings).has_temporal:  # the local stack makes its own key
        require_history_key(settings, gateways)


async def check_kept_settings(settings: Settings) -> None:
    """Raises `BadInput` if a setting was lost. An older ledger is neither checked nor migrated,
    because the old worker is still using it."""
    assert settings.database_url
    now = KeptSettings.of(settings, replaced_profiles(settings.profiles))
    database = await Database.connect(settings.database_url.get_secret_value())
    async with aclosing(database), database.reading() as db:
        if await schema.is_up_to_date(db) and (lost := await kept_settings.losses(db, now)):
            raise BadInput(kept_settings.explain_losses(lost))


async def set_up_if_empty(settings: Settings) -> None:
    """Create the ledger's tables in an empty database. An older ledger is left for a worker."""
    assert settings.database_url
    database = await Database.connect(settings.database_url.get_secret_value())
    async with aclosing(database), database.transaction() as db:
        if not await schema.is_set_up(db):
            await schema.migrate(db)
