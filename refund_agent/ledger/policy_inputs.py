"""Reads all that the ledger knows which bears on a refund or a change to one order."""

from datetime import datetime, timedelta
from typing import NamedTuple

from refund_agent.books.changed import with_changes
from refund_agent.books.doubts import ANY_REASON
from refund_agent.books.granting import CUSTOMER_PERIOD, AutoApprovedLeg, PolicyInputs
from refund_agent.core.account import Account
from refund_agent.core.changes import OrderChange
from refund_agent.core.effects import HOLDS_MONEY
from refund_agent.core.grants import ITEM_REASONS, Doubt
from refund_agent.core.runs import Run
from refund_agent.core.shop import OrderRecords
from refund_agent.ledger import grant_store, order_changes
from refund_agent.ledger.conversations import why_conversation_is_with_staff
from refund_agent.ledger.database import Connection
from refund_agent.ledger.grant_store import LEGS
from refund_agent.ledger.order_changes import CHANGES, IN_ACCOUNT


class _Figures(NamedTuple):
    """The columns of `_FIGURES`."""

    # What needed no approval: refunds and other changes in the last day, and the customer's legs.
    refunded_today_minor: int
    given_today_minor: int
    customers_legs: list[tuple[str, str, int]]
    case_id: int | None  # of another ticket's open hand-over on the order
    lost_run_id: str | None
    has_photo: bool
    photos_other_run_id: str | None  # of another claim that came with the same photo


# $1 to $3 are an `Account`. Then: the currency, the states that hold money, the start of the last
# day and of the customer's period, the customer, the order, the run, and a change to leave out.
_UNATTENDED_LEGS = f"""{LEGS} where {IN_ACCOUNT} and currency = $4 and not needs_approval
    and state = any($5)"""
_UNSENT_OR_SINCE = "(state in ('approved', 'by_hand') or coalesce(first_sent_at, moved_at) > {})"
_FIGURES = f"""select
    (select coalesce(sum(amount_minor), 0) from {_UNATTENDED_LEGS}
        and {_UNSENT_OR_SINCE.format("$6")}),
    (select coalesce(sum(given_minor), 0) from {CHANGES}
        where {IN_ACCOUNT} and given_minor > 0 and currency = $4 and created_at > $6
            and stage in ('held', 'made') and not needed_approval
            and change_id is distinct from $11),
    array(select (intent_id, order_id, amount_minor) from {_UNATTENDED_LEGS}
        and {_UNSENT_OR_SINCE.format("$7")} and lower(customer_id) = lower($8)
        order by created_at, position),
    (select min(case_id) from ledger.cases join ledger.runs using (run_id)
        where kind = 'handed_over' and handled_at is null
            and (cases.order_id = $9 or $9 = any(other_order_ids))
            and coalesce(shop, $1) = $1 and run_id <> $10),
    (select min(run_id) from ledger.lost_runs where order_id = $9),
    exists (select from ledger.attachments join ledger.files using (file_id)
        where run_id = $10 and thumbnail is not null),
    (select min(other.run_id) from ledger.same_photos
            join ledger.runs as other on other.run_id = other_run_id
        where same_photos.run_id = $10 and other.shop = $1 and not other.dry_run and (
            exists (select from ledger.grants where run_id = other.run_id and denial is null)
            or exists (select from ledger.changes where run_id = other.run_id)))"""


async def policy_inputs_of(
    db: Connection,
    account: Account,
    records: OrderRecords,
    now: datetime,
    run: Run | None = None,
    *,
    without_change: str | None = None,
    without_grant: str = "",
) -> PolicyInputs:
    """With no `run`, it is what a run starting now would see.

    `without_change` is being judged, and so must not count against itself. The legs of
    `without_grant` are left unread, though they count in the totals.
    """
    order, run_id = records.order, run.run_id if run else ""
    listed = await order_changes.of_customer(db, account, order.customer_id)
    changes = as_seen_by(run_id, listed, without_change)
    records = with_changes(records, changes)
    [row] = await db.fetch(
        _FIGURES,
        *account,
        order.currency,
        list(HOLDS_MONEY),
        now - timedelta(days=1),
        now - CUSTOMER_PERIOD,
        order.customer_id,
        order.order_id,
        run_id,
        without_change,
    )
    figures = _Figures(*row)
    customers = [AutoApprovedLeg(*leg) for leg in figures.customers_legs] + [
        AutoApprovedLeg(one.change_id, one.order_id or "", one.given_minor)
        for one in changes
        if one.given_minor and one.currency == order.currency and one.stage in ("held", "made")
        if not one.needed_approval and one.created_at > now - CUSTOMER_PERIOD
    ]
    order_legs, run_legs = await grant_store.of_order_and_run(
        db, account, records, run_id, without_grant
    )
    return PolicyInputs(
        run_id=run_id,
        received_at=(run.as_of or run.received_at) if run else now,
        records=records,
        order_legs=order_legs,
        run_legs=run_legs,
        auto_approved_today_minor=int(figures.refunded_today_minor + figures.given_today_minor),
        customers_auto_approved=customers,
        ledger_doubts=await _doubts_from(db, figures, run),
        has_photo=figures.has_photo,
        customers_changes=changes,
    )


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


async def _doubts_from(db: Connection, figures: _Figures, run: Run | None) -> list[Doubt]:
    case_id, lost_run_id = figures.case_id, figures.lost_run_id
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
    if figures.photos_other_run_id:
        doubts.append(
            Doubt(
                code="photo_reused",
                detail=f"A photo on this ticket also came with the claim in run "
                f"{figures.photos_other_run_id}. It may show other goods, or goods that were "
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
