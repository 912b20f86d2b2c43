"""A replacement: the same goods again, free. Policy judges it as the refund that it stands for."""

from refund_agent.books.granting import Ask, split
from refund_agent.books.policy import judge
from refund_agent.changes.order.plan import HandOver, Plan, Situation
from refund_agent.changes.order.returns import require_in_time
from refund_agent.core.arguments import ReplacementArguments
from refund_agent.core.changes import Effects, Swap
from refund_agent.core.documents import Card
from refund_agent.core.errors import ActionRefused
from refund_agent.core.goods import Item, items_of
from refund_agent.core.wording import REASON_IN_WORDS


def plan_replacement(now: Situation, asked: ReplacementArguments) -> Plan:
    wanted, reason, units = now.units_named(asked.items), asked.reason, now.books.units
    items = items_of(wanted)
    now.refuse_any(wanted - units.shipped, "These units have not shipped", "not_shipped_yet")
    now.refuse_used(wanted - units.left_for("damaged"))
    if not now.blank.by_staff and wanted - units.left_for(reason):
        why = "No parcel with those units is recorded as lost. The reason may be `not_received`."
        raise ActionRefused(why, facts=[now.fact("not_recorded_as_lost")])
    require_in_time(now, reason, items)
    resends = [_the_same_again(now, item) for item in items]
    now.require_stock(resends)

    books = now.books.for_staff() if now.blank.by_staff else now.books
    value = sum(books.units.price(reason, items).lines_minor.values())
    parts = split(books, reason, value)
    ask = Ask(reason, items, parts, now.inputs, books, is_complaint=reason != "lost")
    verdict = judge(now.policy, ask)
    if verdict.denial or ask.amount_minor < value:
        why = verdict.why if verdict.denial else "Too little of the order's payment is left."
        raise HandOver(f"A refund of those units would be denied, and so is this. {why}")
    problem = REASON_IN_WORDS[reason]
    return Plan(
        Effects(resends=resends),
        Card(
            title="Replacement",
            before=[f"{now.in_words(item)}, claimed for {problem}" for item in items],
            after=[
                f"{now.in_words(item)} goes to the order's address again, free" for item in items
            ],
        ),
        now.facts("replacement_made", items),
        value_minor=value,
        given_minor=value,
        needs_person=[f"It counts as a refund. {verdict.why}"] if verdict.needs_approval else [],
        doubts=[doubt.detail for doubt in ask.doubts if ask.needs_person_because_of(doubt)],
    )


def _the_same_again(now: Situation, item: Item) -> Swap:
    """After an exchange, the customer has the variant that was sent last."""
    units = now.books.units
    sent = [one for one in units.resends if one.line_id == item.line_id]
    variant_ids = {one.variant_id for one in sent}
    line = units.lines[item.line_id]
    if sum(one.quantity for one in sent) < line.kept:
        variant_ids.add(line.variant_id)
    if len(variant_ids) > 1:
        raise HandOver(f"Line {item.line_id} was exchanged in part, so its variant is not certain.")
    return Swap(line_id=item.line_id, quantity=item.quantity, variant_id=variant_ids.pop())
