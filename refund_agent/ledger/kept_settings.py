"""Stops a worker from starting without a setting that earlier workers had.

The ledger keeps the names of those settings, and never a secret.
"""

from collections.abc import Collection
from typing import NamedTuple

from refund_agent.core.errors import BadInput
from refund_agent.ledger import audit
from refund_agent.ledger.database import Connection
from refund_agent.settings import Settings, SettingsGroup, connector_classes


class KeptSettings(NamedTuple):
    gateway: str
    replaced_profiles: list[str]  # bundled profiles that the shop has its own version of
    history_keys: tuple[str, ...] = ()  # the keys' ids; the first key encrypts
    variables: tuple[str, ...] = ()  # the `if_lost` variables that are set

    @classmethod
    def of(cls, settings: Settings, replaced_profiles: list[str]) -> "KeptSettings":
        variables = tuple(
            group.variable_of(field)
            for group in (settings, *settings.connectors)
            for field in group.if_lost
            if getattr(group, field) != type(group).model_fields[field].default
        )
        return cls(settings.gateway, replaced_profiles, tuple(settings.history_keys), variables)


async def gateway_in_use(db: Connection) -> str:
    return str(await db.fetchval("select gateway from ledger.installation"))


async def losses(db: Connection, now: KeptSettings) -> list[str]:
    """A message for each setting that a worker with these settings would have lost."""
    row = await db.fetchrow(
        "select gateway, replaced_profiles, kept_variables from ledger.installation for update"
    )
    assert row
    lost = []
    if now.gateway == "sandbox" and row["gateway"] != "sandbox":
        lost.append(
            f"This ledger refunds through {row['gateway']}, and these settings would pay play "
            f"money in the sandbox. Set REFUND_AGENT_GATEWAY={row['gateway']}."
        )
    if names := sorted(set(row["replaced_profiles"]) - set(now.replaced_profiles)):
        lost.append(
            f"This shop has its own profile {', '.join(names)}, and these settings would use the "
            "bundled limits instead. Set REFUND_AGENT_PROFILES to the folder that holds it."
        )
    missing = set(row["kept_variables"]) - set(now.variables)
    groups: list[type[SettingsGroup]] = [Settings, *connector_classes().values()]
    lost += [
        f"The last worker had {group.variable_of(field)}. Set it again, or {consequence}."
        for group in groups
        for field, consequence in group.if_lost.items()
        if group.variable_of(field) in missing
    ]
    return lost + await lost_keys(db, now.history_keys)


async def lost_keys(db: Connection, key_ids: Collection[str]) -> list[str]:
    lacking = [key_id for key_id in await keys_in_use(db) if key_id not in key_ids]
    if not lacking:
        return []
    how = "does not hold that key" if key_ids else "is not set"
    return [
        f"Histories are encrypted with the key whose id is {', '.join(lacking)}, and "
        f"REFUND_AGENT_HISTORY_KEY {how}. Add the key to it. Runs wait safely meanwhile."
    ]


async def keys_in_use(db: Connection) -> list[str]:
    return list(await db.fetchval("select history_keys from ledger.installation"))


async def use_key(db: Connection, key_id: str) -> None:
    await db.execute(
        """update ledger.installation set history_keys = history_keys || $1::text
        where $1 <> all(history_keys)""",
        key_id,
    )


def explain_losses(lost: list[str]) -> str:
    return f"{' '.join(lost)} If the change is meant, run `refund-agent accept-settings`."


async def require(db: Connection, now: KeptSettings) -> None:
    """Record a worker's settings. Raises `BadInput` if they lack something that the last had."""
    if lost := await losses(db, now):
        raise BadInput(explain_losses(lost))
    await _keep(db, now)


async def accept(db: Connection, now: KeptSettings, by: str) -> None:
    await _keep(db, now)
    await audit(db, "settings_accepted", by=by, **now._asdict())


async def _keep(db: Connection, now: KeptSettings) -> None:
    await db.execute(
        """update ledger.installation set gateway = $1, replaced_profiles = $2, kept_variables = $4,
            history_keys = array(
                select unnest(history_keys) intersect select unnest($3::text[]))""",
        now.gateway,
        now.replaced_profiles,
        now.history_keys,
        now.variables,
    )
    # Record only the key that encrypts, so that workers can be given a new key one at a time.
    if now.history_keys:
        await use_key(db, now.history_keys[0])


async def publish(db: Connection, rungs: dict[str, list[int]]) -> None:
    """Record the profiles that this process has loaded, each with its rungs."""
    await db.executemany(
        """insert into ledger.profiles (name, rungs) values ($1, $2)
        on conflict (name) do update set rungs = excluded.rungs""",
        sorted(rungs.items()),
    )


async def published(db: Connection) -> dict[str, list[int]]:
    return {
        row["name"]: row["rungs"]
        for row in await db.fetch("select name, rungs from ledger.profiles")
    }
