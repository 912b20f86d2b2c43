"""The last 30 days: who finished the tickets, money refunded and model cost."""

from collections import Counter
from datetime import UTC, date, datetime, time, timedelta

from fastapi import APIRouter, Response

from refund_agent.core.money import exponent, format_money
from refund_agent.core.record import Json
from refund_agent.core.wording import label
from refund_agent.ledger.overview import Cost, Outcomes, Refunded
from refund_ops.web.charts import Series, chart
from refund_ops.web.filters import dollars
from refund_ops.web.pages import ThisVisit

router = APIRouter()

DAYS = 30
_GROUPS = {
    ("Completed", "good"): ["completed"],
    ("Refused", "plain"): ["refused"],
    ("Handed to a person", "warn"): ["escalated", "policy_blocked"],
    ("Stopped early", "bad"): ["budget_exhausted", "timed_out", "cancelled", "failed"],
}
_STAFF_REFUNDS = ("Made by staff", "info")
# For tickets with no hand-over case, by the kind of the case that they have instead.
_CAUSES = {
    "by_hand": "A refund to pay by hand",
    "unknown": "A refund or action with an unknown outcome",
    "unpaid": "A refund that was not paid",
    "failed": "A refund or run that failed",
    "failed_late": "A refund that the bank returned",
    "not_done": "An action that was not done",
}


@router.get("/overview")
async def last_days(visit: ThisVisit) -> Response:
    today = datetime.now(UTC).date()
    days = [today - timedelta(days=back) for back in reversed(range(DAYS))]
    since = datetime.combine(days[0], time(), UTC)
    totals = await visit.desk.totals(since)
    outcomes, refunded, costs = totals.outcomes, totals.refunded, totals.costs
    kinds_of_money = sorted({(row.sandbox, row.currency) for row in refunded})
    return await visit.show(
        "overview.html",
        days=DAYS,
        totals=totals,
        outcomes=_outcomes(days, outcomes),
        causes=_causes(totals.causes),
        money_refunded=[_money_refunded(days, refunded, *kind) for kind in kinds_of_money],
        cost=_cost(days, costs),
    )


def _outcomes(days: list[date], rows: list[Outcomes]) -> Json:
    """Refunds that staff started are runs but not tickets, so they are a group of their own."""
    tickets = [row for row in rows if not row.is_staff_refund]
    groups = {
        group: [row for row in tickets if row.status in statuses]
        for group, statuses in _GROUPS.items()
    }
    if staff_refunds := [row for row in rows if row.is_staff_refund]:
        groups[_STAFF_REFUNDS] = staff_refunds
    series = []
    for (name, tone), its_rows in groups.items():
        by_day: Counter[date] = Counter()
        for row in its_rows:
            by_day[row.day] += row.runs
        series.append(Series(name, tone, by_day))
    return {
        "total": sum(row.runs for row in rows),
        "tickets": sum(row.runs for row in tickets),
        "completed": sum(row.runs for row in tickets if row.status == "completed"),
        "legend": [(one.name, one.tone, sum(one.values.values())) for one in series],
        "chart": chart(days, series, "{:,}".format, 1),
    }


def _causes(rows: list[tuple[str, int]]) -> list[tuple[str, int]]:
    tickets: Counter[str] = Counter()
    for cause, count in rows:
        tickets[_CAUSES.get(cause) or label(cause)] += count
    return tickets.most_common()


def _money_refunded(days: list[date], rows: list[Refunded], sandbox: bool, currency: str) -> Json:
    """Currencies are never added up, and neither are play money and real money."""
    ours = [row for row in rows if (row.sandbox, row.currency) == (sandbox, currency)]
    series = Series("Refunded", "accent", {row.day: row.amount_minor for row in ours})
    return {
        "currency": currency,
        "sandbox": sandbox,
        "total": format_money(sum(series.values.values()), currency),
        "refunds": sum(row.refunds for row in ours),
        "chart": chart(
            days, [series], lambda n: format_money(n, currency), 10 ** exponent(currency)
        ),
    }


def _cost(days: list[date], rows: list[Cost]) -> Json:
    series = Series("Model cost", "info", {row.day: row.microusd for row in rows})
    return {
        "total": sum(series.values.values()),
        "calls": sum(row.calls for row in rows),
        "unpriced": sum(row.unpriced_calls for row in rows),
        "chart": chart(days, [series], dollars, 1_000_000),
    }
