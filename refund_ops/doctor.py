"""The checks of `refund-agent doctor`. They start no process, change nothing at a shop or a
helpdesk, and send nothing to a model."""

from contextlib import AsyncExitStack
from typing import NamedTuple

from temporalio.service import RPCError

from refund_agent.backends.wiring import Backends, check_chosen_gateway
from refund_agent.connectors import GATEWAYS
from refund_agent.core.errors import BadInput, SetupError
from refund_agent.core.history_keys import KEY_NEEDED
from refund_agent.deciders.wiring import check_provider, load_prices
from refund_agent.helpdesks import helpdesks_in_use
from refund_agent.ledger import kept_settings
from refund_agent.profiles.loading import profile_folders
from refund_agent.settings import Settings, load_settings
from refund_ops.desk import NO_WORKER, open_desk
from refund_ops.preflight import check_gateway, profile_flaws
from refund_ops.stack import LocalStack
from refund_ops.which_installation import require_certain

_OLD_IMPORTS = (
    "Orders that 0.1.0 imported from exports: {:,}. They have the doubt old_import, so their "
    "refunds need a person. Import the exports again."
)


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str


async def examine() -> list[Check]:
    """Run the checks in order. Later checks depend on earlier ones, so the first error ends the
    list, and is shown under the name that `step` has at that moment."""
    checks: list[Check] = []
    step = "settings"
    try:
        settings = load_settings()
        checks += _check_settings(settings)
        step = "profiles"
        flaws, names = profile_flaws(settings), profile_folders(settings.profiles)
        checks.append(Check(step, not flaws, " ".join(flaws) or ", ".join(names)))
        stack = LocalStack(settings)
        if settings.gateway not in GATEWAYS:
            step = "gateway"
            await check_gateway(settings)
        if settings.needs_history_key:
            has_key = stack.has_temporal or bool(settings.history_key)
            checks.append(Check("histories", has_key, "Encrypted." if has_key else KEY_NEEDED))
        step = settings.gateway
        if finding := await check_chosen_gateway(settings):
            checks.append(Check(step, *finding))
        for name, helpdesk in helpdesks_in_use(settings).items():
            problems = await helpdesk.problems()
            checks.append(Check(name, not problems, " ".join(problems) or "It may read and write."))
        step = "stack"
        require_certain(settings, stack, may_create=True)
        if not (running := stack.current()):
            raise SetupError("The local stack is down. Start it with `refund-agent up`.")
        step = "postgres"
        async with (
            open_desk(running, may_set_up=stack.has_postgres) as desk,
            AsyncExitStack() as exits,
        ):
            await desk.ledger.database.prove_writable()
            paused, _, open_cases, _ = await desk.workload()
            checks.append(Check(step, True, f"The ledger is up to date. Open cases: {open_cases}."))
            checks.append(
                Check("refunds", not paused, "Paused: see `resume`." if paused else "Not paused.")
            )
            step = "gateway"
            shop = await (await Backends.open(running, desk.ledger.database, exits)).shop_name()
            checks.append(Check(step, True, f"{settings.gateway}, on the {shop} shop's records."))
            if lost := await desk.lost_settings():
                checks.append(Check("kept settings", False, kept_settings.explain_losses(lost)))
            if old := await desk.count_old_imports():
                checks.append(Check("imports", False, _OLD_IMPORTS.format(old)))
            step = "temporal"
            polled = await desk.is_polled()
            checks.append(
                Check(step, True, running.temporal_ui_url or str(running.temporal_address))
            )
        if differing := stack.worker_differs():
            fix = f"It runs with other settings ({', '.join(differing)}). Run `refund-agent up`."
            return [*checks, Check("worker", False, fix)]
        checks.append(Check("worker", polled, "Polling." if polled else NO_WORKER))
    except (BadInput, SetupError, RPCError) as error:
        checks.append(Check(step, False, str(error)))
    return checks


def _check_decider(settings: Settings) -> Check:
    if not settings.has_model:
        rules = "Rule-based, with no model. Set ANTHROPIC_API_KEY to use Claude."
        return Check("decider", True, rules)
    words = f"Claude ({settings.model}). The key is not tested here."
    if settings.model_provider != "anthropic":
        words = f"Claude ({settings.model}) on {settings.model_provider}. It is not tested here."
    elif settings.anthropic_workspace_id:
        words += f" Its workspace is {settings.anthropic_workspace_id}."
    else:
        words += " A key that is not scoped to a workspace needs ANTHROPIC_WORKSPACE_ID."
    try:
        check_provider(settings)
        if not load_prices(settings):
            words += " Costs are unknown until REFUND_AGENT_MODEL_PRICES has this model."
    except BadInput as error:
        return Check("decider", False, str(error))
    return Check("decider", True, words)


def _check_settings(settings: Settings) -> list[Check]:
    approvers = "Not verified: whoever can reach Temporal can approve."
    if settings.verify_approvers:
        approvers = "Verified."
    elif settings.has_live_key:
        approvers += " A live key needs REFUND_AGENT_VERIFY_APPROVERS=true."
    return [
        Check("data", True, str(settings.home)),
        _check_decider(settings),
        Check("approvers", settings.verify_approvers or not settings.has_live_key, approvers),
    ]
