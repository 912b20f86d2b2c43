"""G3 across every kind: whatever the order of changes, no unit is made good twice, and nothing goes
back beyond what was paid. An approver says yes to everything."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from refund_agent.core.changes import Progress
from refund_agent.core.effects import HOLDS_MONEY
from refund_agent.core.errors import ActionRefused
from refund_agent.core.goods import Item, Shipment, count_of, items_of
from refund_agent.core.grants import grants_of, total_minor
from refund_agent.core.shop import Payment
from tests.support.boutique import PRICES, catalogue, edit, order, replace, send_back
from tests.support.fakes.claude import use
from tests.support.goods import changed
from tests.support.money import NOW
from tests.support.paper import Paper

RUG_MINOR = 500_000  # nothing ever names the rug, so its price must stay with the shop
SEQUENCES, STEPS = 150, 14


def first_paper(dice):
    shirts = dice.randint(1, 3)
    lines = {"L1": ("Shirt", shirts, dice.choice([60_000 * shirts, 50_001, 9_000]))}
    lines |= {"L2": ("Mug", 3, 40_000), "rug": ("Rug", 1, RUG_MINOR)}
    return Paper(order(delivered=False, lines=lines, now=NOW))


def change(paper, name, call):
    with suppress(ActionRefused):
        now, plan = paper.plan(name, call)
        paper = paper.with_change(now.change_of(plan), stage="made", made_at=paper.now)
        paper = paper.with_legs(paper.granted(name, "edited")) if plan.refund else paper
    return paper


def receive(paper, name, dice):
    for one in paper.changes:
        pairs = zip(one.received, one.effects.returns, strict=True)
        received = [dice.randint(units, swap.quantity) for units, swap in pairs]
        paper = paper.with_change(one, progress=Progress(received=received))
    for change_id in paper.books.exchanges_due():
        paper = change(
            paper, name + change_id, use("send_exchange", order_id="1", change_id=change_id)
        )
    for reason in ("returned", "edited"):
        paper = paper.with_legs(paper.granted(name + reason, reason))
    credit = {"items": items_of(paper.books.units.credit_due), "paid_to": "store_credit"}
    return paper.with_legs(paper.granted(name, "returned", **credit)) if credit["items"] else paper


def deliver(paper):
    units = paper.books.units
    sent = units.still_to_ship + (count_of(units.resends) - units.sent_again)
    if not sent:
        return paper
    parcels, at = paper.shown.order.shipments, paper.now
    when = {"shipped_at": at, "delivered_at": at, "status": "delivered"}
    new = Shipment(shipment_id=f"s{len(parcels)}", order_id="1", items=items_of(sent), **when)
    return paper._replace(shown=changed(paper.shown, shipments=[*parcels, new]))


def pay_the_balance(paper, name):
    if not (due := paper.books.balance_due):
        return paper
    paid = {"status": "captured", "captured_at": paper.now, "currency": "INR"}
    payments = [
        *paper.shown.payments,
        Payment(payment_id=name, order_id="1", amount_minor=due, **paid),
    ]
    return paper._replace(shown=paper.shown.model_copy(update={"payments": payments}))


def step(paper, name, dice):
    line_id = dice.choice([key for key in paper.books.units.lines if key != "rug"])
    units, size = dice.randint(1, 2), dice.choice([None, "S", "M", "L", "XL"])
    named, to = {line_id: (units, size)}, dice.choice(["original", "store_credit"])
    refund = {"items": [Item(line_id=line_id, quantity=units)], "paid_to": to}
    reason = dice.choice(["damaged", "customer_request", "price_drop", "price_drop", "returned"])
    cheaper = {key: price - dice.choice([0, 7_001]) for key, price in PRICES.items()}
    return dice.choice(
        [
            lambda: change(paper, name, edit(**named)),
            lambda: change(paper, name, send_back(to=to, **named)),
            lambda: change(paper, name, replace(**{line_id: units})),
            lambda: paper.with_legs(paper.granted(name, reason, **refund)),
            lambda: paper._replace(variants=tuple(catalogue(cheaper))),
            lambda: receive(paper, name, dice),
            lambda: deliver(paper),
            lambda: pay_the_balance(paper, name),
        ]
    )()


def check(paper):
    books, legs = paper.books, [leg for leg in paper.legs if leg.state in HOLDS_MONEY]
    paid = sum(payment.amount_minor for payment in paper.shown.payments)
    assert total_minor(legs) <= paid + books.balance_due - RUG_MINOR
    assert total_minor(legs) <= paid
    made_good = count_of(item for grant in grants_of(legs) for item in grant.units_used)
    for one in paper.changes:
        made_good += count_of([*one.effects.resends, *one.effects.removals])
    for line in books.records.order.lines:  # a unit that was sent again is a new unit
        assert made_good[line.line_id] <= line.quantity + books.units.sent_again[line.line_id]


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_of_changes_gives_anything_twice(seed):
    seen = Counter()
    for number in range(SEQUENCES):
        dice = random.Random(f"{seed} {number}")
        paper = first_paper(dice)
        for place in range(STEPS):
            check(paper := step(paper, f"run{place}", dice))
        for line_id, units in paper.books.units.left_for("customer_request").items():
            rest = [Item(line_id=line_id, quantity=units)] * (line_id != "rug")
            if rest:
                check(
                    paper := paper.with_legs(paper.granted(line_id, "customer_request", items=rest))
                )
        seen.update([one.kind for one in paper.changes] + [leg.reason for leg in paper.legs])
    kinds = ("start_return", "send_exchange", "replace_items", "edit_order", "price_drop", "edited")
    assert all(seen[kind] for kind in kinds), seen
