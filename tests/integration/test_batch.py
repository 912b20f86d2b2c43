"""Files of tickets: read whole first, resumed, and compared with what staff did."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from refund_agent.core.errors import BadInput
from refund_ops.batch.results import check_destination, compare, result_of, show_batch
from refund_ops.batch.running import Plan, run_tickets, started_runs
from refund_ops.batch.tickets import Columns, Ticket, read_tickets
from refund_ops.importers.rows import Spelling
from refund_ops.spreadsheets import write_csv
from tests.support.fakes.claude import calls, picks, use
from tests.support.world import CUSTOMER

HEADER = "request_id,customer_id,text\n"


@pytest.fixture
def read(tmp_path):
    def read(text, /, **columns):
        (tmp_path / "tickets").write_bytes(text.encode())
        tickets, _ = read_tickets(tmp_path / "tickets", Columns(**columns), Spelling())
        return [ticket.model_dump(exclude={"place"}, exclude_none=True) for ticket in tickets]

    return read


def ticket(order_id, **more):
    names = {"place": "line 2", "request_id": f"t{order_id}", "customer_id": CUSTOMER}
    return Ticket(**names | {"text": f"Order {order_id} was charged twice."} | more)


async def results(world, plan, *tickets):
    found = {}

    def done(ticket, run, forecast):
        found[ticket.request_id] = result_of(ticket, run, forecast)

    await run_tickets(world.desk, plan, tickets, done)
    return [found[ticket.request_id] for ticket in tickets]


def test_csv_and_json_lines_give_the_same_tickets(read):
    row = {"request_id": "7", "customer_id": "c", "text": 'Hi,\n"twice"\u2028; ok'}
    saved = '7,c,"Hi,\r\n""twice""\u2028; ok"\r\n'
    line = json.dumps(row | {"request_id": 7}, ensure_ascii=False)

    assert read(HEADER + saved * 2) == read(f"\n{line}\n\n") == read(f"[{line}]") == [row]
    named = {"request_id": "Ticket ID", "customer_id": "Contact", "text": "Subject"}
    assert read("Tickets\nTicket ID,Contact,Subject\n" + saved, **named) == [row]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "holds no tickets"),
        ("id,customer_id,text\n1,c,Hi", "no column request_id .* --id-column"),
        ('{"id": 1}', "no ticket has the key request_id"),
        (HEADER + "1,c,\n2,c, ", "no tickets with any text .* --text-column"),
        (HEADER + "1,c," + "a" * 200_000, "line 2, column text: it has 200,000"),
        (HEADER + "1,c,Hi\n1,c,Bye", "line 3, column request_id .* at line 2"),
        (HEADER + "1,c,Hi, twice", "line 2, column 4"),
        ('{"request_id": 1, "customer_id": "c", "text": "Hi"}\n{"request_id"\n', "not valid JSON"),
        ("request_id;customer_id;text;staff_refunded\n1;c;Hi;1,200", "--decimal"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_ticket_refuses_the_whole_file(read, text, message):
    with pytest.raises(BadInput, match=message):
        read(text)


@pytest.mark.parametrize(
    ("agent", "staff", "in_records", "comparison"),
    [
        (0, 0, 0, "agrees"),
        (0, 0, 50, "agrees"),
        (80, 80, 0, "agrees"),
        (0, 80, 80, "already_refunded"),
        (30, 80, 50, "already_refunded"),
        (80, 80, 80, "agent_more"),
        (80, 0, 0, "agent_more"),
        (0, 80, 50, "agent_less"),
    ],
)
def test_comparison(agent, staff, in_records, comparison):
    assert compare(Decimal(agent), Decimal(staff), Decimal(in_records)) == comparison


def test_text_stays_text_in_a_spreadsheet():
    texts = ["=1+1", "+1", "-1+1", "@A1", " =1", "\t=1", "a;=1", "a\n=1", "-12.50", "a-b", None]
    write_csv(file := io.StringIO(newline=""), ["a"], [{"a": text} for text in texts])
    file.seek(0)

    assert [row["a"] for row in csv.DictReader(file)] == [
        *("'=1+1", "'+1", "'-1+1", "'@A1", "' =1", "'\t'=1", "a;'=1", "a\n'=1"),
        *("-12.50", "a-b", ""),
    ]


def test_results_never_replace_another_file(tmp_path):
    source, other = tmp_path / "tickets.csv", tmp_path / "orders.csv"
    source.write_text(HEADER)
    other.write_text("order_id\n")
    for path in (source, other, tmp_path, tmp_path / "missing" / "results.csv"):
        with pytest.raises(BadInput, match="--out"):
            check_destination(path, source)


async def test_a_dry_run_judges_old_tickets_as_of_their_day_and_uses_up_nothing(world):
    await world.add_order("1", "800.00", days_ago=90)
    await world.add_order("2", "700.00", refunds=[("rf_staff", "succeeded")])
    await world.add_order("3", "600.00")
    await world.start_worker()
    then = datetime.now(UTC) - timedelta(days=89)
    tickets = [ticket(1, staff_refunded=800, received_at=then), ticket(2, staff_refunded=700)]
    tickets.append(ticket(3, staff_refunded=0))
    dry = await results(world, Plan(dry_run=True), *tickets)

    assert [row["would_refund"] for row in dry] == ["800.00", "0", "600.00"]
    assert [row["comparison"] for row in dry] == ["agrees", "already_refunded", "agent_more"]
    assert await world.refunded("3") == []
    plans = (Plan(dry_run=True), Plan(dry_run=True, trial="2"), Plan())
    assert [len(await started_runs(world.desk, plan, tickets)) for plan in plans] == [3, 0, 0]
    real = await results(world, Plan(), tickets[0], tickets[2])
    assert [row["refunded"] for row in real] == ["0", "600.00"]
    with pytest.raises(BadInput, match="At line 2"):
        await started_runs(world.desk, Plan(), [ticket(3, text="Something else.")])


async def test_a_waiting_run_holds_nothing_up_and_the_same_command_catches_up(world, tmp_path):
    await world.add_order("1", "2000.00")
    await world.add_order("2", "500.00")
    await world.start_worker()
    rows = [f"=t{n},{CUSTOMER},Order {n} was charged twice.\n" for n in (1, 2)]
    (tmp_path / "tickets.csv").write_text(HEADER + "".join(rows))

    first = await world.cli_json("batch", "tickets.csv", "--concurrency", 1)
    assert first["outcomes"] == {"waiting_for_approval": 1, "completed": 1}
    await world.approve(await world.desk.view(first["results"][0]["run_id"]))
    again = await world.cli("batch", "tickets.csv")

    assert "2 had been started before" in again.stdout
    with (tmp_path / "tickets.results.csv").open(encoding="utf-8-sig", newline="") as file:
        written = [(row["request_id"], row["refunded"]) for row in csv.DictReader(file)]
    assert written == [("'=t1", "2000.00"), ("'=t2", "500.00")]
    assert await world.refunded("2") == ["500.00"]


def test_a_subject_can_be_the_text_and_an_empty_ticket_is_listed(tmp_path):
    rows = "1,c,,Charged twice\n2,c,<p></p>,\n3,c,<p>Twice.</p>,Order 7\n"
    (file := tmp_path / "tickets.csv").write_text("request_id,customer_id,text,Subject\n" + rows)
    tickets, notes = read_tickets(file, Columns(), Spelling())

    asked = [Plan().request(one).ticket for one in tickets]
    assert asked == ["Charged twice", "Order 7\n\nTwice."]
    assert notes == [f"{file}: Ticket 2 (line 3) is empty, and is left out."]


async def test_a_dry_run_predicts_the_real_one(world, tmp_path, capsys):
    await world.add_order("1", "500.00")
    await world.add_order("2", "2000.00")
    await world.add_order("3", "600.00")
    await world.add_order("4", "9000.00")
    await world.add_order("5", "700.00", refunds=[("rf_staff", "succeeded")])
    await world.start_worker()
    texts = [f"Order {n} was charged twice." for n in range(1, 6)]
    texts[2] += " Also please change my address."
    texts += ["It came broken, I want a refund.", "Do you sell hats?"]
    rows = "".join(f't{n},{CUSTOMER},"{text}",0\n' for n, text in enumerate(texts))
    (tmp_path / "t.csv").write_text("request_id,customer_id,text,staff_refunded\n" + rows)

    dry = await world.cli_json("batch", "t.csv", "--dry-run")
    show_batch(dry)
    real = await world.cli_json("batch", "t.csv")

    assert [
        (would["forecast"], did["status"] or did["state"])
        for would, did in zip(dry["results"], real["results"], strict=True)
    ] == [
        ("finish_alone", "completed"),
        ("finish_with_approval", "waiting_for_approval"),
        ("hand_over", "escalated"),
        ("hand_over", "escalated"),
        ("finish_alone", "completed"),
        ("ask_customer", "waiting_for_reply"),
        ("hand_over", "escalated"),
    ]
    compared = [row["comparison"] for row in dry["results"][3:]]
    assert compared == ["handed_over", "agrees", "not_compared", "handed_over"]
    assert dry["forecast"]["hand_over"] == {"tickets": 3, "share": 0.4286}
    assert "43% would be handed over (3)" in capsys.readouterr().out


async def test_a_draft_that_a_real_run_would_leave_too_is_a_hand_over(world):
    await world.add_order("1", "500.00")
    await world.start_worker()
    [row] = await results(world, Plan(dry_run=True, rung=3), ticket(1))
    assert (row["would_refund"], row["forecast"]) == ("500.00", "hand_over")


REFUND = use("issue_refund", order_id="1", reason="duplicate")
LOOK = use("get_refund_status", order_id="1")


@pytest.mark.parametrize(
    ("turns", "forecast"),
    [
        ([[REFUND, picks()]], "finish_alone"),
        ([[REFUND, picks(status="escalated")]], "hand_over"),
        ([[REFUND], [LOOK], [picks()]], "finish_alone"),
        (
            [[REFUND], [picks(status="escalated", open_questions=["Pay the draft?"])]],
            "finish_alone",
        ),
        ([[REFUND], [picks(status="escalated", open_questions=["Swap the lamp?"])]], "hand_over"),
    ],
)
async def test_a_models_hand_over_is_told_from_one_for_the_draft_alone(world, turns, forecast):
    await world.add_order("1", "500.00")
    await world.use_model(*(calls(*turn) for turn in turns))
    await world.start_worker()
    [row] = await results(world, Plan(dry_run=True), ticket(1))

    assert (row["status"], row["forecast"]) == ("escalated", forecast)
    assert ("This is a dry run" in str(world.model.requests[-1])) == (len(turns) > 1)
