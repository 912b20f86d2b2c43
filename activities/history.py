"""Reads what a run did from its history in Temporal, for comparison with the ledger."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from temporalio.api.common.v1 import Payloads
from temporalio.client import Client

from refund_agent.changes.moves import SENT
from refund_agent.core.account import Account
from refund_agent.core.effects import ACCEPTED, State
from refund_agent.core.grants import Leg
from refund_agent.core.money import to_minor
from refund_agent.core.record import Json
from refund_agent.core.runs import RunRequest
from refund_agent.core.text import clip
from refund_agent.core.transcript import LostSend
from refund_agent.ledger.recovery import Recorded
from refund_agent.temporal.history_codec import KEY_ID, is_encrypted

_SENDING: dict[str, LostSend] = {"send_refund": "money", "perform_action": "action"}
_VERIFYING = ("verify_refund", "verify_action")
_NEED_NO_OPEN_RUN = ("open_run", "close_run")
_LEFT_THE_GATE = {*SENT, State.BY_HAND}
_LEG_FIELDS = ("intent_id", "order_id", "payment_id", "currency", "reason", "state", "refund_id")
_APPROVING = ("approve_refund", "approve_less", "approve_action")


@dataclass
class Send:
    """A call whose refund or action was sent, or may have been."""

    what: LostSend
    at: datetime
    approver: str | None
    rows: list[Json]  # its legs or its action, as the gate last showed them


@dataclass
class History:
    length: int = 0
    request: Json | None = None
    started_at: datetime | None = None
    unknown_key_id: str | None = None  # set if this worker lacks the key to decrypt the request
    first_task_event_id: int = 0  # a reset to this event runs the workflow from its start
    result: Json = field(default_factory=dict)
    is_opened: bool = False
    is_overruled: bool = False  # a person cancelled the run, or refused what it asked for
    call_ids: set[str] = field(default_factory=set)  # the steps and calls that completed
    signal_ids: set[str] = field(default_factory=set)
    sends: dict[str, Send] = field(default_factory=dict)  # by call id
    named_orders: set[str] = field(default_factory=set)  # the orders that a call was about
    listed_orders: set[str] = field(default_factory=set)  # the orders that a look-up listed
    _rows: dict[str, list[Json]] = field(default_factory=dict)  # by call id
    _approver: str | None = None  # who approved the call in progress

    def is_ahead_of(self, ledger: Recorded) -> bool:
        """Whether the history shows work that the ledger lacks.

        An activity commits before it completes, so only a restore can cause that. Read the ledger
        after the history.
        """
        sent = {key for key, send in self.sends.items() if any(map(_is_certain, send.rows))}
        return (self.is_opened and not ledger.is_opened) or not (
            self.call_ids <= ledger.call_ids
            and self.signal_ids <= ledger.signal_ids
            and sent <= ledger.sent_call_ids
        )

    def lost_send(self, ledger: Recorded) -> LostSend | None:
        lost = {send.what for key, send in self.sends.items() if key not in ledger.sent_call_ids}
        return "money" if "money" in lost else next(iter(lost), None)

    @property
    def orders(self) -> list[str]:
        """The orders that the run may have been about, as few as the history allows."""
        refunded = {row.get("order_id") for send in self.sends.values() for row in send.rows}
        if refunded and None not in refunded:
            return sorted(map(str, refunded))
        return sorted(self.named_orders or self.listed_orders)

    def note_scheduled(self, name: str, given: Json, at: datetime) -> None:
        self.is_opened |= name not in _NEED_NO_OPEN_RUN
        if name in _SENDING:
            rows = self._rows.get(given["call_id"], [{}])
            self.sends[given["call_id"]] = Send(_SENDING[name], at, self._approver, rows)

    def note_completed(self, name: str, given: Json, result: Json) -> None:
        if name == "decide":
            self.call_ids.add(f"step_{given['number']}")
        elif name == "take_signal":
            self.signal_ids.add(given["signal_id"])
            if result.get("counted") and result["name"] in _APPROVING:
                self._approver = result["sender"]
            elif result.get("counted") and result["name"] != "customer_message":
                self.is_overruled = True
        elif "call_id" in given and not result.get("stop"):  # a stop may come before any attempt
            self.call_ids.add(given["call_id"])
            self._note_answer(name, given["call_id"], result.get("observation") or {})

    def note_local_result(self, result: Json) -> None:
        """A history has a local activity's result, and not its input."""
        if seen := result.get("observation"):
            self.is_opened = True
            self.note_completed(seen["source"], {"call_id": seen["call_id"]}, result)

    def _note_answer(self, name: str, call_id: str, seen: Json) -> None:
        data: Json = seen["data"] if isinstance(seen.get("data"), dict) else {}
        self.named_orders.update(_order_ids([data, data.get("order")]))
        self.listed_orders.update(_order_ids(data.get("orders")))
        legs = data["legs"] if isinstance(data.get("legs"), list) else []
        rows = [data | leg for leg in legs if isinstance(leg, dict)] or [data]
        self._rows.setdefault(call_id, rows)
        if not (send := self.sends.get(call_id)):
            return
        if name in _VERIFYING:
            send.rows = [row for row in rows if row.get("state") in _LEFT_THE_GATE]
            self._approver = None
        elif name in _SENDING and len(send.rows) == 1:  # the answer shows only one leg
            send.rows = [send.rows[0] | seen] if seen.get("state") in _LEFT_THE_GATE else []
        elif name in _SENDING and seen.get("state") in (State.REJECTED, State.EXPIRED):
            send.rows = []
        if not send.rows:
            del self.sends[call_id]


def legs_from_history(
    run_id: str, request: RunRequest, account: Account, call_id: str, send: Send
) -> list[Leg]:
    """Rebuild the legs of a send.

    A history has their ids, amounts and states, but not how their items were priced.
    """
    rows = [row for row in send.rows if "intent_id" in row and "amount" in row]
    asked_by = request.staff.approver if request.staff else None
    return [
        Leg(
            **{key: row[key] for key in _LEG_FIELDS},
            **account._asdict(),
            grant_id="rg_" + rows[0]["intent_id"].removeprefix("ri_"),
            run_id=run_id,
            call_id=call_id,
            customer_id=request.customer_id,
            amount_minor=to_minor(row["amount"], row["currency"]),
            paid_to=row.get("to", "original"),
            tender="manual" if row["state"] == State.BY_HAND else "card",
            asked_by=asked_by,
            approver=send.approver or asked_by,
            needs_approval=bool(send.approver or asked_by),
            verdict="Read from the run's history after a restore.",
            policy_version=row.get("limits", {}).get("policy_version", ""),
            created_at=send.at,
            first_sent_at=send.at,
            expires_at=send.at,
        )
        for row in rows
    ]


def _is_certain(row: Json) -> bool:
    """Whether the ledger must show this row as sent.

    An unclear send may turn out never to have been made.
    """
    return row.get("state") in (*ACCEPTED, State.BY_HAND)


def _order_ids(rows: object) -> list[str]:
    """The order ids in a result of any shape, since a profile's own tool can return anything."""
    listed = rows if isinstance(rows, list) else []
    ids = [row.get("order_id") for row in listed if isinstance(row, dict)]
    return [order_id for order_id in ids if isinstance(order_id, str)]


async def read_history(client: Client, run_id: str, execution_id: str) -> History:
    async def first_of(payloads: Payloads) -> Json:
        values = await client.data_converter.decode(payloads.payloads[:1], [object])
        return values[0] if values and isinstance(values[0], dict) else {}

    history, scheduled = History(), dict[int, tuple[str, Json]]()
    handle = client.get_workflow_handle(run_id, run_id=execution_id)
    async for event in handle.fetch_history_events():
        history.length += 1
        at = event.event_time.ToDatetime(UTC)
        if event.HasField("workflow_execution_started_event_attributes"):
            given_input = event.workflow_execution_started_event_attributes.input
            if key_id := await _unknown_key_id(client, given_input):
                return History(unknown_key_id=key_id)
            history.request, history.started_at = await first_of(given_input), at
        elif event.HasField("workflow_task_completed_event_attributes"):
            history.first_task_event_id = history.first_task_event_id or event.event_id
        elif event.HasField("workflow_execution_cancel_requested_event_attributes"):
            history.is_overruled = True
        elif event.HasField("activity_task_scheduled_event_attributes"):
            task = event.activity_task_scheduled_event_attributes
            scheduled[event.event_id] = task.activity_type.name, await first_of(task.input)
            history.note_scheduled(*scheduled[event.event_id], at)
        elif event.HasField("activity_task_completed_event_attributes"):
            done = event.activity_task_completed_event_attributes
            name, given = scheduled[done.scheduled_event_id]
            history.note_completed(name, given, await first_of(done.result))
        elif event.HasField("marker_recorded_event_attributes"):
            if result := event.marker_recorded_event_attributes.details.get("result"):
                history.note_local_result(await first_of(result))
        elif event.HasField("workflow_execution_completed_event_attributes"):
            ended = event.workflow_execution_completed_event_attributes
            history.result = await first_of(ended.result)
    return history


async def _unknown_key_id(client: Client, payloads: Payloads) -> str | None:
    codec = client.data_converter.payload_codec
    opened = await codec.decode(payloads.payloads) if codec else payloads.payloads
    ids = [payload.metadata.get(KEY_ID, b"?") for payload in opened if is_encrypted(payload)]
    return clip(ids[0].decode(errors="replace"), 40) if ids else None
