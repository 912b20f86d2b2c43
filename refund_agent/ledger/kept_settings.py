"""The settings whose loss would pay: the gateway, and the shop's own limits."""

from typing import NamedTuple

from refund_agent.core.errors import BadInput
from refund_agent.database import Connection
from refund_agent.ledger import audit


class KeptSettings(NamedTuple):
    gateway: str
    replaced_profiles: list[str]  # bundled ones that the shop has its own version of


async def losses(db: Connection, now: KeptSettings) -> list[str]:
    """What a worker with these settings would fall back to, each with the variable to set."""
    row = await db.fetchrow("select gateway, replaced_profiles from ledger.installation for update")
    assert row
    kept, lost = KeptSettings(*row), []
    if now.gateway == "sandbox" and kept.gateway != "sandbox":
        lost.append(
            f"This ledger refunds through {kept.gateway}, and these settings would pay play money "
            f"in the sandbox. Set REFUND_AGENT_GATEWAY={kept.gateway}."
        )
    if names := sorted(set(kept.replaced_profiles) - set(now.replaced_profiles)):
        lost.append(
            f"This shop has its own profile {', '.join(names)}, and these settings would use the "
            "bundled limits instead. Set REFUND_AGENT_PROFILES to the folder that holds it."
        )
    return lost


def explain_losses(lost: list[str]) -> str:
    return f"{' '.join(lost)} If the change is meant, run `refund-agent accept-settings`."


async def require(db: Connection, now: KeptSettings) -> None:
    """Remember a worker's settings, unless they have lost something."""
    if lost := await losses(db, now):
        raise BadInput(explain_losses(lost))
    await _keep(db, now)


async def accept(db: Connection, now: KeptSettings, by: str) -> None:
    await _keep(db, now)
    await audit(db, "settings_accepted", by=by, **now._asdict())


async def _keep(db: Connection, now: KeptSettings) -> None:
    await db.execute(
        "update ledger.installation set gateway = $1, replaced_profiles = $2",
        now.gateway,
        now.replaced_profiles,
    )
