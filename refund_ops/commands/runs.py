"""Starting runs, and looking at them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from refund_ops.commands.common import AsJson, RunId, answer, at_desk, report_receipt
from refund_ops.commands.ctrl_c import on_ctrl_c

if TYPE_CHECKING:
    from refund_agent.agent.run_document import RunDocument
    from refund_agent.core.attachments import GivenFile
    from refund_agent.core.documents import Receipt
    from refund_agent.ledger.cases import Case
    from refund_ops.desk import Desk

app = typer.Typer()
PANEL = "Runs"

Profile = Annotated[str, typer.Option(help="Which agent: refund, billing, triage, or your own.")]
Rung = Annotated[int | None, typer.Option(help="How much autonomy, 1 to 4, for `refund`.")]
DeciderName = Annotated[
    Literal["claude", "rules"] | None,
    typer.Option(
        help="By default claude if the worker has ANTHROPIC_API_KEY, and otherwise rules."
    ),
]
Attach = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE",
        help="A photo or another file of the customer's. Repeat it for more.",
        exists=True,
        dir_okay=False,
    ),
]


@app.command(rich_help_panel=PANEL)
def start(
    text: Annotated[str, typer.Argument(help="The ticket, in the customer's words.")],
    customer: Annotated[str, typer.Option(help="Who wrote it. The run sees only their records.")],
    subject: Annotated[str | None, typer.Option(help="The mail's subject.")] = None,
    attach: Attach = None,
    profile: Profile = "refund",
    rung: Rung = None,
    decider: DeciderName = None,
    workspace: Annotated[str | None, typer.Option(help="The customer's workspace.")] = None,
    language: Annotated[str | None, typer.Option(help="To reply in, such as es.")] = None,
    request_id: Annotated[str | None, typer.Option(help="The same id gives the same run.")] = None,
    thread: Annotated[
        str | None, typer.Option(help="A conversation. It joins its open run, or starts the next.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Reserve and send nothing.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Return at once.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start a run, and follow it until it ends or waits for a person."""
    on_ctrl_c("Stopped. Nothing was started.")
    from refund_agent.core.attachments import text_or_placeholder
    from refund_agent.core.runs import RunRequest
    from refund_ops.desk import checked

    files = _files_at(attach)
    request = checked(
        RunRequest,
        text=text if subject else text_or_placeholder(text, files),
        subject=subject,
        customer_id=customer,
        profile=profile,
        rung=rung,
        decider=decider,
        workspace=workspace,
        language=language,
        request_id=request_id,
        thread_id=thread,
        dry_run=dry_run,
    )

    async def work(desk: "Desk") -> None:
        await desk.client()  # connecting is slow, so do it while Ctrl-C can still stop everything
        attached = {"attachments": await desk.keep_files(files)}
        on_ctrl_c("Stopped. The run may have begun, and may pay: refund-agent list", waits=True)
        run_id = await desk.start(request.model_copy(update=attached))
        on_ctrl_c(_stopped_watching(run_id, dry_run))
        if detach:
            answer(as_json, await desk.view(run_id), run_id)
        else:
            await follow(desk, run_id, as_json, dry_run)

    at_desk(work, needs_worker=True, may_create=True)


def _files_at(paths: list[Path] | None) -> "list[GivenFile]":
    from refund_agent.core.attachments import TOO_LARGE, GivenFile
    from refund_agent.core.errors import BadInput
    from refund_agent.intake.attachments import MAX_FILE_BYTES

    for path in paths or []:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path} is too large: {TOO_LARGE}. Attach a smaller copy.")
    return [GivenFile(name=path.name, data=path.read_bytes()) for path in paths or []]


def _stopped_watching(run_id: str, dry_run: bool) -> str:
    return (
        f"Stopped watching. The run goes on{'' if dry_run else ', and may pay'}. "
        f"See it with `refund-agent show {run_id}`, or stop it with `refund-agent cancel {run_id}`."
    )


async def follow(desk: "Desk", run_id: str, as_json: bool, dry_run: bool = False) -> None:
    from refund_ops.screens import print_json
    from refund_ops.screens.run import LiveSteps, show_report

    on_ctrl_c(_stopped_watching(run_id, dry_run))
    run = await desk.note_shown(await desk.watch(run_id, None if as_json else LiveSteps()))
    on_ctrl_c(f"Stopped. The run has ended, or waits for a person: refund-agent show {run_id}")
    print_json(run.as_json()) if as_json else show_report(run)


@app.command(rich_help_panel=PANEL)
def show(
    run_id: RunId,
    wait: Annotated[bool, typer.Option("--wait", help="Until it ends or needs a person.")] = False,
    request: Annotated[
        str | None,
        typer.Option(metavar="STEP", help="Print what the model was sent at a step, or `review`."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a run's whole trace and its report."""
    from refund_ops.screens import print_json
    from refund_ops.screens.run import show_report, show_trace

    if request is not None:
        return print_json(at_desk(lambda desk: desk.model_request(run_id, request)))

    async def read(desk: "Desk") -> "RunDocument":
        return await desk.note_shown(await (desk.watch if wait else desk.document)(run_id))

    run = at_desk(read, needs_worker=wait)
    if as_json:
        return print_json(run.as_json())
    show_trace(run)
    return show_report(run)


@app.command("list", rich_help_panel=PANEL)
def list_runs(
    needs_attention: Annotated[
        bool, typer.Option("--needs-attention", help="Every open case instead.")
    ] = False,
    drafts: Annotated[
        bool,
        typer.Option("--drafts", help="Only the runs whose letter waits for staff to send it."),
    ] = False,
    search: Annotated[
        str, typer.Option(help="An order, payment, refund, case, customer, request or run id.")
    ] = "",
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many runs.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List the latest runs, or the cases that need a person."""
    if needs_attention:
        _list_cases(search.strip(), limit, as_json)
    elif drafts:
        _list_drafts(limit, as_json)
    else:
        _list_runs(search.strip(), limit, as_json)


def _list_drafts(limit: int, as_json: bool) -> None:
    from refund_ops.screens import print_json, say

    async def read(desk: "Desk") -> "list[RunDocument]":
        return [await desk.document(run.run_id) for run in await desk.waiting_drafts(limit)]

    waiting = at_desk(read)
    if as_json:
        return print_json([run.as_json() for run in waiting])
    for run in waiting:
        question = run.pending_question
        say(f"{run.run_id} · {'question' if question else 'reply'} to {run.customer_id}", "bold")
        say(f"{question.text if question else run.customer_message}\n")
    return say("Send or dismiss them in the console." if waiting else "No draft waits.")


def _list_runs(search: str, limit: int, as_json: bool) -> None:
    from refund_ops.screens import print_json, say
    from refund_ops.screens.run import show_runs

    rows = at_desk(lambda desk: desk.listed_runs(limit, 0, search))
    if as_json:
        print_json([row.as_json() for row in rows])
    elif rows:
        show_runs(rows)
    elif search:
        say(f"No run matches {search}. Give a whole id or address.")
    else:
        say("No runs yet. Try `refund-agent demo`.")


def _list_cases(search: str, limit: int, as_json: bool) -> None:
    from refund_ops.screens import print_json, say
    from refund_ops.screens.run import show_cases

    async def find(desk: "Desk") -> "list[Case]":
        cases = await desk.open_cases()
        if not search:
            return cases
        found = {run.run_id for run in await desk.latest_runs(limit, named=search)}
        return [
            case
            for case in cases
            if found & {case.run_id, *(later.run_id for later in case.follow_ups)}
        ]

    cases = at_desk(find)
    if as_json:
        print_json([case.model_dump(mode="json") for case in cases])
    elif cases:
        show_cases(cases, at_desk(lambda desk: desk.refunds_from_cases()))
    else:
        say("Nothing needs attention.")


@app.command(rich_help_panel=PANEL)
def reply(
    run_id: RunId,
    text: Annotated[str, typer.Argument(help="The customer's words.")],
    as_json: AsJson = False,
    message_id: Annotated[str | None, typer.Option(help="The same id counts once.")] = None,
    attach: Attach = None,
) -> None:
    """Add a customer's message to a run. In a thread, one to an ended run starts the next."""
    files = _files_at(attach)

    async def add(desk: "Desk") -> "tuple[str, Receipt]":
        return await desk.add_message(run_id, text, message_id, await desk.keep_files(files))

    taken_by, receipt = at_desk(add, needs_worker=True)
    report_receipt(as_json, taken_by, receipt, "The message was added.")


@app.command(rich_help_panel=PANEL)
def cancel(run_id: RunId, as_json: AsJson = False) -> None:
    """Stop a run. A refund that is on its way is seen through first."""
    run = at_desk(lambda desk: desk.stop(run_id), needs_worker=True)
    answer(as_json, run.as_json(), f"{run_id} ended as {run.status}. {run.statement}")
