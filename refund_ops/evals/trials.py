"""Runs a case through the real workflow.

`Stage` plays the customer and the approver. `StandIns` plays the profile's own tools, which answer
from the case's `tool_results`.
"""

import uuid
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from activities.messages import Step
from activities.services import Services
from refund_agent.agent.report import action_taken
from refund_agent.agent.signals import take
from refund_agent.backends import store
from refund_agent.backends.store import ShopRows
from refund_agent.backends.wiring import SCRATCH_PREFIX
from refund_agent.core.approvals import ruling_for
from refund_agent.core.effects import State
from refund_agent.core.errors import ActionRefused, Code, ToolError
from refund_agent.core.record import Json
from refund_agent.core.runs import RunRequest
from refund_agent.core.shop import Principal
from refund_agent.core.transcript import Observation
from refund_agent.ledger import attempts, runs
from refund_agent.ledger.attempts import Attempt
from refund_agent.profiles import Profile, ToolContext
from refund_agent.profiles.calling import OpenResources
from refund_agent.profiles.profile import Rule
from refund_agent.profiles.tools import Tool
from refund_ops.desk import Desk
from refund_ops.evals.case_shop import shop_rows
from refund_ops.evals.cases import Case, GivenResult
from refund_ops.evals.grading import Trial, call_log, check_rules
from refund_ops.evals.plan import Setup
from refund_ops.evals.recording import read_recording


class StandIns:
    def __init__(self, cases: dict[str, Case], real_resources: OpenResources) -> None:
        self._cases = cases  # by run id
        self._real_resources = real_resources
        self._call_counts: Counter[tuple[str, str]] = Counter()
        self.unanswered: dict[str, list[str]] = {}  # by run id: the calls that had no result

    def profile(self, real: Profile) -> Profile:
        own = {name: self._tool(real, real.tools[name]) for name in real.own_tools}
        return replace(real, tools=real.tools | own)

    def _tool(self, profile: Profile, real: Tool) -> Tool:
        def as_json(arguments: Json) -> Json:
            return real.arguments.model_construct(**arguments).model_dump(mode="json")

        async def check(context: ToolContext, /, **arguments: Any) -> None:
            for entry in self._cases[context.run_id].tool_results or []:
                if entry.by_check and entry.tool == real.name and entry.matches(as_json(arguments)):
                    raise ActionRefused(entry.message)

        async def play_back(context: ToolContext, /, **arguments: Any) -> Any:
            given = self._cases[context.run_id].tool_results
            if given is None and real.route == "read" and real.function:
                live = replace(context, resources=await self._real_resources.of(profile))
                return await real.function(live, **arguments)
            asked = as_json(arguments)
            return _as_returned(
                real, self._next_result(context.run_id, real.name, asked, given or [])
            )

        gate = replace(real.gate, check=check, find=None, idempotent=False)
        return replace(real, function=play_back, gate=gate, plays_back=True)

    def _next_result(self, run_id: str, name: str, asked: Json, given: list[GivenResult]) -> Json:
        """The case's result for this call. Matches are used in order, and the last repeats."""
        call = f"{name}({', '.join(f'{key}={value!r}' for key, value in asked.items())})"
        matching = [entry for entry in given if entry.tool == name and entry.matches(asked)]
        if not matching:
            self.unanswered.setdefault(run_id, []).append(call)
            raise ToolError(Code.TOOL_FAILED, "The case gives no result for this call.")
        self._call_counts[run_id, call] += 1
        found = matching[min(self._call_counts[run_id, call], len(matching)) - 1]
        if found.error == Code.ACTION_REFUSED:
            raise ActionRefused(found.message)
        if found.error:
            raise ToolError(found.error, found.message)
        return found.result


def _as_returned(tool: Tool, result: Json) -> Any:
    """Convert a result to the tool's return type, which its `facts` function expects.

    A result that is not an object was stored as `{"result": value}`.
    """
    for value in (result, *([result["result"]] if result.keys() == {"result"} else [])):
        try:
            return TypeAdapter(tool.returns).validate_python(value)
        except ValidationError:
            continue
    return result


NOTHING_TO_ADD = "I have nothing to add."


class Stage(Interceptor):
    """Plays the people in each case.

    It is also the worker's interceptor, so that it can deliver a message just before a given step.
    A signal would race with that step.
    """

    def __init__(self, desk: Desk, services: Services) -> None:
        self._desk = desk
        self._backends = services.backends
        self._profiles = services.profiles
        self._cases: dict[str, Case] = {}
        self.stand_ins = StandIns(self._cases, services.resources)

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _BeforeEachStep(next, self)

    async def deliver_messages(self, step: Step) -> None:
        for place, message in enumerate(self._cases[step.run_id].messages):
            if message.before_step == step.number:
                signal = (step.run_id, f"case-{place}", "customer_message")
                async with self._desk.ledger.transaction() as db:
                    await take(db, *signal, [{"text": message.text}], verify=False)

    async def play(self, case: Case, setup: Setup) -> Trial:
        ledger, name, rows = self._desk.ledger, uuid.uuid4().hex, shop_rows(case.shop)
        async with ledger.transaction() as db:
            await store.save(db, SCRATCH_PREFIX + name, rows)
        self._cases[runs.run_id_of(ledger, name)] = case
        request = RunRequest(
            text=case.ticket,
            customer_id=case.customer,
            workspace=case.workspace,
            profile=case.profile,
            rung=case.rung if setup.rung is None else setup.rung,
            decider=setup.decider,
            request_id=name,
            scratch_shop=name,
        )
        run_id = await self._desk.start(request)
        asked = await self._respond_until_finished(run_id, case)

        past = await read_recording(ledger, run_id)
        async with ledger.reading() as db:
            tried = await attempts.of_run(db, run_id)
        requests = [attempt for attempt in tried if setup.model and attempt.kind == "model"]
        costs = [attempt.cost_microusd for attempt in requests if attempt.outcome == "ok"]
        assert past.run.closed_at
        return Trial(
            past.report,
            (past.run.closed_at - past.run.received_at).total_seconds(),
            # The ledger counts a rule-based step as a model call, though no model was called.
            model_calls=past.run.model_calls if setup.model else 0,
            tokens=past.run.tokens,
            cost_microusd=None if None in costs else sum(filter(None, costs)),
            model_error=_error_of(requests[-1]) if requests else None,
            refunded=await self._newly_refunded(SCRATCH_PREFIX + name, rows),
            asked_approval=asked,
            action_taken=action_taken(past.legs),
            calls=[call.name[:64] for call in past.transcript.proposed_calls],
            rules=check_rules(case.expect, past.terms, past.transcript)
            | {rule.name: rule.holds(past.transcript) for rule in self._rules_for(case)},
            call_log=call_log(past.transcript),
            actions=[action.name for action in past.actions if action.state == State.SUCCEEDED],
            unanswered=self.stand_ins.unanswered.get(run_id, []),
        )

    def _rules_for(self, case: Case) -> list[Rule]:
        stated = self._profiles[case.profile].file.rules
        return [rule for rule in stated if case.name in (rule.cases or [case.name])] + case.rules

    async def _respond_until_finished(self, run_id: str, case: Case) -> bool:
        """Answer the run's questions and approval requests, and return whether it asked for
        approval. The run's budget limits how often it can wait.
        """
        desk, replies, asked = self._desk, iter(case.reply), False
        while (run := await desk.watch(run_id)).state != "finished":
            if pending := run.waiting:
                asked, approving = True, case.approver == "approve"
                signal, ruling = ruling_for(pending.ruling_fields, approving, "eval", None, None)
                await desk.rule(run_id, signal, ruling)
                continue
            receipt = await desk.reply(run_id, next(replies, NOTHING_TO_ADD))
            if not receipt.counted and not (await desk.run(run_id)).status:
                await desk.cancel(run_id)  # it accepts no more messages, and would wait for days
        return asked

    async def _newly_refunded(self, shop_name: str, before: ShopRows) -> Decimal:
        """The total refunded, according to the gateway's records rather than the run's report."""
        gateway, anyone = self._backends.shop(shop_name).gateway, Principal(customer_id="")
        known = {refund.refund_id for refund in before.refunds}
        amounts = [
            Decimal(refund.row()["amount"])
            for payment in before.payments
            for refund in await gateway.refunds(anyone, payment.payment_id)
            if refund.refund_id not in known
        ]
        return sum(amounts, Decimal("0.00"))


def _error_of(request: Attempt) -> str | None:
    if request.outcome == "ok" or not request.result:
        return None
    error = Observation.model_validate_json(request.result).error
    # Missing the deadline counts against the model, and not as an outage.
    return error.message if error and error.code != Code.TIMEOUT else None


class _BeforeEachStep(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, stage: Stage) -> None:
        super().__init__(next)
        self._stage = stage

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        if input.args and isinstance(step := input.args[0], Step):
            await self._stage.deliver_messages(step)
        return await self.next.execute_activity(input)
