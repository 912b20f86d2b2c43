"""localstripe on loopback: a Stripe that we did not write, with no idempotency and no ceiling.

Its records are process-wide, so run one at a time.
"""

import warnings
from typing import Any

from aiohttp import web
from localstripe import resources

from refund_agent.backends.stripe.gateway import StripeGateway
from tests.support.fakes.gateway import FakeRefund, Loopback
from tests.support.fakes.stripe import API_KEY

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Bare functions are deprecated")
    from localstripe import server

# As shipped, every change rewrites one fixed file in the shared temp folder.
resources.Store.dump_to_disk = lambda self: None

_TO_WIRE = {"processing": "pending", "cancelled": "canceled"}
_FROM_WIRE = {wire: ours for ours, wire in _TO_WIRE.items()}


class LocalStripe(Loopback):
    name = "localstripe"
    lacks = ("keys", "ceiling", "discovery", "disputes", "capture_check")
    honours_keys = False
    has_ceiling = False

    def __init__(self) -> None:
        self._payment_ids: dict[str, str] = {}  # by charge

    @property
    def settings(self) -> dict[str, str]:
        return {"gateway": "stripe", "stripe_api_key": API_KEY, "stripe_api_base": self.url}

    @property
    def refunds(self) -> list[FakeRefund]:
        return [
            FakeRefund(
                refund_id=refund.id,
                payment_id=self._payment_ids[refund.charge],
                amount=refund.amount,
                status=_FROM_WIRE.get(refund.status, refund.status),
                intent_id=refund.metadata.get("refund_agent_intent_id"),
            )
            for refund in resources.store.values()
            if isinstance(refund, resources.Refund)
        ]

    def add_payment(
        self,
        order_id: str | None,
        amount_minor: int,
        currency: str,
        payment_id: str | None = None,
        *,
        status: str = "captured",
    ) -> str:
        intent = resources.PaymentIntent._api_create(
            amount=amount_minor,
            currency=currency.lower(),
            payment_method="pm_card_visa",
            metadata={"order_id": order_id} if order_id else {},
            capture_method={"captured": "automatic", "authorized": "manual"}[status],
            confirm=True,
        )
        if payment_id:
            _rename(intent if payment_id.startswith("pi_") else intent.latest_charge, payment_id)
            intent.latest_charge.payment_intent = intent.id
        self._payment_ids[intent.latest_charge.id] = payment_id or intent.id
        return self._payment_ids[intent.latest_charge.id]

    def add_refund(self, payment_id: str, amount_minor: int) -> str:
        field = "payment_intent" if payment_id.startswith("pi_") else "charge"
        return str(resources.Refund(amount=amount_minor, **{field: payment_id}).id)

    def set_refund_status(self, refund_id: str, status: str) -> None:
        resources.Refund._api_update(refund_id, status=_TO_WIRE.get(status, status))

    def _app(self) -> web.Application:
        resources.store.clear()
        return server.app

    def _client(self, **overrides: str) -> StripeGateway:
        return StripeGateway(**{"api_key": API_KEY, "base_url": self.url} | overrides)


def _rename(record: Any, id_: str) -> None:
    del resources.store[f"{record.object}:{record.id}"]
    record.id = id_
    resources.store[f"{record.object}:{id_}"] = record
