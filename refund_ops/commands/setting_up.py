"""Setting a shop up."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from refund_agent.core.money import format_money, to_major
from refund_ops.commands.common import AsJson, answer, at_desk

if TYPE_CHECKING:
    from refund_ops.desk import Desk
    from refund_ops.setting_up.answers import Answers, Lead

app = typer.Typer()
NEXT_COMMAND = "refund-agent import YOUR_ORDERS.csv"
_STEPS = "What is left: `import` your records, bring the stack `up`, and check it with `doctor`."


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


@app.command(rich_help_panel="Setting up")
def init(
    currency: Annotated[str | None, _option("CODE", "Such as USD.")] = None,
    without_approval: Annotated[
        str | None, _option("AMOUNT", "The most that the agent refunds alone. By default 0.")
    ] = None,
    cap: Annotated[
        str | None, _option("AMOUNT", "The most that it refunds on one order, with approval.")
    ] = None,
    window_days: Annotated[str | None, _option("DAYS", "From delivery. By default 30.")] = None,
    shop_name: Annotated[str | None, _option("NAME", "It signs the letters.")] = None,
    time_zone: Annotated[str | None, _option("ZONE", "Such as America/New_York.")] = None,
    policy: Annotated[str | None, _option("FILE", "Your refund policy, as Markdown.")] = None,
    approver: Annotated[str | None, _option("NAME", "The first approver.")] = None,
    approver_limit: Annotated[
        str | None, _option("AMOUNT", "Their most for one order. By default ten times the cap.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Ask nothing, and leave out what is missing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Set a shop up in this folder: its profile, its .env and its first approver."""
    from refund_ops.setting_up import files
    from refund_ops.setting_up.answers import Asker, Given, answers_to
    from refund_ops.setting_up.channels import channel_settings

    files.require_room()
    asker = Asker(may_ask=not yes)
    of_money = (currency, without_approval, cap, window_days)
    given = Given(*of_money, shop_name, time_zone, policy, approver, approver_limit)
    answers = answers_to(asker, given)
    channel = channel_settings(asker, answers.shop_name)
    files.write(answers, channel, home := files.home_of_its_own())

    lines = [f"Wrote {files.PROFILE}/ and a private {files.ENV_FILE}.", *_what_holds(answers)]
    if home:
        lines.append(f"This machine has a ledger already, so this shop gets its own, in {home}.")
    token = None
    if answers.lead and answers.limits:
        token = _register(answers.lead, answers.limits.currency)
        lines += [f"{answers.lead.name}'s token, which is not stored and not shown again:", token]
    document = {"profile": str(files.PROFILE), "token": token, "next": NEXT_COMMAND}
    answer(as_json, document, "\n".join([*lines, "", _STEPS, f"Next: {NEXT_COMMAND}"]))


def _register(lead: "Lead", currency: str) -> str:
    async def register(desk: "Desk") -> str:
        token = await desk.add_approver(lead.name, {currency: lead.limit_minor})
        await desk.allow_refunds(lead.name, {currency: lead.limit_minor})
        return token

    try:
        return at_desk(register, may_create=True)
    except BaseException:  # also Ctrl-C, while Postgres downloads
        limit = f"{currency}={to_major(lead.limit_minor, currency)}"
        typer.echo(
            f"The files are written, but {lead.name} is not registered. To finish, run: "
            f"refund-agent approvers add {shlex.quote(lead.name)} --limit {limit} --daily {limit}",
            err=True,
        )
        raise


def _what_holds(answers: "Answers") -> list[str]:
    lines = ["No currency was given, so the agent refunds nothing until profile.toml has limits."]
    if limits := answers.limits:
        alone = format_money(limits.without_approval_minor, limits.currency)
        cap = format_money(limits.cap_minor, limits.currency)
        lines = [f"The agent refunds up to {alone} alone, and up to {cap} with approval."]
    if not answers.policy:
        lines.append("It quotes no policy until you put yours in the profile's documents/.")
    if limits and answers.lead:
        most = format_money(answers.lead.limit_minor, limits.currency)
        lines.append(f"{answers.lead.name} may approve {most} an order, and refund as much a day.")
    else:
        lines.append("Nobody can approve until you run `refund-agent approvers add`.")
    return [*lines, "Replies are drafts until you set send_replies = true in profile.toml."]
