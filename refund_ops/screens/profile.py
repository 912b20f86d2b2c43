"""What a profile may do, for a person deciding whether to trust it."""

from refund_agent.core.money import format_money
from refund_agent.core.record import Json
from refund_agent.profiles import Profile
from refund_agent.profiles.tools import Tool
from refund_ops.screens import facts, out, say

_WRITES = {"draft_case_note", "propose_refund", "ask_customer", "issue_refund", "submit_report"}


def permissions(profile: Profile, rung_number: int | None) -> Json:
    number, rung = profile.rung(rung_number)
    assert rung.budget
    names = [name for tool in rung.tools for name in profile.tools[tool].expands_to or [tool]]
    actions = [profile.tools[name] for name in names if profile.tools[name].route == "action"]
    changes = {name for name in names if profile.tools[name].route == "change"}
    writes = _WRITES | changes | {action.name for action in actions}
    policy = profile.file.policy
    moves_money = "issue_refund" in names or bool(changes) or any(a.gate.value for a in actions)
    stops = [
        "completed, refused or escalated, by a report that code accepts",
        "budget_exhausted or timed_out, at the limits above",
        "escalated, when the model refuses or twice makes no call",
        *(f"escalated, when a call gives {code}" for code in profile.file.escalate_on),
    ]
    if policy and moves_money:
        stops.append(
            "policy_blocked, refused or escalated, when a refund is denied, rejected or unknown"
        )
    elif policy:
        stops.append("escalated, when money is owed")
    return {
        "name": profile.name,
        "description": profile.file.description,
        "rung": number,
        "rungs": {number: one.description for number, one in profile.file.rungs.items()},
        "reads": [name for name in names if name not in writes],
        "writes": [name for name in names if name in writes],
        "actions": [_action(action) for action in actions],
        "moves_money": moves_money,
        "policy": policy and policy.model_dump(),
        "budget": rung.budget.model_dump(),
        "stops": [*stops, "cancelled or failed, by a person or a fault"],
    }


def _action(action: Tool) -> Json:
    needs_approval = action.gate.needs_approval
    return {
        "name": action.name,
        "needs_approval": needs_approval if isinstance(needs_approval, bool) else "by_arguments",
        "idempotent": action.gate.idempotent,
        "has_check": bool(action.gate.check),
        "has_find": bool(action.gate.find),
        "has_offer": bool(action.gate.offer),
        "has_value": bool(action.gate.value),
    }


def _action_in_words(action: Json) -> str:
    approval = {True: "needs approval", False: "no approval"}.get(
        action["needs_approval"], "its arguments decide on approval"
    )
    unanswered = ["looked for"] if action["has_find"] else []
    unanswered.append("called again" if action["idempotent"] else "left to a person")
    approval += "; the customer agrees first" if action["has_offer"] else ""
    approval += "; moves money" if action["has_value"] else ""
    return f"{action['name']}: {approval}; if unanswered, {', then '.join(unanswered)}"


def show_permissions(shown: Json) -> None:
    say(f"{shown['name']}: {shown['description']}\n", "bold")
    rungs = [
        f"{'>' if n == shown['rung'] else ' '} {n}  {text}" for n, text in shown["rungs"].items()
    ]
    spend = [f"{limit:,g} {name.replace('_', ' ')}" for name, limit in shown["budget"].items()]
    rows = [
        ("Rungs", "\n".join(rungs)),
        ("Reads", ", ".join(shown["reads"]) + " (own customer or workspace only)"),
        ("Writes", ", ".join(shown["writes"])),
        ("Actions", "\n".join(map(_action_in_words, shown["actions"]))),
        ("Money", _money(shown["policy"]) if shown["moves_money"] else "Cannot move any."),
        (
            "Spends",
            "At most "
            + ", ".join(spend).replace("deadline seconds", "seconds").replace("cost usd", "USD"),
        ),
        ("Stops", "\n".join(shown["stops"])),
    ]
    out.print(facts(rows))


def _money(policy: Json | None) -> str:
    if not policy:
        return "Only by its actions. It has no [policy], so each amount needs approval."
    days, start = policy["window_days"], policy["window_from"].replace("payment", "the payment")
    lines = [f"{policy['version']}: within {days} days of {start}"]
    for code, limits in policy["limits"].items():
        amounts = {name: format_money(amount, code) for name, amount in limits.items() if amount}
        lines += [
            f"Alone up to {amounts['without_approval']}, and {amounts['daily_total']} a day; "
            f"with approval up to {amounts['cap']}"
        ]
        if "customer_total" in amounts:
            lines += [f"Alone up to {amounts['customer_total']} for one customer in 30 days"]
        if "staff_cap" in amounts:
            lines += [f"Verified staff up to {amounts['staff_cap']} on one order"]
        if "return_fee" in amounts:
            lines += [f"Return fee {amounts['return_fee']}"]
    if policy["cancels_orders"]:
        lines.append("May cancel an unshipped order that it refunds")
    if policy["store_credit"]:
        lines.append("May pay in store credit, if the customer agrees")
    if policy["price_drop_days"]:
        lines.append(
            f"May refund a price drop within {policy['price_drop_days']} days of the order"
        )
    reasons = ", ".join(policy["reasons_without_approval"]) or "none"
    return "\n".join([*lines, f"Reasons that need no approval: {reasons}"])
