"""Everything that staff can do or ask. The commands, the console and the API all call a `Desk`.

Each subject has a module of functions that take the desk first. `Desk` holds the connections, and
lists those functions as its methods.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from temporalio.client import Client

from refund_agent.core.errors import SetupError
from refund_agent.core.record import checked
from refund_agent.ledger import Ledger, schema
from refund_agent.ledger.database import Database
from refund_agent.settings import Settings
from refund_ops.desk import (
    approvals,
    approvers,
    cases,
    changes,
    history,
    installation,
    orders,
    refunds,
    runs,
    temporal,
)
from refund_ops.desk.approvals import ruling_on
from refund_ops.desk.temporal import NO_WORKER, PATIENCE_SECONDS, POLL_SECONDS
from workflows.upgrade import open_ledger

__all__ = [
    "NO_WORKER", "PATIENCE_SECONDS", "POLL_SECONDS", "Desk", "checked", "open_desk", "ruling_on",
]  # fmt: skip


class Desk:
    def __init__(self, settings: Settings, ledger: Ledger, notify: Callable[[str], None]) -> None:
        self.settings = settings
        self.ledger = ledger
        self.notify = notify  # tells the person why they are kept waiting
        self.temporal_client: Client | None = None  # `client()` connects when it is first needed
        # Checks that have passed are remembered, so that each ticket does not repeat them.
        self.key_is_good_until = 0.0
        self.has_search_attributes = False
        self.rungs_by_profile: dict[str, list[int]] = {}

    client = temporal.client
    temporal_url = temporal.temporal_url
    is_polled = temporal.is_polled
    is_lost = temporal.is_lost
    send_notes = temporal.send_notes
    notice_a_restore = temporal.notice_a_restore

    start = runs.start
    add_to_thread = runs.add_to_thread
    check_profile = runs.check_profile
    add_message = runs.add_message
    keep_files = runs.keep_files
    image = runs.image
    reply = runs.reply
    run = runs.run
    run_of_request = runs.run_of_request
    count_messages = runs.count_messages
    document = runs.document
    view = runs.view
    note_shown = runs.note_shown
    watch = runs.watch
    follow = runs.follow
    stop = runs.stop
    cancel = runs.cancel
    model_request = runs.model_request
    forecast = runs.forecast

    waiting_requests = approvals.waiting_requests
    approval_queue = approvals.approval_queue
    action_queue = approvals.action_queue
    grants = approvals.grants
    grant = approvals.grant
    objection_to_approver = approvals.objection_to_approver
    rule = approvals.rule
    untaken_rulings = approvals.untaken_rulings
    approvals = approvals.approvals

    add_approver = approvers.add_approver
    allow_refunds = approvers.allow_refunds
    revoke_approver = approvers.revoke_approver
    sign_in = approvers.sign_in
    signed_in = approvers.signed_in
    sign_out = approvers.sign_out
    approvers = approvers.approvers

    case = cases.case
    open_cases = cases.open_cases
    case_queue = cases.case_queue
    refunds_from_cases = cases.refunds_from_cases
    mark_handled = cases.mark_handled
    reopen_case = cases.reopen_case
    send_reply = cases.send_reply
    waiting_drafts = cases.waiting_drafts
    dismiss_draft = cases.dismiss_draft
    resolve = cases.resolve
    resolve_any = cases.resolve_any

    books = orders.books
    books_behind = orders.books_behind
    check_lowering = orders.check_lowering
    shop_name = orders.shop_name
    find_orders = orders.find_orders
    count_old_imports = orders.count_old_imports

    preview = refunds.preview
    preview_change = changes.preview_change
    variants_of = changes.variants_of
    receive = changes.receive
    open_changes = changes.open_changes

    latest_runs = history.latest_runs
    listed_runs = history.listed_runs
    workload = history.workload
    totals = history.totals
    history = history.history

    set_paused = installation.set_paused
    reconcile = installation.reconcile
    resend = installation.resend
    hint = installation.hint
    gateway_in_use = installation.gateway_in_use
    lost_settings = installation.lost_settings
    accept_settings = installation.accept_settings


@asynccontextmanager
async def open_desk(
    settings: Settings,
    notify: Callable[[str], None] = lambda _: None,
    *,
    while_upgrading: Callable[[str], None] | None = None,
    may_set_up: bool = True,
) -> AsyncIterator[Desk]:
    """`settings` must name both servers. With `while_upgrading`, it waits for old workers."""
    assert settings.database_url
    database = await Database.connect(settings.database_url.get_secret_value())
    try:
        if not may_set_up:
            async with database.reading() as db:
                await schema.require_ledger(db)
        ledger = await open_ledger(settings, database, while_upgrading)
        desk = Desk(settings, ledger, notify)
        with suppress(SetupError):  # `pause` and `revoke` must work while Temporal is down
            await desk.notice_a_restore()
        yield desk
    finally:
        await database.aclose()
