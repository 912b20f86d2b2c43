"""An eval's results as one HTML page that loads nothing and runs no script."""

from pathlib import Path

import jinja2

from refund_agent.core.record import Json
from refund_agent.core.text import printable
from refund_ops.evals.grading import VERDICTS
from refund_ops.evals.results import measures, percent, scope


def render_page(document: Json) -> str:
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
