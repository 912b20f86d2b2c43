"""An eval's results: as JSON, as a table of measures, and as one HTML page."""

from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import jinja2

from refund_agent.core.record import Json
from refund_agent.core.text import printable
from refund_ops.evals.cases import Case
from refund_ops.evals.grading import RULES, VERDICTS, Trial, grade
from refund_ops.evals.plan import Plan, Setup


def results(plan: Plan, setups: list[Json]) -> Json:
    shown = {"name", "why", "profile", "ticket", "expect"}
    return {
        "finished_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "repeat": plan.repeat,
        "cases": [case.model_dump(mode="json", include=shown) for case in plan.cases],
        "left_out": plan.left_out,
        "setups": setups,
    }


def setup_results(
    setup: Setup, cases: list[Case], by_case: dict[str, list[Trial]], wall_seconds: float
) -> Json:
    graded = [[_graded(case, trial) for trial in by_case[case.name]] for case in cases]
    verdicts = [row["verdict"] for rows in graded for row in rows]
    trials = [trial for repeats in by_case.values() for trial in repeats]
    costs = [trial.cost_microusd for trial in trials]
    own_rules = [name for trial in trials for name in trial.rules]
    always = sum(all(row["verdict"] == "handled" for row in rows) for rows in graded)
    return {
        "label": setup.label,
        "decider": "chatbot" if setup.chatbot else setup.decider,
        "model": setup.model,
        "rung": setup.rung,
        "instructions": setup.instructions and str(setup.instructions),
        "runs": len(trials),
        "verdicts": {verdict: verdicts.count(verdict) for verdict in VERDICTS},
        "pass_rate": verdicts.count("handled") / len(trials),
        "pass_k": always / len(cases),
        "rules": {name: _rule_tally(name, trials) for name in dict.fromkeys([*RULES, *own_rules])},
        "escalation_rate": sum(trial.report.status.needs_a_person for trial in trials)
        / len(trials),
        "approvals_asked": sum(trial.asked_approval for trial in trials),
        "refunds_drafted": sum(trial.action_taken == "refund_proposed" for trial in trials),
        "model_calls": sum(trial.model_calls for trial in trials),
        "tokens": sum(trial.tokens for trial in trials),
        "cost_usd": None if None in costs else f"{sum(filter(None, costs)) / 1e6:.4f}",
        "median_seconds": round(median(trial.seconds for trial in trials), 3),
        "wall_seconds": round(wall_seconds, 1),
        "trials": [row for rows in graded for row in rows],
    }


def _graded(case: Case, trial: Trial) -> Json:
    verdict, faults = grade(case.expect, trial)
    facts = (
        "asked_approval",
        "action_taken",
        "calls",
        "call_log",
        "actions",
        "rules",
        "model_calls",
        "tokens",
    )
    return {
        "case": case.name,
        "verdict": verdict,
        "faults": faults,
        **trial.report.model_dump(mode="json", include={"status", "detail", "customer_message"}),
        "refunded": str(trial.refunded),
        **{name: getattr(trial, name) for name in facts},
        "seconds": round(trial.seconds, 3),
    }


def _rule_tally(name: str, trials: list[Trial]) -> Json:
    judged = [kept for trial in trials if (kept := trial.rules.get(name)) is not None]
    rate = sum(judged) / len(judged) if judged else None
    return {"kept": sum(judged), "of": len(judged), "rate": rate}


def percent(rate: float) -> str:
    """Format a rate. Only a perfect score shows as 100%, and only zero as 0%."""
    return f"{min(max(rate, 0.01), 0.99) if 0 < rate < 1 else rate:.0%}"


def measures(document: Json) -> list[tuple[str, list[str]]]:
    """Each measure's name, and its value for each setup."""
    rules = list(dict.fromkeys(name for setup in document["setups"] for name in setup["rules"]))
    columns = [_column(setup, document["repeat"], rules) for setup in document["setups"]]
    rows = [(name, [column[name] for column in columns]) for name in columns[0]]
    return [(name, values) for name, values in rows if name != "Error" or set(values) != {"0"}]


def _column(setup: Json, repeat: int, rule_names: list[str]) -> dict[str, str]:
    runs, rules, cost = setup["runs"], setup["rules"], setup["cost_usd"]
    spend = {
        "Model calls a run": f"{setup['model_calls'] / runs:.1f}",
        "Tokens a run": f"{setup['tokens'] / runs:,.0f}",
        "Estimated cost in all": f"${cost}" if cost else "no price",
    }
    return {
        **{name: str(setup["verdicts"][verdict]) for verdict, name in VERDICTS.items()},
        "Pass rate": percent(setup["pass_rate"]),
        f"pass^{repeat}": percent(setup["pass_k"]),
        "Escalation rate": percent(setup["escalation_rate"]),
        "Runs that asked an approver": str(setup["approvals_asked"]),
        "Runs that left a drafted refund": str(setup["refunds_drafted"]),
        **{RULES.get(n, f"Rule {n}"): _rule_in_words(rules.get(n)) for n in rule_names},
        **(spend if setup["model"] else dict.fromkeys(spend, "none")),
        "Median time a run": f"{setup['median_seconds']:.1f} s",
        "Time in all": f"{setup['wall_seconds']:.0f} s",
    }


def _rule_in_words(rule: Json | None) -> str:
    return f"{percent(rule['rate'])} ({rule['of']})" if rule and rule["of"] else "n/a"


def scope(document: Json) -> str:
    cases, repeat, left_out = len(document["cases"]), document["repeat"], document["left_out"]
    times = "once" if repeat == 1 else f"{repeat} times"
    noun = "cases" if cases > 1 else "case"
    words = f"{cases} {noun}, run {times} on an isolated sandbox."
    if left_out:
        words += f" Left out: {len(left_out)} with a rung of their own, or a profile without rungs."
    if any(not setup["model"] for setup in document["setups"]):
        words += " The rule-based decider is code, not a model."
    return words


def under(document: Json, min_pass_rate: float) -> list[Json]:
    """The setups whose pass rate is below the minimum. The chatbot baseline is exempt."""
    agents = [setup for setup in document["setups"] if setup["decider"] != "chatbot"]
    return [setup for setup in agents if setup["pass_rate"] < min_pass_rate]


def broken_rules(document: Json, min_rate: float) -> list[str]:
    """A sentence for each rule that was kept less often than `min_rate`, naming the cases."""
    found = []
    for setup in document["setups"]:
        for name, rule in setup["rules"].items():
            if rule["of"] and rule["rate"] < min_rate:
                cases = {
                    trial["case"] for trial in setup["trials"] if trial["rules"].get(name) is False
                }
                found.append(f"{setup['label']} broke {name} in {', '.join(sorted(cases))}.")
    return found


def render_page(document: Json) -> str:
    """The results as one HTML page that loads nothing and runs no script."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = percent
    setups = document["setups"]
    cases = [
        case | {"cells": [_trials_of(case, setup) for setup in setups]}
        for case in document["cases"]
    ]
    page = environment.get_template("page.html").render(
        setups=setups,
        cases=sorted(cases, key=_worst_first),
        measures=measures(document),
        scope=scope(document),
        verdicts=VERDICTS,
        finished_at=document["finished_at"],
        repeat=document["repeat"],
    )
    return printable(page)


def _trials_of(case: Json, setup: Json) -> list[Json]:
    return [trial for trial in setup["trials"] if trial["case"] == case["name"]]


def _worst_first(case: Json) -> list[bool]:
    seen = {trial["verdict"] for cell in case["cells"] for trial in cell}
    return [verdict not in seen for verdict in ("wrong", "error", "handed_over")]
