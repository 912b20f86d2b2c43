"""Records each attempt at a model or tool call, with its debit from the run's budget.

The final results of a run's attempts make up its transcript.
"""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from asyncpg import UniqueViolationError

from refund_agent.core.approvals import read_staff_request
from refund_agent.core.budget import Budget, Spend, Stopped, check_budget, most_used
from refund_agent.core.errors import Code, NotSent, RefundRefused, Refused, ToolError
from refund_agent.core.record import Json, Record
from refund_agent.core.runs import Run
from refund_agent.core.transcript import (
    FIRST_READ,
    REVIEW,
    AnsweredOffer,
    Call,
    Observation,
    Transcript,
    Turn,
    Verdict,
    failed,
    observed,
)
from refund_agent.ledger import Ledger, attachments, lifecycle, runs
from refund_agent.ledger.database import Connection, columns

Kind = Literal["model", "tool", "gate"]
_IN_SLOT = "run_id = $1 and call_id = $2 and kind = $3 and name = $4"


class CallSlot(NamedTuple):
    """Identifies one call of a run. It may take many attempts, and has at most one result."""

    run_id: str
    call_id: str
    kind: Kind
    name: str


@dataclass(frozen=True)
class Started:
    """An attempt that has been recorded, and whose call may now be made."""

    slot: CallSlot
    attempt_id: int
    attempt: int
    reserved_tokens: int
    run: Run


@dataclass(frozen=True)
class Outcome:
    """How an attempt ended. A `final` outcome is the call's result, and ends its retries."""

    outcome: Literal["ok", "error", "unknown"]
    result: Turn | Verdict | Observation
    final: bool = True
    tokens: int | None = None  # as billed; None keeps the reservation
    cost_microusd: int | None = None


class Attempt(Record):
    attempt_id: int
    call_id: str
    kind: Kind
    name: str
    attempt: int
    arguments: str
    debited: bool
    tokens: int
    cost_microusd: int | None
    outcome: str
    result: str | None
    final: bool
    started_at: datetime
    finished_at: datetime | None


class _EarlierAttempts(Record):
    """A summary of the attempts that a call has had so far."""

    attempts: int
    unreported: bool | None
    result: str | None


async def begin(
    db: Connection, slot: CallSlot, arguments: Json, budget: Budget | None, debit: Spend | None
) -> Started | str:
    """Return the call's result if it has one. Otherwise record a new attempt, with its debit.

    An attempt with no debit is free, and neither the budget nor the deadline can refuse it. No
    transaction is needed.

    Most calls take one attempt, so we first try to insert attempt number 1. If `_insert` refuses,
    we read why, and then return, raise, or try the next number. Each reason for which it refuses
    needs its branch below, or the loop would not end.
    """
    number = 1
    while not (started := await _insert(db, slot, number, arguments, budget, debit)):
        run, earlier = await _read_run_and_attempts(db, slot)
        if earlier.result:
            return earlier.result
        if run.status:
            raise Stopped(run.status, "The run is closed.")
        if earlier.unreported:
            await mark_unknown(db, slot.run_id, slot.call_id)
        if debit and run.waiting_for in lifecycle.DELAYS:  # work restarts the run's clock
            await lifecycle.resume(db, slot.run_id, *lifecycle.DELAYS)
        if debit and earlier.attempts:  # a retry does not count as a new step
            debit = debit.model_copy(update={"steps": 0})
        if debit:
            assert budget
            check_budget(budget, run.used, debit, run.seconds_left)
        number = earlier.attempts + 1
    return started


async def _read_run_and_attempts(db: Connection, slot: CallSlot) -> tuple[Run, _EarlierAttempts]:
    row = await db.fetchrow(
        f"""select {runs.COLUMNS}, clock_timestamp() as now, earlier.* from ledger.runs, (
            select count(*) as attempts, bool_or(outcome = 'dispatched') as unreported,
                max(result) filter (where final) as result
            from ledger.attempts where {_IN_SLOT}) earlier
        where run_id = $1""",
        *slot,
    )
    if not row:
        raise runs.no_such_run(slot.run_id)
    return Run.model_validate(dict(row)), _EarlierAttempts.model_validate(dict(row))


async def _insert(
    db: Connection,
    slot: CallSlot,
    number: int,
    arguments: Json,
    budget: Budget | None,
    debit: Spend | None,
) -> Started | None:
    """Insert the attempt and debit the run. `None` if another attempt has this number, the run is
    closed, or it cannot take the debit now."""
    spend = debit or Spend()
    most = most_used(budget, spend) if budget else {}
    row = await db.fetchrow(
        f"""with able as materialized (
            select {runs.COLUMNS} from ledger.runs where run_id = $1 and status is null
                and (not $7 or deadline > coalesce(clock_stopped_at, clock_timestamp())
                    and (waiting_for = any($12)) is not true)
                and (steps > $13::bigint or model_calls > $14::bigint
                    or tool_calls > $15::bigint or tokens > $16::bigint) is not true
            for no key update),
        made as (
            insert into ledger.attempts
                (run_id, call_id, kind, name, attempt, arguments, debited, tokens)
            select $1, $2, $3, $4, $5, $6, $7, $11 from able
            on conflict do nothing returning attempt_id),
        debited as (
            update ledger.runs set steps = steps + $8, model_calls = model_calls + $9,
                tool_calls = tool_calls + $10, tokens = tokens + $11
            from made where run_id = $1 and $7)
        select attempt_id, able.*, clock_timestamp() as now from made, able""",
        *slot,  # $1 to $4
        number,
        json.dumps(arguments),
        debit is not None,
        spend.steps,
        spend.model_calls,
        spend.tool_calls,  # $10
        spend.tokens,
        lifecycle.DELAYS,
        *(most.get(name) for name in ("steps", "model_calls", "tool_calls", "tokens")),
    )
    if not row:
        return None
    return Started(slot, row["attempt_id"], number, spend.tokens, Run.model_validate(dict(row)))


async def finish(db: Connection, started: Started, outcome: Outcome) -> str | None:
    """Record how an attempt ended, however late, and return the call's result.

    The first final outcome is the result. If two attempts finish at the same moment, the second
    raises `UniqueViolationError` and changes nothing.
    """
    billed = started.reserved_tokens if outcome.tokens is None else outcome.tokens
    result: str | None = await db.fetchval(
        f"""with run as (
            update ledger.runs set tokens = tokens + $11 where run_id = $1 returning true),
        first as (select result from ledger.attempts where {_IN_SLOT} and final)
        update ledger.attempts
        set outcome = $6, result = $7, final = $8 and not exists (select from first),
            tokens = $9, cost_microusd = $10, finished_at = clock_timestamp()
        from run  -- so that the run's row is locked first
        where attempt_id = $5
        returning case when final then result else (select result from first) end""",
        *started.slot,  # $1 to $4
        started.attempt_id,
        outcome.outcome,
        outcome.result.model_dump_json(),
        outcome.final,
        billed,
        outcome.cost_microusd,
        billed - started.reserved_tokens,
    )
    return result


async def record(ledger: Ledger, started: Started, outcome: Outcome) -> str | None:
    """Call `finish` outside any transaction, and again if it loses a race."""
    async with ledger.reading() as db:
        try:
            return await finish(db, started, outcome)
        except UniqueViolationError:  # another attempt has just recorded the call's result
            return await finish(db, started, outcome)


async def result_and_messages(db: Connection, slot: CallSlot) -> tuple[bool, int]:
    """Whether the call has its result already, and `runs.count_messages`."""
    [(has_result, messages)] = await db.fetch(
        f"""select exists (select from ledger.attempts where {_IN_SLOT} and final),
            ({runs.COUNT_MESSAGES.format(run="$1")})""",
        *slot,
    )
    return has_result, messages


async def begin_send(db: Connection, slot: CallSlot, arguments: Json) -> Started:
    """Record an attempt to send. Sends are limited for each leg, not by the run's budget."""
    started = await begin(db, slot, arguments, budget=None, debit=None)
    assert isinstance(started, Started), "a send never has a final result"
    return started


async def finish_send(
    db: Connection, started: Started, source: str, answer: Json | Refused | ToolError
) -> None:
    """Record a send's answer. It is never final: the call's result comes from the read-back."""
    call_id = started.slot.call_id
    if isinstance(answer, dict):
        outcome = Outcome("ok", observed(call_id, source, answer), final=False)
    else:
        refusal = Code.REFUND_FAILED if isinstance(answer, RefundRefused) else Code.ACTION_REFUSED
        code = answer.code if isinstance(answer, ToolError) else refusal
        certain = isinstance(answer, Refused | NotSent)
        seen = failed(call_id, source, code, str(answer))
        outcome = Outcome("error" if certain else "unknown", seen, final=False)
    await finish(db, started, outcome)


async def mark_unknown(db: Connection, run_id: str, call_id: str | None = None) -> None:
    """Mark attempts that never reported back as unknown. They may have succeeded."""
    await db.execute(
        """update ledger.attempts set outcome = 'unknown'
        where run_id = $1 and call_id = coalesce($2, call_id) and outcome = 'dispatched'""",
        run_id,
        call_id,
    )


async def last_model_error(db: Connection, run_id: str) -> str | None:
    """Why the latest request to the model failed, if it did."""
    message: str | None = await db.fetchval(
        """select case when outcome <> 'ok' then result::json #>> '{error,message}' end
        from ledger.attempts where run_id = $1 and kind = 'model'
        order by attempt_id desc limit 1""",
        run_id,
    )
    return message


async def of_run(db: Connection, run_id: str) -> list[Attempt]:
    rows = await db.fetch(
        f"select {columns(Attempt)} from ledger.attempts where run_id = $1 order by attempt_id",
        run_id,
    )
    return [Attempt.model_validate(dict(row)) for row in rows]


# How the same customer's last five runs in this thread ended.
_EARLIER_RUNS = """select json_agg(told order by received_at)::text from (
    select received_at, left(ticket, 600) as ticket, status,
        left(report::json ->> 'customer_message', 1200) as reply,
        report::json ->> 'language' as language,
        (select left(text, 1200) from ledger.letters where run_id = earlier.run_id
            and kind = 'staff' order by sent_at desc limit 1) as staff_reply,
        array(select order_id from ledger.grants where run_id = earlier.run_id
            union select ledger.order_named(arguments) from ledger.attempts
            where run_id = earlier.run_id and kind = 'tool' and outcome = 'ok'
                and ledger.order_named(arguments) is not null) as order_ids
    from ledger.runs as earlier
    where thread_id = runs.thread_id and status is not null
        and received_at < runs.received_at and dry_run = runs.dry_run and asked_by is null
        and ledger.customer_key(customer_id) = ledger.customer_key(runs.customer_id)
        and workspace is not distinct from runs.workspace
    order by received_at desc limit 5) as told"""


async def transcript_of(db: Connection, run_id: str) -> Transcript:
    rows = await db.fetch(
        f"""select kind, result, attempt_id, call_id, name, arguments from ledger.attempts
            where run_id = $1 and final
        union all select case name when 'customer_message' then 'message' else 'note' end,
                text, position, null, null, null
            from ledger.signals where run_id = $1 and counted and text is not null
        union all select 'tell', tell, position, null, null, null
            from ledger.signals where run_id = $1 and counted and tell is not null
        union all select 'take_over', sender, position, null, null, null
            from ledger.signals where run_id = $1 and counted and name = 'take_over'
        union all select 'ticket', ticket, 0,
                case when thread_id is not null then ({_EARLIER_RUNS}) end,
                staff_request, language
            from ledger.runs where run_id = $1
        union all select 'attachments', ({attachments.OF_RUN}), 1, null, null, null
        union all select 'lost_send', lost_send, 1, null, null, null
            from ledger.runs where run_id = $1 and lost_send is not null
        union all select 'follows', follows, 1, null, null, null
            from ledger.runs where run_id = $1 and follows is not null
        union all select 'offer', json_build_object(
                    'call_ids', array(select json_object_keys(terms::json)), 'outcome', outcome,
                    'agreed_through', agreed_through, 'passed_over', passed_over)::text,
                row_number() over (order by asked_at), null, null, null
            from ledger.questions where run_id = $1 and outcome is not null
        order by 3""",
        run_id,
    )
    seen = [Observation.model_validate_json(row[1]) for row in rows if row[0] in ("tool", "gate")]
    read_first = [row for row in rows if row[0] == "tool" and row[3].startswith(FIRST_READ)]
    of_model = [row for row in rows if row[0] == "model"]
    turns = [Turn.model_validate_json(row[1]) for row in of_model if row[4] != REVIEW]
    return Transcript(
        ticket=rows[0][1],
        attachments=json.loads(next(row[1] for row in rows if row[0] == "attachments") or "[]"),
        language=rows[0][5],
        earlier=json.loads(rows[0][3] or "[]"),
        staff=rows[0][4] and read_staff_request(rows[0][4]),
        follows=next((row[1] for row in rows if row[0] == "follows"), None),
        offers=[AnsweredOffer.model_validate_json(row[1]) for row in rows if row[0] == "offer"],
        taken_over_by=next((row[1] for row in rows if row[0] == "take_over"), None),
        lost_send=next((row[1] for row in rows if row[0] == "lost_send"), None),
        messages=[row[1] for row in rows if row[0] == "message"],
        approver_notes=[row[1] for row in rows if row[0] == "note"],
        approver_words=[row[1] for row in rows if row[0] == "tell"],
        first_reads=[
            Call(call_id=row[3], name=row[4], arguments=json.loads(row[5]))
            for row in sorted(read_first, key=lambda row: row[3])
        ],
        turns=turns,
        memory=turns[0].inbox.memory if turns else None,
        verdicts={
            row[3]: Verdict.model_validate_json(row[1]) for row in of_model if row[4] == REVIEW
        },
        # A call that went through the gate or waited for an answer has several. Keep the last.
        observations={observation.call_id: observation for observation in seen},
    )


async def traced_through(db: Connection, run_id: str) -> int:
    """The id of the run's last attempt that has been exported as a span."""
    return int(
        await db.fetchval("select traced_through from ledger.runs where run_id = $1", run_id)
    )


async def claim_untraced(db: Connection, limit: int) -> list[tuple[str, int, int]]:
    """Claim, for this worker alone, the waiting runs that have attempts to export.

    Each row is the run's id, the last attempt already exported, and the last attempt to export now.
    """
    rows = await db.fetch(
        """with due as (
            select run_id, traced_through, last_id from ledger.runs, lateral (
                select max(attempt_id) as last_id, bool_or(outcome = 'dispatched') as is_busy
                from ledger.attempts where run_id = runs.run_id and attempt_id > traced_through) new
            where state <> 'finished' and waiting_for is not null and last_id is not null
                and (waiting_for in ('approval', 'reply') or not is_busy)
            limit $1 for no key update of runs skip locked)
        update ledger.runs set traced_through = last_id from due where runs.run_id = due.run_id
        returning due.run_id, due.traced_through, last_id""",
        limit,
    )
    return [(row[0], row[1], row[2]) for row in rows]
