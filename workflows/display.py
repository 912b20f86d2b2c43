"""What Temporal shows of a run. Its UI renders Markdown, so outside text goes in code spans."""

import json
import re
from typing import Any

from temporalio import workflow
from temporalio.common import SearchAttributeKey

with workflow.unsafe.imports_passed_through():
    from activities.messages import ToolCall, Wait
    from activities.starting import PROFILE, STATE
    from refund_agent.core.approvals import PLACEHOLDER
    from refund_agent.core.documents import RunResult, RunStatus

STOP_REASON = SearchAttributeKey.for_keyword("AgentStopReason")
SEARCH_ATTRIBUTES = (PROFILE, STATE, STOP_REASON)
_ID_OR_AMOUNT = re.compile(r"(?=.*\d)([\w-]|\.(?=\d)){1,40}", re.ASCII)


def summary_of(call: ToolCall) -> str:
    """Ids and amounts alone: they hold no markup, and none of a customer's words."""
    values = [value for key, value in call.arguments.items() if key.endswith(("_id", "amount"))]
    shown = [value for value in values if isinstance(value, str) and _ID_OR_AMOUNT.fullmatch(value)]
    return " ".join([f"{call.call_id}:", *shown])[:150].rstrip(":")


def summary_of_wait(wait: Wait) -> str:
    what = "the customer" if wait.state == "waiting_for_reply" else "approval"
    return f"Waiting for {what}. The signal to send is under User Metadata."


def started(profile: str) -> None:
    """For a starter that set no search attribute."""
    if not workflow.info().typed_search_attributes.get(PROFILE) and workflow.patched(
        "own-attributes"
    ):
        workflow.upsert_search_attributes([PROFILE.value_set(profile), STATE.value_set("running")])


def status(wait: Wait | None, messages: list[str], result: RunResult | None) -> RunStatus:
    if result or not wait:
        return RunStatus(
            state="finished" if result else "running", messages=messages, result=result
        )
    kind = "action" if "action_id" in wait.request else "approval"
    kind = "question" if wait.state == "waiting_for_reply" else kind
    pending = {f"pending_{kind}": wait.request or None}
    return RunStatus.model_validate({"state": wait.state, "messages": messages, **pending})


def waiting(wait: Wait) -> None:
    workflow.upsert_search_attributes([STATE.value_set(wait.state)])
    until = f"It expires at {wait.expires_at:%Y-%m-%d %H:%M} UTC."
    if offer_id := wait.request.get("offer_id"):
        workflow.set_current_details(
            f"**Waiting for the customer** to agree to this offer. {until}\n\n"
            f"{_code(wait.request['text'])}\n\n"
            "If you relay it, first send the signal `offer_shown` with "
            f'`{{"offer_id": "{offer_id}"}}`. '
            'Then send `customer_message` with `{"text": "their answer"}`.'
        )
        return
    if wait.state == "waiting_for_reply":
        workflow.set_current_details(
            f"**Waiting for the customer** to answer the last `ask_customer`. {until}\n\n"
            'Send the signal `customer_message` with `{"text": "their answer"}`.'
        )
        return
    ask = wait.request
    if "action_id" in ask:
        what = f"with {_code(json.dumps(ask['arguments'], ensure_ascii=False))}."
        if card := ask.get("card"):
            before, after = (_code("; ".join(card[side])) for side in ("before", "after"))
            what = f"Before: {before}. After: {after}. {_code(ask['verdict'])}"
        worth = f", worth {ask['currency']} {ask['amount']}" if ask.get("amount") else ""
        workflow.set_current_details(
            f"**Waiting for approval: {_code(ask['name'])}{worth}** {what} {until}\n\n"
            + _how_to_decide("approve_action", ask, "action_id", "digest")
        )
        return
    others = ask.get("payments", 1) - 1
    payments = _code(ask["payment_id"]) + (f" and {others} more" if others else "")
    doubts = "It is paid in store credit.\n\n" if ask.get("paid_to") == "store_credit" else ""
    doubts += f"The edit: {_code(ask['edit_summary'])}\n\n" if ask.get("edit_summary") else ""
    doubts += "".join(f"Doubt: {_code(doubt['detail'])}\n\n" for doubt in ask.get("doubts", []))
    workflow.set_current_details(
        f"**Waiting for approval: refund {ask['currency']} {ask['amount']}** of payment "
        f"{payments} on order {_code(ask['order_id'])}, as `{ask['reason']}`.\n\n"
        f"The order is owed {ask['currency']} {ask['owed']}. {ask['why']} {until}\n\n{doubts}"
        + _how_to_decide("approve_refund", ask, "intent_id", "payment_id", "amount")
    )


def _how_to_decide(yes: str, request: dict[str, Any], *keys: str) -> str:
    payload = {key: request[key] for key in keys}
    payload |= {"round": request.get("round", 1), "approver": PLACEHOLDER}
    signal = json.dumps(payload).replace("`", "\\u0060")
    no = yes.replace("approve", "reject")
    return (
        f"Send the signal `{yes}` or `{no}`, with your name:\n\n`{signal}`\n\n"
        "A registered approver gets the payload from `refund-agent approve --print-signal`."
    )


def running() -> None:
    workflow.upsert_search_attributes([STATE.value_set("running")])
    workflow.set_current_details("")


def closed(report: RunResult) -> None:
    workflow.upsert_search_attributes(
        [STATE.value_set("finished"), STOP_REASON.value_set(report.status)]
    )
    workflow.set_current_details(f"**{report.status}**: {_code(report.statement)}")


def _code(text: str) -> str:
    return "`" + re.sub(r"[`\s\x00-\x1f]+", " ", text).strip() + "`"
