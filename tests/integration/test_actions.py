"""G10, judged by the service's own count."""

import asyncio
import csv
import io
import json

import asyncpg
import pytest

from refund_agent.core.errors import BadInput
from refund_ops.compliance import erase_customer
from tests.support.fakes.claude import HANG, calls, picks, use
from tests.support.fakes.receiver import Receiver
from tests.support.letters import gist
from tests.support.trials import EXTEND, action_states, ask, extends, trials
from tests.support.webhooks import webhook
from tests.support.world import CUSTOMER, error_codes, eventually, open_cases, reset

ALONE = "needs_approval=False, check=check, find=find"
EXTENDED = "Your trial has 7 more days."


async def test_it_waits_for_an_approval_is_called_once_and_is_told(world):
    receiver, slack = await webhook(world), await world.exits.enter_async_context(Receiver())
    world.set(slack_webhook_url=slack.url)
    service = await trials(world)
    run = await ask(world)
    pending = run["pending_action"]
    assert (run["state"], pending["arguments"]) == ("waiting_for_approval", {"days": 7})
    assert (service.calls, await world.desk.approvals()) == ([], [pending])
    await eventually(lambda: slack.posts)
    run = await world.approve(run)

    assert (service.calls, service.checks) == ([pending["action_id"]], 2)
    assert (run["status"], gist(run["customer_message"]), run["ready_to_send"]) == (
        "completed",
        EXTENDED,
        True,
    )
    assert len(world.model.requests) == 1
    await eventually(lambda: len(receiver.posts) == 3)
    data = {body["type"]: body["data"] for body in receiver.bodies()}
    assert (
        data["approval.needed"]["digest"] == data["action.settled"]["digest"] == pending["digest"]
    )
    assert "extend_trial needs approval" in slack.bodies()[0]["text"]


async def test_a_wrong_signal_changes_nothing_and_a_rejection_is_final(world):
    service = await trials(world)
    run = await ask(world)
    handle, pending = await world.handle(run["run_id"]), run["pending_action"]
    right = {"action_id": pending["action_id"], "digest": pending["digest"], "approver": "asha"}
    wrong = [{"digest": "0"}, {"action_id": "ra_0"}, {"approved": False}, {"approver": "YOUR NAME"}]
    for changes in [*wrong, {"proof": "00"}, {"messages_seen": 1}]:
        await handle.signal("approve_action", right | changes)
    await handle.signal("approve_refund", right)
    run = await world.reject(run)
    late = await world.rule(run | {"pending_action": pending})

    assert [one["counted"] for one in run["signals"]] == [False] * 7 + [True]
    assert "digest" in run["signals"][0]["reason"] and not late.counted
    assert (service.calls, action_states(run), run["status"]) == ([], ["rejected"], "refused")
    assert gist(run["customer_message"]).startswith("A change that you asked for has not been made")


@pytest.mark.parametrize("trial", [{"dry_run": True}, {"scratch_shop": "x"}])
async def test_a_trial_run_never_calls_it(world, trial):
    service = await trials(world, options=ALONE)
    run = await ask(world, **trial)
    assert (service.calls, action_states(run), run["ready_to_send"]) == ([], ["draft"], False)


async def test_the_same_call_again_and_a_reset_get_the_first_outcome(world):
    def twice(body):
        service.refusal = service.calls and "It has been extended already."
        return calls(EXTEND) if len(body["messages"]) < 5 else calls(picks())

    service = await trials(world, twice, options=ALONE)
    run = await ask(world)
    assert (action_states(run), error_codes(run), gist(run["customer_message"])) == (
        ["succeeded"],
        [],
        EXTENDED,
    )
    await reset(world, run["run_id"])
    assert (await (await world.handle(run["run_id"])).result())["status"] == "completed"
    assert len(service.calls) == 1


async def test_its_arguments_can_decide_on_approval(world):
    script = (calls(EXTEND), calls(use("extend_trial", days=30)))
    service = await trials(world, *script, options="needs_approval=lambda days: days > 7")
    run = await ask(world)
    assert (action_states(run), len(service.calls)) == (["succeeded", "awaiting_approval"], 1)


@pytest.mark.parametrize("first", ["rejected", "unknown"])
async def test_other_arguments_do_not_get_round_a_no_or_an_unknown(world, first):
    script = (calls(use("extend_trial", days=18 if first == "rejected" else 6)), calls(EXTEND))
    service = await trials(world, *script, options="needs_approval=lambda days: days > 7")
    service.faults = ["error"]
    run = await ask(world)
    if first == "rejected":
        run = await world.reject(run)
    assert action_states(run) == [first, "awaiting_approval"]


async def test_two_calls_are_both_told_and_one_that_was_corrected_is_not(world):
    def script(body):
        step = len(body["messages"]) // 2
        service.refusal = None if step else "Too many."
        return calls(use("extend_trial", days=[9, 7, 6][step]) if step < 3 else picks())

    service = await trials(world, script, options=ALONE)
    run = await ask(world)
    assert gist(run["customer_message"]) == f"{EXTENDED} Your trial has 6 more days."


async def test_an_empty_find_shows_nothing_and_a_mistaken_resolve_is_noticed(world):
    service = await trials(world, options=ALONE)
    service.faults, service.lists, service.nothing = ["error"], False, {}
    run = await ask(world)
    await world.desk.resolve_any(run["actions"][0]["action_id"], False, "asha", "Not there.")
    service.lists = True
    await world.desk.reconcile()
    assert list(open_cases(await world.desk.view(run["run_id"]))) == ["contradicted"]


@pytest.mark.parametrize(
    "parameters", ["days: int, bill: bool = True", "days: Annotated[int, AfterValidator(weeks)]"]
)
async def test_it_gets_the_arguments_that_were_approved_or_is_not_called(world, parameters):
    service = await trials(world, options="")
    run = await ask(world)
    file = world.settings.profiles / "trials" / "tools.py"
    head = "from typing import Annotated\nfrom pydantic import AfterValidator\n"
    body = file.read_text().replace("days: int) -> dict:", f"{parameters}) -> dict:")
    file.write_text(f"{head}weeks = lambda count: count * 7\n{body}")
    await world.restart_worker()
    assert (action_states(await world.approve(run)), service.calls) == (["denied"], [])


async def test_its_check_refuses_before_anyone_is_asked_and_again_before_the_call(world):
    service = await trials(world)
    waiting = await ask(world)
    service.refusal = "The account is closed."
    refused, approved = await ask(world), await world.approve(waiting)

    assert (action_states(refused), action_states(approved), service.calls) == (
        ["denied"],
        ["denied"],
        [],
    )
    assert (list(open_cases(refused)), list(open_cases(approved))) == ([], ["not_done"])
    assert "The account is closed." in json.dumps(world.model.requests[-1])


async def test_a_certain_no_is_a_failure_and_is_not_tried_again(world):
    service = await trials(world, options=f"{ALONE}, idempotent=True")
    service.faults = ["refuse"]
    run = await ask(world)
    assert (action_states(run), run["status"], len(service.calls)) == (["failed"], "refused", 1)


@pytest.mark.parametrize("fault", ["hang", "error"])
async def test_an_unanswered_call_is_found_and_not_repeated(world, fault):
    service = await trials(world, options=f"{ALONE}, timeout_seconds=2")
    service.faults = [fault]
    run = await ask(world)
    assert (len(service.calls), gist(run["customer_message"]), run["cases"]) == (1, EXTENDED, [])


async def test_only_an_idempotent_action_is_called_again_and_under_its_key(world):
    service = await trials(world, options=f"{ALONE}, idempotent=True")
    service.faults = ["error_before"]
    run = await ask(world)
    assert (service.calls, action_states(run)) == (
        [run["actions"][0]["action_id"]] * 2,
        ["succeeded"],
    )


async def test_what_cannot_be_found_is_unknown_until_a_person_or_the_reconciler_knows(world):
    service = await trials(world, options=ALONE)
    service.faults, service.lists = ["error", "error_before", "error"], False
    late, lost, mistaken = [await ask(world) for _ in range(3)]
    assert (late["status"], list(open_cases(late))) == ("escalated", ["unknown"])
    assert "cannot confirm" in late["customer_message"]
    with pytest.raises(BadInput, match="resolve"):
        await world.desk.mark_handled(late["cases"][0]["case_id"], "asha", None)

    resolve = ("resolve", lost["actions"][0]["action_id"], "--as", "failed", "--by", "asha")
    assert (await world.cli_json(*resolve, "--note", "Not there."))["state"] == "failed"
    await world.desk.resolve_any(mistaken["actions"][0]["action_id"], True, "asha", "Saw it.")
    service.lists = True
    assert (await world.desk.reconcile()).actions_settled == 1
    late, lost = [await world.desk.view(run["run_id"]) for run in (late, lost)]
    assert gist(late["customer_message"]).startswith(EXTENDED) and not late["ready_to_send"]
    assert "has not been made" in lost["customer_message"]
    assert (action_states(late), open_cases(late), list(open_cases(lost))) == (
        ["succeeded"],
        {},
        ["not_done"],
    )
    assert len(service.calls) == 3


async def test_sigkill_before_during_and_after_the_call(world):
    service = await trials(world, options="check=check, find=find, timeout_seconds=4")
    await world.spawn_worker()
    before, during, after = [await ask(world) for _ in range(3)]
    service.faults = ["hang_before", "hang"]
    for count, run in enumerate((during, after), 1):
        await world.rule(run)
        await eventually(lambda count=count: len(service.calls) == count)
    service.checking.clear()
    await world.rule(before)
    await eventually(lambda: service.checks == 6)
    world.processes[0].kill()
    service.checking.set()
    await world.spawn_worker()

    ended = [await world.finished(run["run_id"]) for run in (before, during, after)]
    assert [action_states(run) for run in ended] == [["succeeded"], ["unknown"], ["succeeded"]]
    assert (len(service.calls), len(set(service.calls)), service.opened) == (3, 3, 2)


async def test_a_pause_holds_it_and_a_revoked_approval_is_asked_for_again(world):
    world.set(verify_approvers=True)
    service = await trials(world)
    tokens = {name: await world.desk.add_approver(name, {}, ["extend_trial"]) for name in "ab"}
    refunds_only = await world.desk.add_approver("c", {"INR": 10**9})
    run = await ask(world)
    assert "no proof" in (await world.rule(run)).reason
    assert "may not approve" in (await world.rule(run, approver="c", token=refunds_only)).reason
    await world.desk.set_paused(True, "asha", None)
    assert (await world.rule(run, approver="a", token=tokens["a"])).counted
    await world.waits_for(run["run_id"], "pause")
    await world.desk.revoke_approver("a")
    await world.desk.set_paused(False, "asha", None)

    run = await world.waits_for(run["run_id"], "approval")
    assert service.calls == []
    run = await world.approve(run, approver="b", token=tokens["b"])
    assert (len(service.calls), run["actions"][0]["approver"]) == (1, "b")


async def test_it_expires_or_is_cancelled_with_its_run(world):
    service = await trials(world, more=f"approval_hours = {4 / 3600}")
    expiring, cancelled = await ask(world), await ask(world)
    ended = [await world.desk.cancel(cancelled["run_id"]), await world.finished(expiring["run_id"])]
    assert [action_states(run) for run in ended] == [["cancelled"], ["expired"]]
    assert (service.calls, ended[1]["status"]) == ([], "escalated")


@pytest.mark.parametrize("asks_again", [True, False])
async def test_a_message_that_nobody_has_read_holds_it_back(world, asks_again):
    again = calls(EXTEND, picks()) if asks_again else calls(picks())
    service = await trials(world, extends, again)
    run = await ask(world)
    await world.desk.reply(run["run_id"], "Wait, let me think.")
    run = await world.approve(run)
    assert "let me think" in json.dumps(world.model.requests[1])
    assert (len(service.calls), "not_done" in open_cases(run)) == (asks_again, not asks_again)


async def test_a_message_while_the_model_thinks_is_read_first(world):
    service = await trials(world, HANG, calls(EXTEND), calls(picks()), options=ALONE)
    run_id = await world.start(profile="trials")
    await eventually(lambda: world.model.requests)
    await world.desk.reply(run_id, "Stop.")
    world.model.released.set()
    assert (error_codes(await world.follow(run_id)), service.calls) == (["UNREAD_MESSAGE"], [])


async def test_the_reply_has_the_services_figure_and_no_fact_that_the_action_outdated(world):
    lie = picks("days_left:trial", suggested_reply="Extended by 30 days.")
    await trials(world, calls(use("trial")), calls(EXTEND, lie), options=ALONE)
    run = await ask(world)
    assert gist(run["customer_message"]) == EXTENDED
    assert run["attempts"][1]["observation"]["data"]["by"] == f"{run['run_id']}call_1"


async def test_the_commands_show_approve_export_and_erase_it(world):
    script = calls(use("extend_trial", days=4242), picks())
    await trials(world, script)
    run = await ask(world)
    token = (await world.cli_json("approvers", "add", "asha", "--action", "extend_trial"))["token"]
    listed, shown = await asyncio.gather(
        world.cli("approvals"), world.cli("profile", "show", "trials")
    )
    assert '{"days": 4242}' in listed.stdout and "extend_trial: needs approval" in shown.stdout
    approve = ("approve", run["run_id"], "--approver", "asha")
    done = await world.cli(*approve, input="y\n", REFUND_AGENT_APPROVER_TOKEN=token)
    assert '{"days": 4242}' in done.stdout and "Approved extend_trial" in done.stdout
    await world.finished(run["run_id"])

    [row] = csv.DictReader(io.StringIO((await world.cli("export")).stdout))
    assert (row["action"], row["state"], row["approver"]) == ("extend_trial", "succeeded", "asha")
    await erase_customer(world.desk, CUSTOMER)
    for table in ("actions", "attempts", "audit", "runs", "cases", "signals"):
        kept = str(await world.sql(f"select t::text from ledger.{table} t"))
        assert ": 4242" not in kept and "4,242" not in kept and '"4242' not in kept, table
        assert run["pending_action"]["digest"] not in kept, table
    assert action_states(await world.desk.view(run["run_id"])) == ["succeeded"]


@pytest.mark.parametrize(
    "change", ["arguments = '{}'", "state = 'dispatched'", "sends = 2", "state = 'approved'"]
)
async def test_postgres_itself_guards_an_action(world, change):
    await trials(world)
    await ask(world)
    with pytest.raises(asyncpg.CheckViolationError):
        await world.sql(f"update ledger.actions set {change}")
