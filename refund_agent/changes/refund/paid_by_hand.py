"""Records at the platform a refund that staff paid by hand, so that nobody refunds it there again.

The record moves no money. It is safe to repeat, because the order is read first.
"""

import asyncio
from dataclasses import dataclass

from refund_agent.backends.shop import CheckedShop
from refund_agent.backends.wiring import Backends
from refund_agent.books.balance import Books, balance
from refund_agent.core.errors import Refused, ToolError
from refund_agent.core.grants import Leg, describe
from refund_agent.ledger import Ledger, audit, cases, grant_store
from refund_agent.ledger.database import Connection


async def unrecorded(db: Connection, gateways: list[str]) -> list[Leg]:
    """A leg's `checked_at` is set once the platform shows the refund, or a case says why not."""
    rows = await db.fetch(
        """select intent_id from ledger.intents
        where gateway = any($1) and tender = 'manual' and state = 'succeeded'
            and (checked_at is null or checked_at < moved_at)""",
        gateways,
    )
    legs = await grant_store.with_ids(db, [row["intent_id"] for row in rows])
    return [leg for leg in legs if leg.paid_to == "original"]  # a record of credit would issue it


@dataclass(frozen=True)
class Recorder:
    ledger: Ledger
    backends: Backends
    timeout_seconds: float

    async def record(self, leg: Leg) -> None:
        """If the platform does not answer, the leg stays `unrecorded` for the next try."""
        if not (shop := self.backends.shop_as_it_was(*leg.account)):
            return
        try:
            if not await self._tell(shop, leg):
                return
            why_not = None
        except TimeoutError:
            return
        except (Refused, ToolError) as error:
            if isinstance(error, ToolError) and error.transient:
                return
            why_not = str(error)
        async with self.ledger.transaction() as db:
            await grant_store.mark_checked(db, [leg])
            if why_not:
                await _open_case(db, leg, why_not)
            else:
                await audit(db, "refund_recorded", leg.run_id, **leg.row(), gateway=leg.gateway)

    async def _tell(self, shop: CheckedShop, leg: Leg) -> bool:
        """Returns whether the platform now shows the refund. Raises `Refused` if it never will."""
        records = await shop.reread(self.timeout_seconds, leg)
        async with self.ledger.reading() as db:
            grant = await grant_store.get_grant(db, leg.grant_id)
            books = balance(records, await grant_store.relevant_to(db, leg.account, records), None)
        # Staff may have corrected the leg. And the grant's other legs are priced against the
        # order as it stands, so they go first.
        if leg not in grant.legs or grant.to_pay:
            return False
        if leg.intent_id in [one.intent_id for one in books.unlisted]:
            _require_safe_to_record(books, leg)
            pay = await shop.prepare_refund(self.timeout_seconds, grant)
            async with asyncio.timeout(self.timeout_seconds):
                await pay(leg)
        return True


def _require_safe_to_record(books: Books, leg: Leg) -> None:
    payment = books.records.payments_by_id().get(leg.payment_id)
    if not payment or payment.tender != "manual":  # the record would pay the customer again
        raise Refused("The order no longer shows that payment as one made by hand.")
    for refund in books.records.refunds:
        is_by_staff = refund.counts and not refund.intent_id and refund.payment_id == leg.payment_id
        if is_by_staff and refund.created_at >= leg.created_at:
            amount = books.format(refund.amount_minor)
            raise Refused(f"Staff have since recorded {amount} there, which may be this refund.")


async def _open_case(db: Connection, leg: Leg, why: str) -> None:
    detail = (
        f"{describe(leg)} It could not be recorded in the shop. {why} "
        "Make sure that the shop shows it once, and do not pay it again."
    )
    await cases.raise_case(
        db, "contradicted", leg.run_id, leg.intent_id, detail, cases.About(leg.order_id)
    )
