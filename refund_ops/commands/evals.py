"""Measuring an agent on cases, and running a past ticket again."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from refund_agent.core.errors import BadInput, SetupError
from refund_ops.commands.common import AsJson, RunId, answer, running_settings

if TYPE_CHECKING:
    from refund_agent.settings import Settings
    from refund_ops.evals.recording import Recording

app = typer.Typer()
_add = typer.Typer(add_completion=False)
PANEL = "Agents"

Decider = Literal["claude", "rules"] | None
Model = Annotated[str | None, typer.Option(help="Another model. It implies --decider claude.")]


class _Eval(TyperCommand):
    """Typer has neither a command that is also a group, nor an option whose value is optional."""

    def make_context(self, info_name: str | None, args: list[str], *rest: Any, **more: Any) -> Any:
        if args[:1] == ["add"]:
            command = typer.main.get_command(_add)
            return command.make_context(f"{info_name} add", args[1:], *rest, **more)
        args = [
            "--compare=rungs" if word == "--compare" and not _is_value(following) else word
            for word, following in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().make_context(info_name, args, *rest, **more)


def _is_value(word: str) -> bool:
    """Whether the word after `--compare` is its value, and not a case file or another option."""
    if word.lower().endswith((".md", ".markdown", ".txt")):
        return True
    is_file = word.endswith(".json") or (word not in ("rules", "claude") and Path(word).exists())
    return not (is_file or word.startswith("-"))


@app.command("eval", cls=_Eval, rich_help_panel=PANEL)
def evaluate(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Case files or folders. By default the bundled.")
    ] = None,
    decider: Annotated[
        Decider, typer.Option(help="By default claude if ANTHROPIC_API_KEY is set, else rules.")
    ] = None,
    model: Model = None,
    rung: Annotated[int | None, typer.Option(help="Run the cases that can at this rung.")] = None,
    repeat: Annotated[int, typer.Option(min=1, max=100, help="Runs of each case.")] = 1,
    compare: Annotated[
        str | None,
        typer.Option(
            metavar="[LIST]",
            help="Side by side: every rung, or a list such as 2,4, rules,claude or old.md,new.md.",
        ),
    ] = None,
    min_pass_rate: Annotated[float, typer.Option(help="Exit 1 under this rate, 0 to 1.")] = 0,
    min_rule_rate: Annotated[
        float, typer.Option(min=0, max=1, help="Exit 1 if a rule's rate is under this.")
    ] = 0,
    parallel: Annotated[int, typer.Option(min=1, max=32, help="Runs at a time.")] = 4,
    reviewer: Annotated[
        bool,
        typer.Option("--reviewer", help="Measure the reviewer on the bundled letters instead."),
    ] = False,
    html: Annotated[Path | None, typer.Option(help="Also write a page with charts here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run cases on an isolated sandbox and score them. `eval add RUN` makes a case of a run."""
    from refund_agent.profiles import load_profiles
    from refund_agent.settings import load_settings
    from refund_ops.evals import cases, plan, results, screens
    from refund_ops.screens import err, plain, print_json

    if not 0 <= min_pass_rate <= 1:
        raise BadInput("--min-pass-rate is a share from 0 to 1. Write 90% as 0.9.")
    if reviewer:
        if files or decider or rung or repeat > 1 or compare or html or min_rule_rate:
            raise BadInput("--reviewer takes only --model, --parallel, --min-pass-rate and --json.")
        _measure_reviewer(model, parallel, min_pass_rate, as_json)
        return
    if html and (html.is_dir() or not os.access(html if html.exists() else html.parent, os.W_OK)):
        raise BadInput(f"{html} cannot be written. Give --html a file in a folder of yours.")
    real = load_settings()
    profiles = load_profiles(real.profiles)
    planned = plan.make_plan(
        real,
        profiles,
        cases.load_cases(files or [], profiles),
        model=plan.choose_model(real, decider, model),
        rung=rung,
        repeat=repeat,
        compare=compare,
    )

    names = {case.name for case in planned.cases}
    for name in {case.profile for case in planned.cases}:
        for rule in profiles[name].file.rules:
            if rule.cases and not names & set(rule.cases):
                err.print(plain(f"The rule {rule.name} names none of these cases.", "yellow"))

    from refund_ops.evals import runner, sandbox  # slow to import, so check the input first

    who = ", ".join(dict.fromkeys(one.model or "the rules" for one in planned.setups))
    err.print(plain(f"Starting a throwaway sandbox for {planned.size} runs with {who}.", "dim"))
    with sandbox.sandbox(real) as settings, screens.progress_bar(planned.size) as advance:
        document = sandbox.run_until_stopped(runner.evaluate(settings, planned, parallel, advance))
    print_json(document) if as_json else screens.show_results(document)
    if html:
        html.write_text(results.render_page(document), encoding="utf-8")
        err.print(plain(f"Wrote {html}."), soft_wrap=True)
    missed = results.under(document, min_pass_rate)
    for setup in missed:
        score = f"{setup['verdicts']['handled']} of {setup['runs']} runs passed"
        err.print(plain(f"Under {min_pass_rate:g}: {setup['label']}: {score}.", "red"))
    for line in results.broken_rules(document, 1):
        err.print(plain(line, "yellow"))
    if missed or results.broken_rules(document, min_rule_rate):
        raise typer.Exit(1)


def _measure_reviewer(model: str | None, parallel: int, least: float, as_json: bool) -> None:
    import asyncio

    from refund_agent.settings import load_settings
    from refund_ops.evals import reviewer, screens
    from refund_ops.screens import print_json

    settings = load_settings()
    terms = reviewer.reviewer_terms(settings, model)
    cases = reviewer.load_review_cases(terms)
    with screens.progress_bar(len(cases)) as advance:
        document = asyncio.run(reviewer.measure_reviewer(settings, terms, cases, parallel, advance))
    if document["all"]["errors"] == len(cases):
        raise SetupError(f"The reviewer judged nothing. {document['reviews'][0]['reasons'][0]}")
    print_json(document) if as_json else screens.show_reviews(document)
    if document["pass_rate"] < least:
        raise typer.Exit(1)


@_add.command()
def add(
    run_id: RunId,
    to: Annotated[Path, typer.Option(help="The case file to add it to.")] = Path("evals.json"),
    as_json: AsJson = False,
) -> None:
    """Turn a past run into a case, with its outcome as the expectation for you to edit."""
    from refund_agent.profiles import load_profiles
    from refund_ops.evals.incident import append_case, case_from
    from refund_ops.screens import warn

    settings, past = _recording(run_id)
    case, gaps = case_from(past, load_profiles(settings.profiles).get(past.run.profile))
    append_case(to, case)
    for gap in gaps:
        warn(gap)
    words = (
        f"Added {case['name']} to {to}. It holds the customer's words and records.\n"
        f"`expect` is what the run did. Make it what should happen, then: refund-agent eval {to}"
    )
    answer(as_json, {"file": str(to), "case": case, "gaps": gaps}, words)


@app.command(rich_help_panel=PANEL)
def replay(
    run_id: RunId,
    decider: Annotated[Decider, typer.Option(help="By default the run's own.")] = None,
    model: Model = None,
    instructions: Annotated[
        Path | None, typer.Option(help="A file to use in place of the profile's instructions.md.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a past ticket again on its recorded observations, and show where the decisions part."""
    import asyncio

    from refund_ops.evals import replay, screens
    from refund_ops.screens import print_json

    settings, past = _recording(run_id)
    terms = replay.replay_terms(settings, past.terms, decider, model, instructions)
    document = asyncio.run(replay.replay(settings, past, terms))
    print_json(document) if as_json else screens.show_replay(document)
    if document["replay"]["status"] == "failed":
        raise SetupError("The replay failed, as the model gave no answer.")


def _recording(run_id: str) -> "tuple[Settings, Recording]":
    import asyncio

    from refund_agent.settings import load_settings
    from refund_ops.desk import open_desk
    from refund_ops.evals.recording import read_recording

    settings = load_settings()
    if not settings.database_url:  # with a ledger of the user's own, no server need be started
        settings = running_settings()

    async def read() -> "Recording":
        async with open_desk(settings, may_set_up=False) as desk:
            return await read_recording(desk.ledger, run_id)

    return settings, asyncio.run(read())
