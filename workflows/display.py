"""What the Temporal UI shows of a run. It renders Markdown, so outside text goes in code spans."""

import json
import re

from temporalio import workflow
from temporalio.common import SearchAttributeKey

with workflow.unsafe.imports_passed_through():
    from activities.messages import RunResult, ToolCall, Wait
    from refund_agent.core.approvals import PLACEHOLDER

PROFILE = SearchAttributeKey.for_keyword("AgentProfile")
STATE = SearchAttributeKey.for_keyword("AgentState")
STOP_REASON = SearchAttributeKey.for_keyword("AgentStopReason")
SEARCH_ATTRIBUTES = (PROFILE, STATE, STOP_REASON)
_PLAIN = re.compile(r"(\w|[ ?-]|\.(?=\d)){1,40}", re.ASCII)


def summary_of(call: ToolCall) -> str:
    """The timeline shows code spans raw, so this keeps only values that can hold no markup."""
    values = [call.name] * bool(call.refusal) + list(call.arguments.values())
    shown = [value for value in values if isinstance(value, str) and _PLAIN.fullmatch(value)]
    return " ".join([f"{call.call_id}:", *shown])[:150].rstrip(":")


def summary_of_wait(wait: Wait) -> str:
    what = "the customer" if wait.state == "waiting_for_reply" else "approval"
    return f"Waiting for {what}. The signal to send is under User Metadata."


def waiting(wait: Wait) -> None:
    workflow.upsert_search_attributes([STATE.value_set(wait.state)])
    until = f"It expires at {wait.expires_at:%Y-%m-%d %H:%M} UTC."
    if wait.state == "waiting_for_reply":
        workflow.set_current_details(
            f"**Waiting for the customer** to answer the last `ask_customer`. {until}\n\n"
            'Send the signal `customer_message` with `{"text": "their answer"}`.'
        )
        return
    ask = wait.request
    payload = {key: ask[key] for key in ("intent_id", "payment_id", "amount")}
    signal = json.dumps(payload | {"approver": PLACEHOLDER}).replace("`", "\\u0060")
    others = ask.get("payments", 1) - 1
    payments = _code(ask["payment_id"]) + (f" and {others} more" if others else "")
    doubts = "".join(f"Doubt: {_code(doubt['detail'])}\n\n" for doubt in ask.get("doubts", []))
    workflow.set_current_details(
        f"**Waiting for approval: refund {ask['currency']} {ask['amount']}** of payment "
        f"{payments} on order {_code(ask['order_id'])}, as `{ask['reason']}`.\n\n"
        f"The order is owed {ask['currency']} {ask['owed']}. {ask['why']} {until}\n\n{doubts}"
        f"Send the signal `approve_refund` or `reject_refund`, with your name:\n\n`{signal}`\n\n"
        "Where approvers are verified, get the payload from `refund-agent approve --print-signal`."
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
