"""One order's ledger on paper: the real planners and policy, with tuples in place of Postgres."""

from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from refund_agent.backends import CHANGES, Abilities
from refund_agent.books.balance import balance
from refund_agent.books.changed import with_changes
from refund_agent.books.granting import PolicyInputs, Request
from refund_agent.books.policy import decide
from refund_agent.changes.order.plan import Situation
from refund_agent.changes.order.planning import PLANNERS
from refund_agent.core.changes import Effects, OrderChange
from refund_agent.core.effects import State
from refund_agent.core.grants import Grant
from refund_agent.core.shop import OrderRecords
from refund_agent.ledger.policy_inputs import as_seen_by
from refund_agent.profiles import load_profiles
from tests.support.boutique import catalogue
from tests.support.money import ACCOUNT, NOW

_BUNDLED = load_profiles(None)["refund"].file.policy
_NO_CAP = _BUNDLED.limits["INR"].model_copy(update={"cap": "1000000", "return_fee": "10"})
POLICY = _BUNDLED.model_copy(update={"limits": {"INR": _NO_CAP}})
CAN = Abilities(cancel=True, store_credit=True, in_the_ledger=CHANGES)


class Paper(NamedTuple):
    shown: OrderRecords  # by the shop
    changes: tuple = ()
    legs: tuple = ()
    variants: tuple = tuple(catalogue())

    @property
    def now(self):
        """Each record is made a second after the last."""
        records = (*self.changes, *self.legs, *self.shown.order.shipments, *self.shown.payments)
        return NOW + timedelta(seconds=len(records))

    @property
    def books(self):
        return balance(self.inputs("").records, list(self.legs), POLICY)

    def inputs(self, run_id, without=None):
        standing = [one for one in self.changes if one.stage != "dropped"]
        changes = as_seen_by(run_id, standing, without)
        records = self.shown.model_copy(update={"variants": list(self.variants)})
        own = [leg for leg in self.legs if leg.run_id == run_id]
        changed = with_changes(records, changes)
        return PolicyInputs(run_id, NOW, changed, list(self.legs), own, customers_changes=changes)

    def plan(self, run_id, call):
        """The situation and the plan. Raises `ActionRefused`."""
        order, own = self.shown.order, [leg for leg in self.legs if leg.run_id == run_id]
        blank = OrderChange(
            **dict.fromkeys(("change_id", "run_id", "call_id"), run_id),
            **order.model_dump(include={"customer_id", "order_id", "currency"}),
            **ACCOUNT._asdict(),
            kind=call["name"],
            value_minor=0,
            given_minor=0,
            effects=Effects(),
            created_at=self.now,
        )
        variants = {variant.variant_id: variant for variant in self.variants}
        now = Situation(blank, CAN, POLICY, self.inputs(run_id, run_id).without(own), variants)
        arguments, planner = PLANNERS[call["name"]]
        return now, planner(now, arguments.model_validate(call["input"]))

    def with_change(self, change, **update):
        """In the place of an earlier state of the same change, if there is one."""
        by_id = {one.change_id: one for one in self.changes}
        by_id[change.change_id] = change.model_copy(update=update)
        return self._replace(changes=tuple(by_id.values()))

    def granted(self, run_id, reason, inputs=None, **more):
        """The legs that policy grants, which may be none."""
        wanted = replace(Request("here", run_id, ACCOUNT, reason, can_issue_credit=True), **more)
        grant = decide(wanted, POLICY, inputs or self.inputs(run_id), self.now)
        return tuple(grant.legs) if isinstance(grant, Grant) and not grant.denial else ()

    def with_legs(self, legs, state=State.SUCCEEDED):
        by_id = {leg.intent_id: leg for leg in self.legs}
        by_id |= {leg.intent_id: leg.model_copy(update={"state": state}) for leg in legs}
        return self._replace(legs=tuple(by_id.values()))
