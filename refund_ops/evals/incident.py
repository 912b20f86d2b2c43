"""Turns a past run into an eval case, for `eval add`."""

import json
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from pydantic import ValidationError

from refund_agent.agent.report import action_taken
from refund_agent.core.effects import ACCEPTED, Effect, State
from refund_agent.core.errors import BadInput, Code
from refund_agent.core.record import Json
from refund_agent.core.results import ACTION_GATE
from refund_agent.core.shop import GOODS
from refund_agent.core.transcript import Call
from refund_agent.intake.cards import mask_cards
from refund_agent.profiles import Profile
from refund_agent.profiles.code import bundled_tools
from refund_ops.evals.case_shop import with_relative_times
from refund_ops.evals.cases import read_entries
from refund_ops.evals.recording import Recording

_IDS = {"orders": "order_id", "payments": "payment_id", "refunds": "refund_id"}
_IDS |= {"lines": "line_id", "shipments": "shipment_id", "returns": "return_id"}
_DERIVED_FIELDS = ("intent_id", "titles", "refunded")


def case_from(past: Recording, profile: Profile | None) -> tuple[Json, list[str]]:
    """The case, and a warning for each part of the run that the case cannot reproduce."""
    run, legs = past.run, past.legs
    asked = [change for change in (*legs, *past.actions) if _was_put_to_a_person(change)]
    approved = {bool(change.approver) and change.state != State.REJECTED for change in asked}
    refunded = sum((Decimal(i.amount) for i in legs if i.state in ACCEPTED), Decimal("0.00"))
    shop, gaps = _shop(past)
    done = [action.name for action in past.actions if action.state == State.SUCCEEDED]
    case = {
        "name": run.run_id,
        "why": "",
        "customer": run.customer_id,
        "workspace": run.workspace,
        "profile": run.profile,
        # A case that names no rung can be used to compare rungs.
        "rung": None if profile and run.rung == profile.file.default_rung else run.rung,
        "ticket": run.ticket,
        "reply": past.replies or None,
        "messages": [message.model_dump() for message in past.unprompted] or None,
        "shop": shop,
        "tool_results": _tool_results(past, profile),
        "approver": "approve" if True in approved else "reject",
        "expect": {
            "refunded": str(refunded),
            "status": [past.report.status.value],
            "approval": bool(asked),
            "action_taken": action_taken(legs),
        }
        | ({"actions": done} if past.terms.has_route("action") else {}),
    }
    if {action.state for action in past.actions} - {State.SUCCEEDED, State.REJECTED, State.DENIED}:
        gaps.append("An action was not carried out in the run. Check its entry in tool_results.")
    if len(approved) > 1 or not all(change.approver for change in asked):
        gaps.append(f"The case will {case['approver']} every request; the run did not.")
    if run.dry_run:
        gaps.append("The run was a dry run. The case is not, so expect the refunds it drafted.")
    return {key: value for key, value in case.items() if value is not None}, gaps


def _was_put_to_a_person(effect: Effect) -> bool:
    stopped_at_once = effect.state in (State.DRAFT, State.DENIED) and not effect.approver
    return effect.needs_approval and not stopped_at_once


def _tool_results(past: Recording, profile: Profile | None) -> list[Json] | None:
    """The recorded results of the profile's own tools, or `None` if the run had no such tools."""
    offered = {tool.name for tool in past.terms.tools}
    if not (own := offered & profile.own_tools if profile else offered - bundled_tools().keys()):
        return None
    given = []
    for call, seen in past.transcript.observed(*own):
        code = seen.error and seen.error.code
        if code in (Code.INVALID_ARGUMENT, Code.NOT_APPROVED, Code.UNREAD_MESSAGE):
            continue  # the call never reached the tool
        data = (seen.data or {}).get("result") if seen.source == ACTION_GATE else seen.data
        outcome: Json = (
            {"error": code, "message": seen.error.message} if seen.error else {"result": data or {}}
        )
        action = next((action for action in past.actions if action.call_id == call.call_id), None)
        arguments = action.arguments if action else _as_validated(profile, call)
        if action and action.state == State.DENIED and not action.approver:
            outcome["by_check"] = True
        given.append({"tool": call.name, "arguments": arguments} | outcome)
    return given


def _as_validated(profile: Profile | None, call: Call) -> Json:
    with suppress(ValidationError):
        if profile:
            return (
                profile.tools[call.name]
                .arguments.model_validate(call.arguments)
                .model_dump(mode="json")
            )
    return call.arguments


def _shop(past: Recording) -> tuple[Json, list[str]]:
    """The case's shop, and warnings about what it lacks.

    Each record is as the run first saw it, and the run's own refunds are left out.
    """
    tables: dict[str, dict[str, Json]] = {table: {} for table in _IDS}
    ours, gaps = {leg.intent_id for leg in past.legs}, []
    read: dict[str, set[str]] = {}
    look_ups = ("get_order", "fetch_order_history", "get_payments", "get_refund_status")
    for call, seen in past.transcript.observed(*look_ups):
        if seen.error and not seen.error.concealed:
            gaps.append(f"{call.name} gave {seen.error.code} in the run, and may not in the case.")
        data = seen.data or {}
        if order_id := data.get("order_id") or data.get("order", {}).get("order_id"):
            read.setdefault(order_id, set()).add(call.name)
            if "payments" in data:
                read[order_id].add("get_payments")
        if any(request["intent_id"] not in ours for request in data.get("open_requests", [])):
            gaps.append(f"Another run's request on order {order_id} is not in the case.")
        listed = data | ({"orders": [data["order"]]} if "order" in data else {})
        for table, key in _IDS.items():
            for row in listed.get(table, []):
                if row.get("intent_id") not in ours:
                    name = f"{row['order_id']} {row[key]}" if table == "lines" else row[key]
                    tables[table].setdefault(name, _case_row(row, past))

    orders = tables["orders"]
    payments = {k: row for k, row in tables["payments"].items() if row["order_id"] in orders}
    refunds = [row for row in tables["refunds"].values() if row["payment_id"] in payments]
    for order_id in dict.fromkeys([*orders, *read, *(leg.order_id for leg in past.legs)]):
        if order_id not in orders or not read.get(order_id, set()).issuperset(look_ups[2:]):
            gaps.append(f"The run did not read all of order {order_id}. Add what is missing.")
    shop = {"orders": [*orders.values()], "payments": [*payments.values()], "refunds": refunds}
    shop |= {table: [*tables[table].values()] for table in GOODS if tables[table]}
    return shop, list(dict.fromkeys(gaps))


def _case_row(row: Json, past: Recording) -> Json:
    kept = {
        k: mask_cards(v) if k == "note" else v for k, v in row.items() if k not in _DERIVED_FIELDS
    }
    return with_relative_times(kept, past.run.as_of or past.run.received_at)


def append_case(path: Path, case: Json) -> None:
    entries = read_entries(path) if path.exists() and path.stat().st_size else []
    if not all(isinstance(entry, dict) and "ticket" in entry for entry in entries):
        raise BadInput(f"{path} is not a case file. Name another with --to.")
    if any(entry.get("name") == case["name"] for entry in entries):
        raise BadInput(f"{path} already has the case {case['name']}. Edit it there.")
    # Write to another file and rename it, so that a full disk cannot destroy the earlier cases.
    target = path.resolve()
    draft = target.with_name(f".{target.name}.draft")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(target.stat().st_mode if target.exists() else 0o600)
        draft.write_text(json.dumps([*entries, case], indent=2, ensure_ascii=False) + "\n", "utf-8")
        draft.replace(target)
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}. Change --to.") from None
