"""A new address, for an order that has not shipped or for the customer's account."""

import re
import unicodedata
from collections.abc import Iterator

from babel import Locale

from refund_agent.books.granting import CUSTOMER_PERIOD
from refund_agent.books.limits import (
    given_by_the_agent,
    past_the_customers_total,
    past_the_threshold,
)
from refund_agent.changes.order.plan import Plan, Situation
from refund_agent.core.arguments import AddressArguments, GivenAddress
from refund_agent.core.changes import Effects
from refund_agent.core.customers import Address
from refund_agent.core.documents import Card
from refund_agent.core.errors import ActionRefused
from refund_agent.core.facts import Fact, postal

MAX_FIELD_CHARACTERS = 80
# Carriers ask for no postal code in these countries.
_NO_POSTAL_CODES = """
    AE AG AO AW BF BI BJ BO BS BW BZ CD CF CG CI CK CM DJ DM ER FJ GA GD GH GM GQ GY HK IE JM KI KM
    KN KP LY ML MO MR MW NR NU QA RW SB SC SL SR SS ST SY TD TG TK TL TO TV UG VU YE ZW
"""
_NOT_COUNTRIES = frozenset({"EU", "EZ", "QO", "UN", "XA", "XB", "ZZ"})
# "st.marks road" is no link, so a bare domain counts only with a well-known ending or a path.
_ENDINGS = "com|net|org|info|biz|io|co|me|ly|app|xyz|shop|store|site|online|link|top|example"
_ENDINGS += "|uk|de|fr|es|pt|br|in|us|eu|ru|cn"
_LINK = re.compile(rf"(?i)@|://|\bwww\.|\w\.(?:{_ENDINGS})\b|\w\.[a-z]{{2,}}/")
_JOINERS = "\u200c\u200d"  # invisible, but Hindi and Persian spell with them


def plan_address(now: Situation, asked: AddressArguments) -> Plan:
    order, new = now.order, _checked(asked.address)
    of_account = order.customer.address if order.customer else None
    if order.status == "cancelled":
        raise ActionRefused("The order is cancelled.", facts=[now.fact("order_cancelled")])
    if order.has_shipped:
        why = "Goods have left, so the order's address cannot be changed."
        raise ActionRefused(why, facts=[now.fact("address_too_late")])

    old, whose = (order.address, "order") if asked.order_id else (of_account, "account")
    needs_person = list(_reasons_about_the_total(now)) if asked.order_id else []
    if not (known := old or of_account):
        needs_person.append("No address is on record, so this one may be in another country.")
    elif known.country.upper() != new.country:
        needs_person.append(f"The new address is in another country, {new.country}.")
    return Plan(
        Effects(address=new, replaces=old),
        Card(
            title=f"New address for the {whose}",
            before=[old.on_one_line() if old else "none on record"],
            after=[new.on_one_line()],
        ),
        [now.fact(f"{whose}_address_set", address=postal(new))],
        [now.fact(f"offer_{whose}_address", address=postal(new))],
        value_minor=order.total_minor,
        needs_person=needs_person,
    )


def _checked(given: GivenAddress) -> Address:
    fields = {name: (text or "").strip() for name, text in given}
    fields["country"] = country = fields["country"].upper()
    needed = [
        "line1",
        "city",
        "country",
        *([] if country in _NO_POSTAL_CODES.split() else ["postal_code"]),
    ]
    faults = [f"{name} is missing" for name in needed if not fields[name]]
    faults += [f"{name} {fault}" for name, text in fields.items() if (fault := _fault_in(text))]
    is_known = country.isalpha() and country in Locale("en").territories.keys() - _NOT_COUNTRIES
    if country and not is_known:
        faults.append("country is not a two-letter code, such as GB")
    if faults:
        why = f"That address cannot be used: {'; '.join(faults)}."
        raise ActionRefused(why, facts=[Fact.of("address_unusable")])
    return Address(**{name: text for name, text in fields.items() if text or name == "postal_code"})


def _fault_in(text: str) -> str | None:
    if len(text) > MAX_FIELD_CHARACTERS:
        return f"has more than {MAX_FIELD_CHARACTERS} characters"
    hidden = (c for c in text if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp"))
    if any(character not in _JOINERS for character in hidden):
        return "is not plain text on one line"
    return (
        "has a link or a mail address"
        if _LINK.search(unicodedata.normalize("NFKC", text))
        else None
    )


def _reasons_about_the_total(now: Situation) -> Iterator[str]:
    """Whoever redirects a parcel gets its goods, so the order counts as if it were refunded."""
    order, inputs = now.order, now.inputs
    if order.currency not in now.policy.limits:
        yield f"Policy sets no limits for {order.currency}."
        return
    if not order.total_minor:
        yield "The order is free, so nothing shows what its goods are worth."
    redirected = {
        one.order_id: one.value_minor
        for one in inputs.customers_changes
        if one.effects.address and one.currency == order.currency and one.stage != "dropped"
        if not one.needed_approval and one.created_at > now.now - CUSTOMER_PERIOD
    }
    redirected[order.order_id] = order.total_minor
    total = order.total_minor + given_by_the_agent(now.books, inputs)
    if past := [
        *past_the_threshold(now.policy, inputs, total),
        *past_the_customers_total(now.policy, inputs, sum(redirected.values())),
    ]:
        worth = now.books.format(order.total_minor)
        yield f"The order is worth {worth}, which counts like a refund. {' '.join(past)}"
