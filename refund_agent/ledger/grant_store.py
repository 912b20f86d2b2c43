"""The SQL of grants and legs. Any module may call the reads; only the gate may call the writes."""

import json
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from refund_agent.books.changed import with_changes
from refund_agent.books.doubts import ANY_REASON
from refund_agent.books.granting import CUSTOMER_PERIOD, AutoApprovedLeg, PolicyInputs
from refund_agent.core.account import Account
from refund_agent.core.changes import OrderChange
from refund_agent.core.effects import HOLDS_MONEY
from refund_agent.core.errors import BadInput
from refund_agent.core.grants import ITEM_REASONS, Decision, Doubt, Grant, Leg, total_minor
from refund_agent.core.runs import Run
from refund_agent.core.shop import Order, OrderRecords
from refund_agent.core.text import storable
from refund_agent.ledger import order_changes
from refund_agent.ledger.conversations import why_conversation_is_with_staff
from refund_agent.ledger.database import Connection, columns
from refund_agent.ledger.order_changes import IN_ACCOUNT

# A bank can return a refund up to 30 days after it succeeded.
WATCH_FOR = timedelta(days=35)
WATCH_EVERY = timedelta(days=1)
MAX_CHECK_INTERVAL = timedelta(hours=12)

LEG_COLUMNS = columns(Leg)
LEGS = "ledger.intents join ledger.grants using (grant_id)"
_LEG_FIELDS = [name for name in Leg.model_fields if name not in Decision.model_fields]
_JSON_FIELDS = ("items", "lines_minor", "lines_basis", "to_stop", "doubts")
_FROZEN_FIELDS = ("intent_id", "payment_id", "amount_minor", "tender", "gateway", "mode")
_MUTABLE_FIELDS = [name for name in _LEG_FIELDS if name not in _FROZEN_FIELDS]


def leg_from(row: Any) -> Leg:
    """Build a leg from a row that has `LEG_COLUMNS`."""
    return Leg.model_validate(dict(row) | {key: json.loads(row[key]) for key in _JSON_FIELDS})


def _legs_from(rows: list[Any]) -> list[Leg]:
    """Each row repeats its grant's JSON, which may list many items, so that is parsed only once."""
    legs, parsed = [], dict[str, dict[str, Any]]()
    for row in rows:
        if of_grant := parsed.get(row["grant_id"]):
            legs.append(Leg.model_validate(dict(row.items()) | of_grant))
        else:
            legs.append(leg := leg_from(row))
            parsed[leg.grant_id] = {key: getattr(leg, key) for key in _JSON_FIELDS}
    return legs


async def _legs(db: Connection, condition: str, *values: object) -> list[Leg]:
    query = f"select {LEG_COLUMNS} from {LEGS} where {condition} order by created_at, position"
    return _legs_from(await db.fetch(query, *values))


async def find_leg(db: Connection, intent_id: str) -> Leg | None:
    return next(iter(await _legs(db, "intent_id = $1", storable(intent_id))), None)


async def get_leg(db: Connection, intent_id: str) -> Leg:
    if leg := await find_leg(db, intent_id):
        return leg
    raise BadInput(f"There is no intent {intent_id}. See `refund-agent list --needs-attention`.")


async def get_grant(db: Connection, grant_id: str) -> Grant:
    return Grant.of(await _legs(db, "grant_id = $1", grant_id))


async def grant_of_call(db: Connection, run_id: str, call_id: str) -> Grant | None:
    """The grant that this call asked for or, if an approver lowered it, the lowered grant."""
    condition = """run_id = $1 and (call_id = $2 or $2 = any(repeat_call_ids))
        and not exists (select from ledger.grants as lower where supersedes = grants.grant_id)"""
    legs = await _legs(db, condition, run_id, call_id)
    return Grant.of(legs) if legs else None


async def of_run(db: Connection, run_id: str) -> list[Leg]:
    return await _legs(db, "run_id = $1", run_id)


async def of_runs(db: Connection, run_ids: list[str]) -> list[Leg]:
    return await _legs(db, "run_id = any($1)", run_ids)


async def with_ids(db: Connection, intent_ids: list[str]) -> list[Leg]:
    return await _legs(db, "intent_id = any($1)", intent_ids)


async def made_since(
    db: Connection, shop: str | None, order_ids: list[str], since: datetime
) -> list[Leg]:
    condition = "shop = $1 and order_id = any($2) and created_at > $3"
    return await _legs(db, condition, shop, order_ids, since) if order_ids else []


async def on_order(
    db: Connection, account: Account, order_id: str, payment_ids: list[str] | None = None
) -> list[Leg]:
    """The legs on this order, and the legs on these payments even if their order had another id."""
    condition = f"""{IN_ACCOUNT} and grant_id = any(array(
        select grant_id from ledger.grants where shop = $1 and order_id = $4
        union select grant_id from ledger.intents where payment_id = any($5)))"""
    return await _legs(db, condition, *account, order_id, payment_ids or [])


async def relevant_to(db: Connection, account: Account, records: OrderRecords) -> list[Leg]:
    """The legs that `books.balance` needs for these records."""
    return await on_order(db, account, records.order.order_id, list(records.payments_by_id()))


async def awaiting_approval(db: Connection) -> list[Leg]:
    return await _legs(db, "state = 'awaiting_approval' and expires_at > now()")


async def auto_approved(
    db: Connection, account: Account, order: Order, now: datetime
) -> tuple[int, list[AutoApprovedLeg]]:
    """The refunds paid or reserved without approval: their total in the last 24 hours, and this
    customer's legs within `CUSTOMER_PERIOD`.
    """
    held = f"""{LEGS} where {IN_ACCOUNT} and currency = $4 and not needs_approval
        and state = any($5)"""
    unsent_or_since = "(state in ('approved', 'by_hand') or coalesce(first_sent_at, moved_at) > {})"
    [(today, customers)] = await db.fetch(
        f"""select (select coalesce(sum(amount_minor), 0) from {held}
                and {unsent_or_since.format("$6")}),
            array(select (intent_id, order_id, amount_minor) from {held}
                and {unsent_or_since.format("$7")} and lower(customer_id) = lower($8)
                order by created_at)""",
        *account,
        order.currency,
        list(HOLDS_MONEY),
        now - timedelta(days=1),
        now - CUSTOMER_PERIOD,
        order.customer_id,
    )
    return int(today), [AutoApprovedLeg(*row) for row in customers]


async def policy_inputs_of(
    db: Connection,
    account: Account,
    records: OrderRecords,
    now: datetime,
    run: Run | None = None,
    *,
    without_change: str | None = None,
) -> PolicyInputs:
    """What policy needs from the ledger. With no `run`, it is what a run starting now would see.

    `without_change` is being judged, and so must not count against itself.
    """
    order, run_id = records.order, run.run_id if run else ""
    listed = await order_changes.of_customer(db, account, order.customer_id)
    changes = as_seen_by(run_id, listed, without_change)
    today, customers = await auto_approved(db, account, order, now)
    today += await order_changes.given_unattended_since(
        db, account, order.currency, now - timedelta(days=1), without_change
    )
    customers += [
        AutoApprovedLeg(one.change_id, one.order_id or "", one.given_minor)
        for one in changes
        if one.given_minor and one.currency == order.currency and one.stage in ("held", "made")
        if not one.needed_approval and one.created_at > now - CUSTOMER_PERIOD
    ]
    records = with_changes(records, changes)
    signs = await _signs_of(db, account.shop, order.order_id, run)
    order_legs = await relevant_to(db, account, records)
    return PolicyInputs(
        run_id=run_id,
        received_at=(run.as_of or run.received_at) if run else now,
        records=records,
        order_legs=order_legs,
        run_legs=await _of_run_given(db, run_id, order_legs) if run else [],
        auto_approved_today_minor=today,
        customers_auto_approved=customers,
        ledger_doubts=await _doubts_from(db, signs, run),
        has_photo=signs.has_photo,
        customers_changes=changes,
    )


async def _of_run_given(db: Connection, run_id: str, just_read: list[Leg]) -> list[Leg]:
    """`of_run`, without reading any grant a second time."""
    own = [leg for leg in just_read if leg.run_id == run_id]
    known = list({leg.grant_id for leg in own})
    others = await _legs(db, "run_id = $1 and grant_id <> all($2)", run_id, known)
    return sorted(own + others, key=lambda leg: leg.created_at)


def as_seen_by(run_id: str, changes: list[OrderChange], without: str | None) -> list[OrderChange]:
    """A run's own offer never stands in its way. Its refund for an edit is judged on the order as
    that edit will leave it."""
    seen = []
    for change in changes:
        is_own = change.run_id == run_id
        if is_own and change.stage == "held" and change.pays_a_refund:
            change = change.model_copy(update={"stage": "made"})
        if change.change_id != without and not (is_own and change.stage == "offered"):
            seen.append(change)
    return seen


async def refunded_alone_today(db: Connection, account: Account, name: str, currency: str) -> int:
    """What a person has refunded or given with no second approver in the last 24 hours."""
    started = await db.fetchval(
        f"""select coalesce(sum(amount_minor), 0) from {LEGS}
        where {IN_ACCOUNT} and asked_by = $4 and approver = $4 and currency = $5
            and state = any($6) and created_at > clock_timestamp() - interval '1 day'""",
        *account,
        name,
        currency,
        list(HOLDS_MONEY),
    )
    return int(started) + await order_changes.given_alone_today(db, account, name, currency)


async def of_customer(db: Connection, shop: str, customer_id: str, most_grants: int) -> list[Leg]:
    """The legs of the customer's latest refunds that hold money."""
    condition = f"""state = any($3) and grant_id in (
        select grant_id from {LEGS} where shop = $1 and lower(customer_id) = lower($2)
            and state = any($3) order by created_at desc limit $4)"""
    return await _legs(db, condition, shop, customer_id, list(HOLDS_MONEY), most_grants)


async def to_watch(db: Connection, since: datetime, *, everything: bool, limit: int) -> list[Leg]:
    """Sent legs whose state may yet change, and that are due a check. The pause between checks
    is half the time since the leg last changed state."""
    rows = await db.fetch(
        f"""select {LEG_COLUMNS} from {LEGS}
        where (state in ('dispatched', 'unknown', 'processing')
                or (sends > 0 and moved_at > $2 and state in ('succeeded', 'failed')))
            and (checked_at is null or checked_at < $1::timestamptz - case
                when $3 or checked_at < moved_at and resolved_by is not null then interval '0'
                when state in ('succeeded', 'failed') and resolved_by is null then $4
                else least(greatest(checked_at - moved_at, interval '0') / 2, $5) end)
        order by checked_at nulls first limit $6""",
        since,
        since - WATCH_FOR,
        everything,
        WATCH_EVERY,
        MAX_CHECK_INTERVAL,
        limit,
    )
    return _legs_from(rows)


async def oldest_unconfirmed_seconds(db: Connection) -> float:
    age = await db.fetchval(
        """select now() - min(first_sent_at) from ledger.intents
        where state in ('dispatched', 'unknown')"""
    )
    return age.total_seconds() if age else 0.0


async def mark_checked(db: Connection, checked: list[Leg]) -> None:
    """Record when the reconciler checked these legs. This does not change their state."""
    query = "update ledger.intents set checked_at = now() where intent_id = any($1)"
    await db.execute(query, [leg.intent_id for leg in checked])


async def insert(db: Connection, grant: Grant) -> None:
    decided = grant.model_dump(exclude={"legs"}) | {"total_minor": total_minor(grant.legs)}
    decided |= {key: json.dumps(decided[key]) for key in _JSON_FIELDS}
    await db.execute(_insert_into("ledger.grants", list(decided)), *decided.values())
    await db.executemany(
        _insert_into("ledger.intents", ["grant_id", "position", *_LEG_FIELDS]),
        [
            (grant.grant_id, position, *(getattr(leg, name) for name in _LEG_FIELDS))
            for position, leg in enumerate(grant.legs)
        ],
    )
    if grant.supersedes:
        await db.execute(
            """update ledger.grants set repeat_call_ids = (
                select repeat_call_ids from ledger.grants where grant_id = $2)
            where grant_id = $1""",
            grant.grant_id,
            grant.supersedes,
        )


async def update(db: Connection, before: Leg, after: Leg) -> None:
    """A compare-and-set: it fails loudly if the leg has moved since it was read."""
    changes = ", ".join(f"{name} = ${number}" for number, name in enumerate(_MUTABLE_FIELDS, 4))
    updated = await db.fetchval(
        f"""update ledger.intents set {changes},
            moved_at = case when $3 then now() else moved_at end
        where intent_id = $1 and state = $2 returning true""",
        before.intent_id,
        before.state,
        after.state != before.state,
        *(getattr(after, name) for name in _MUTABLE_FIELDS),
    )
    if not updated:
        raise RuntimeError(f"{before.intent_id} is no longer {before.state}")


async def note_messages_seen(
    db: Connection, grant_id: str, count: int, repeat_call_id: str | None = None
) -> None:
    await db.execute(
        """update ledger.grants set messages_seen = greatest(messages_seen, $2),
            repeat_call_ids = array_remove(repeat_call_ids || $3::text, null)
        where grant_id = $1""",
        grant_id,
        count,
        repeat_call_id,
    )


async def note_doubts(db: Connection, grant_id: str, doubts: tuple[Doubt, ...]) -> None:
    text = json.dumps([doubt.model_dump() for doubt in doubts])
    await db.execute("update ledger.grants set doubts = $2 where grant_id = $1", grant_id, text)


def _insert_into(table: str, names: list[str]) -> str:
    placeholders = ", ".join(f"${number}" for number in range(1, len(names) + 1))
    return f"insert into {table} ({', '.join(names)}) values ({placeholders})"


class _Signs(NamedTuple):
    """What only the ledger shows about an order, and about the run that asks."""

    case_id: int | None  # of another ticket's open hand-over
    lost_run_id: str | None
    has_photo: bool
    photos_other_run_id: str | None  # of another claim that came with the same photo


async def ledger_doubts(db: Connection, shop: str, order_id: str, run: Run | None) -> list[Doubt]:
    """The doubts that only the ledger can show. `run` is the run asking for a refund, if any."""
    return await _doubts_from(db, await _signs_of(db, shop, order_id, run), run)


async def _signs_of(db: Connection, shop: str, order_id: str, run: Run | None) -> _Signs:
    [row] = await db.fetch(
        """select (select min(case_id) from ledger.cases join ledger.runs using (run_id)
                where kind = 'handed_over' and handled_at is null
                    and (cases.order_id = $2 or $2 = any(other_order_ids))
                    and coalesce(shop, $1) = $1 and run_id <> $3),
            (select min(run_id) from ledger.lost_runs where order_id = $2),
            exists (select from ledger.attachments join ledger.files using (file_id)
                where run_id = $3 and thumbnail is not null),
            (select min(other.run_id) from ledger.same_photos
                    join ledger.runs as other on other.run_id = other_run_id
                where same_photos.run_id = $3 and other.shop = $1 and not other.dry_run and (
                    exists (select from ledger.grants
                        where run_id = other.run_id and denial is null)
                    or exists (select from ledger.changes where run_id = other.run_id)))""",
        shop,
        order_id,
        run.run_id if run else "",
    )
    return _Signs(*row)


async def _doubts_from(db: Connection, signs: _Signs, run: Run | None) -> list[Doubt]:
    case_id, lost_run_id = signs.case_id, signs.lost_run_id
    with_staff = None
    if case_id:
        with_staff = f"Case {case_id}, from another ticket, is open on this order."
    elif run:
        with_staff = await why_conversation_is_with_staff(db, run)

    doubts = []
    if with_staff:
        doubts.append(
            Doubt(
                code="with_staff",
                detail=f"{with_staff} If staff have promised goods or credit, a refund would "
                "compensate the customer twice.",
                needs_person_for=[reason for reason in ANY_REASON if reason != "duplicate"],
                hand_over="no",
            )
        )
    if signs.photos_other_run_id:
        doubts.append(
            Doubt(
                code="photo_reused",
                detail=f"A photo on this ticket also came with the claim in run "
                f"{signs.photos_other_run_id}. It may show other goods, or goods that were "
                "already made good.",
                needs_person_for=[*ITEM_REASONS, "customer_request"],
                hand_over="no",
            )
        )
    if lost_run_id:
        doubts.append(
            Doubt(
                code="restored",
                detail=f"A restore lost run {lost_run_id}. It may have paid a refund on this order "
                "that no record shows, such as one by hand.",
                needs_person_for=ANY_REASON,
                hand_over="no",
            )
        )
    return doubts
