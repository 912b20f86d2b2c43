"""Every state that two runs on one order can reach, through the real `policy` and `machine`.

The order was charged three times, so two legs are owed; one is under the threshold, and both
are over it. A step is one transaction of the gate, or one thing that the world does, and any step
may follow any other, so a crash between two of them is covered. An answer can be dropped, or
recorded however late. A request or a send may rest on a read of any age, which shows any part of
the gateway's refunds. The gateway has no ceiling.

The unit tests search the smaller spaces. `make search` has no limit on mishaps.
"""

from collections import deque
from datetime import timedelta
from functools import cache
from itertools import combinations
from typing import NamedTuple
from unittest.mock import patch

from refund_agent.agent.unfinished import unfinished
from refund_agent.books import policy
from refund_agent.books.balance import Books
from refund_agent.changes import gate
from refund_agent.changes import moves as shared
from refund_agent.changes.refund import machine
from refund_agent.changes.refund.form import GRANTS
from refund_agent.core.approvals import Ruling
from refund_agent.core.effects import HOLDS_MONEY, UNCONFIRMED, State, StepEvent
from refund_agent.core.errors import BadInput, Code, NotSent, RefundRefused, ToolError
from refund_agent.core.grants import Grant
from refund_agent.core.shop import Refund
from refund_agent.core.transcript import Call, DeciderResponse, Inbox, Transcript, Turn
from refund_agent.replies.case_file import CaseFile
from tests.support import plan_search
from tests.support.money import ACCOUNT, NOW, POLICY, listed, policy_inputs, shop
from tests.support.rules import NO_FIRST_READS

TWIN, THRESHOLD = 1000, 1000
EARLIER, LATER = NOW - timedelta(seconds=1), NOW + timedelta(hours=72)
ANSWERS = {
    "refused": RefundRefused("No."),
    "not made": NotSent(Code.UNAVAILABLE, "Throttled."),
    "unclear": ToolError(Code.TIMEOUT, "No reply."),
}
MISHAPS = {"refused", "not made", "time out", "record unclear", "crash", "expire", "resend"}
BOTH, ONE = None, policy.PaymentShare("p1", TWIN)  # of the two twins
ASKED = Transcript(
    ticket="",
    turns=[
        Turn(
            inbox=Inbox(),
            reply=DeciderResponse(),
            calls=[Call(call_id="c", name="x", arguments={})],
        )
    ],
)
LEGS = []  # each distinct leg once, so that a state is a tuple of small numbers
_NUMBERS = {}


class Cell(NamedTuple):
    """A leg, and the truth about it."""

    number: int
    made: int = 0  # refunds at the gateway
    has_case: bool = False
    promised: bool = False  # it was approved once
    voided: bool = False  # it waits because a person's approval was voided

    @property
    def leg(self):
        return LEGS[self.number]


class Flight(NamedTuple):
    place: int
    stage: str  # "flying", "flying, given up on", or the answer that is on its way back
    latest: bool = True


class Run(NamedTuple):
    phase: str = "new"  # then "open", and "ended" or "handed over"
    cells: tuple = ()
    flight: Flight | None = None
    late: Flight | None = None  # an earlier attempt's
    leaves_owed: bool = False


class World(NamedTuple):
    runs: tuple
    revoked: bool = False
    mishaps_left: int | None = None
    fault: str = ""  # one that only a step can see


def number_of(leg):
    """What makes no difference to what can follow is levelled."""
    same = {"detail": "", "verdict": "", "verified_at": None, "last_sent_at": NOW}
    if leg.state not in (State.APPROVED, *UNCONFIRMED) or leg.gave_up:
        same |= {"expires_at": LATER, "approver": leg.approver and "ben"}
    if leg.state != State.AWAITING_APPROVAL:
        same["round"] = 1  # only one approver is revoked, so no approval is voided twice
    if leg.refund_id or leg.state == State.FAILED:
        same |= {"sends": 1, "gave_up": True}
    if leg.refund_id:
        same |= {"resolved_by": None, "times_resolved": 0}
    if leg.state in (State.DENIED, State.EXPIRED) and not leg.denial:
        same["state"] = State.CANCELLED
    leg = leg.model_copy(update=same)
    key = leg.model_dump_json()
    if key not in _NUMBERS:
        _NUMBERS[key] = len(LEGS)
        LEGS.append(leg)
    return _NUMBERS[key]


class Search:
    """`asks` has what each run asks for. With `keeps_keys` the gateway honours idempotency keys,
    but lists a refund late, and a send may land after its timeout. Otherwise it has no keys, lists
    at once, and answers in time or never."""

    def __init__(self, asks, keeps_keys, mishaps=None):
        self.asks, self.mishaps = asks, mishaps
        self.keeps_keys = keeps_keys
        self.events = set()
        for name in ("decided", "cleared", "moved", "alone"):
            setattr(self, name, cache(getattr(self, name)))

    def run(self):
        """The number of states, and the shortest way to a broken guarantee, if there is one."""
        start = World((Run(),) * len(self.asks), mishaps_left=self.mishaps)
        came_from, queue = {start: None}, deque([start])
        with patch.object(shared, "MAX_SENDS", 2):
            while queue:
                world = queue.popleft()
                if fault := world.fault or broken(world):
                    return len(came_from), [*path_to(world, came_from), fault]
                for step, after in self.steps(world):
                    if after not in came_from:
                        came_from[after] = (world, step)
                        queue.append(after)
        return len(came_from), None

    def steps(self, world):
        everyones, reads = ledger(world), possible_reads(world)
        if not world.revoked and any(LEGS[number].approver == "asha" for number in everyones):
            yield "revoke asha", world._replace(revoked=True)
        for index, run in enumerate(world.runs):
            found = list(self.alone(run, world.revoked))
            if run.phase == "new":
                found += [self.request(index, shown, everyones) for shown in reads]
            elif run.phase == "open" and not (run.flight and run.late):
                for shown in reads:
                    found += self.clear(index, run, shown, everyones, world.revoked)
            for step, after, *fault in found:
                left = world.mishaps_left
                if left is not None and step in MISHAPS:
                    left -= 1
                if left != -1:
                    runs = replaced(world.runs, index, after)
                    yield (index, step), World(runs, world.revoked, left, *fault)

    def request(self, index, shown, everyones):
        own = self.decided(index, self.asks[index], shown, everyones)
        cells = tuple(Cell(n, promised=LEGS[n].state == State.APPROVED) for n in own)
        leaves_owed = sum(LEGS[n].state in HOLDS_MONEY for n in everyones + own) < 2
        return "request", Run("open", cells, leaves_owed=leaves_owed)

    def clear(self, index, run, shown, everyones, revoked):
        place = next((n for n, cell in enumerate(run.cells) if is_to_pay(cell.number)), None)
        if place is None:
            return
        cell = run.cells[place]
        if as_first_seen(cell.number) in shown:
            return  # the look records it first, and that is a step of its own
        # Without keys, a look misses a refund only if it raced the send.
        flying = any(one and one[:2] == (place, "flying") for one in (run.flight, run.late))
        raced = not self.keeps_keys and (cell.made or flying)
        for mark in ("flying", "sent since") if raced else ("",):
            changes = self.cleared(index, numbers(run), everyones, shown, mark, revoked)
            after, fault = written(run, changes), ""
            if changes and changes[0][2] == StepEvent.SENT:
                leg = LEGS[changes[0][1]]
                if leg.expires_at <= NOW or (leg.approver == "asha" and revoked):
                    fault = "G4: sent under an approval that had lapsed"
                late = run.flight or run.late
                late = late and late._replace(latest=late.latest and late.place != place)
                after = after._replace(flight=Flight(place, "flying"), late=late)
            yield "resend" if cell.leg.sends else "clear", after, fault

    def alone(self, run, revoked):
        """The steps that do not depend on the other run."""
        if run.phase == "new":
            return []
        found = list(self.work(run, revoked) if run.phase == "open" else self.afterwards(run))
        for place, cell in enumerate(run.cells):
            if cell.made:
                found.append(("read it back", self.apply(run, "read", place, True)))
            if self.keeps_keys or not cell.made:
                found.append(("read, and miss it", self.apply(run, "read", place, False)))
        for slot in ("flight", "late"):
            if flight := getattr(run, slot):
                for step, after, next_stage in self.fly(run, flight):
                    after = after._replace(
                        **{slot: next_stage and flight._replace(stage=next_stage)}
                    )
                    if not after.flight:
                        after = after._replace(flight=after.late, late=None)
                    found.append((step, after))
        return [(step, after) for step, after in found if after != run]

    def work(self, run, revoked):
        ended = self.apply(run, "ended")
        points = unfinished(NO_FIRST_READS, CaseFile.of(ASKED, [cell.leg for cell in ended.cells]))
        yield "end", ended._replace(phase="handed over" if points else "ended")
        states = {cell.leg.state for cell in run.cells}
        if State.AWAITING_APPROVAL in states:
            for what in ("approve", "reject", "timer"):
                yield what, self.apply(run, what, "ben" if revoked else "asha")
        if states & {State.APPROVED, *UNCONFIRMED}:
            yield "expire", self.apply(run, "expire")

    def fly(self, run, flight):
        cell = run.cells[flight.place]
        if not flight.stage.startswith("flying"):
            yield "crash", run, None
            for answer in {flight.stage, "unclear"}:
                yield f"record {answer}", self.answered(run, flight, answer), None
            return
        heard = flight.stage == "flying"
        made = 1 if self.keeps_keys else cell.made + 1
        landed = cell._replace(made=made)
        cells = replaced(run.cells, flight.place, landed)
        yield "land", run._replace(cells=cells), "accepted" if heard else None
        for answer in ("refused", "not made"):
            yield answer, run, answer if heard else None
        if heard and self.keeps_keys:
            yield "time out", self.answered(run, flight, "unclear"), "flying, given up on"

    def afterwards(self, run):
        flying = {one.place for one in (run.flight, run.late) if one and "flying" in one.stage}
        for place, cell in enumerate(run.cells):
            if cell.leg.state in UNCONFIRMED:
                # A wrong "not made" is a stated limit of G3. A wrong "made" is not.
                for made in [True] + [False] * (not cell.made and place not in flying):
                    yield f"resolve {made}", self.apply(run, "resolve", place, made)

    def answered(self, run, flight, answer):
        run = self.apply(run, "answer", flight.place, answer, flight.latest)
        return run if run.phase == "open" else self.apply(run, "ended")

    def apply(self, run, what, *details):
        return written(run, self.moved(numbers(run), what, *details))

    def moved(self, own, what, *details):
        if not own:
            return ()
        grant = Grant.of([LEGS[number] for number in own])
        match what, *details:
            case "approve" | "reject", by:
                moves = shared.on_ruling(grant.waiting, what == "approve", by, NOW)
            case "timer", _:
                moves = shared.on_timer(grant.waiting, LATER)
            case ("expire",):
                late = [leg.model_copy(update={"expires_at": NOW}) for leg in grant.legs]
                return tuple((n, number_of(leg), None, False, False) for n, leg in enumerate(late))
            case ("ended",):
                moves = shared.on_run_ended(grant.legs, "")
            case "read", place, True:
                moves = machine.on_refund_seen(grant.legs[place], listed(grant.legs[place]), NOW)
            case "read", place, False:
                moves = machine.on_not_listed(grant.legs[place])
            case "answer", place, answer, latest:
                leg = grant.legs[place]
                said = ANSWERS.get(answer) or listed(leg)
                moves = (
                    machine.on_accepted(leg, said)
                    if isinstance(said, Refund)
                    else shared.on_failure(leg, said, NOW if latest else EARLIER)
                )
            case "resolve", place, made:
                try:
                    moves = [machine.on_resolve(grant.legs[place], made, "asha")]
                except BadInput:
                    moves = []
        return self.changes(grant, moves)

    def decided(self, index, part, listed_then, everyones):
        wanted = policy.Request("here", "c", ACCOUNT, "duplicate", part)
        grant = policy.decide(wanted, POLICY, policy_inputs_of(index, listed_then, everyones), NOW)
        return () if isinstance(grant, Books) else tuple(map(number_of, grant.legs))

    def cleared(self, index, own, everyones, shown, mark, revoked):
        """`gate.clear`, without its SQL."""
        grant = Grant.of([LEGS[number] for number in own])
        void = frozenset(leg.intent_id for leg in grant.legs if revoked and leg.approver == "asha")
        if moves := shared.lapsed(grant.to_pay, shared.Conditions(NOW, revoked=void)):
            return self.changes(grant, moves)
        leg = grant.to_pay[0]
        then = {"flying": {"state": State.DISPATCHED}, "sent since": {"last_sent_at": EARLIER}}
        before = Grant.of([leg.model_copy(update=then.get(mark, {}))])
        then = next(one for one in before.legs if one.key == leg.key)
        if shared.hold_for_earlier_send(leg, then, EARLIER if mark == "flying" else NOW):
            return ()
        verdicts = policy.judge_again(grant, [POLICY], policy_inputs_of(index, shown, everyones))
        moves = machine.on_verdicts(grant.to_pay, verdicts, NOW)
        return self.changes(grant, moves or [machine.on_clearance(leg, NOW)])

    def changes(self, grant, moves):
        ids = [leg.intent_id for leg in grant.legs]
        self.events |= {one.event for one in moves}
        subjects = {case.subject for case in machine.cases_for(moves)}
        return tuple(
            (
                ids.index(one.after.intent_id),
                number_of(one.after),
                one.event,
                one.settles_its_case,
                bool(subjects & {one.after.intent_id, one.after.grant_id}),
            )
            for one in moves
        )


def broken(world):
    cells = cells_of(world)
    paid = [cell.leg.payment_id for cell in cells for _ in range(cell.made)]
    if len(paid) > 2 or len(set(paid)) < len(paid):
        return "G3: more was refunded than is owed, or than a payment holds"
    if sum(cell.made * TWIN for cell in cells if not cell.leg.approver) > THRESHOLD:
        return "G4: more than the threshold left without approval"
    for run in world.runs:
        if any(cell.voided and takes_a_replay(cell.number) for cell in run.cells):
            return "G4: a voided approval would count again"
        if run.phase == "ended" and run.leaves_owed and not decided_by_a_person(run):
            return "G9: a run ended over money that is owed"
        for cell in run.cells if run.phase in ("ended", "handed over") else ():
            # One that went back to waiting, and was never decided, is in the ticket's own case.
            undecided = cell.leg.needs_approval and not cell.leg.approver
            on_a_persons_word = cell.leg.state == State.SUCCEEDED and cell.leg.resolved_by
            seen_to = cell.made or cell.has_case or on_a_persons_word
            seen_to = seen_to or (undecided and run.phase == "handed over")
            if cell.promised and not seen_to and cell.leg.state != State.REJECTED:
                return "G9: an approved refund is unpaid, with no case"
    return None


def takes_a_replay(number):
    """Whether the signal of the first round, sent again, would approve this leg."""
    leg = LEGS[number]
    ids = {"intent_id": leg.intent_id, "payment_id": leg.payment_id}
    replay = Ruling(**ids, amount=leg.amount, approver="asha")
    return not gate.objection_to_ruling(GRANTS, [leg], "approve_refund", replay, 0, NOW)


def decided_by_a_person(run):
    return any(cell.leg.state == State.REJECTED for cell in run.cells)


def written(run, changes):
    cells = run.cells
    for place, number, event, closes_case, opens_case in changes:
        cell = cells[place]
        has_case = opens_case or (cell.has_case and not closes_case)
        promised = cell.promised or LEGS[number].state == State.APPROVED
        voided = event == StepEvent.APPROVAL_VOIDED and bool(cell.leg.approver)
        has_case = has_case and not LEGS[number].refund_id
        cells = replaced(cells, place, Cell(number, cell.made, has_case, promised, voided))
    return run._replace(cells=cells) if changes else run


def policy_inputs_of(index, listed_then, everyones):
    refunds = [listed(LEGS[number]) for number in listed_then]
    records = shop(TWIN, (TWIN,) * 3, refunds=refunds)
    return policy_inputs(records, [LEGS[number] for number in everyones], run_id=f"r{index}")


@cache
def is_to_pay(number):
    return bool(Grant.of([LEGS[number]]).to_pay)


@cache
def as_first_seen(number):
    ids = [(leg.intent_id, leg.payment_id) for leg in LEGS]
    return ids.index(ids[number])


def possible_reads(world):
    made = [as_first_seen(cell.number) for cell in cells_of(world) if cell.made]
    return [some for size in range(len(made) + 1) for some in combinations(made, size)]


def cells_of(world):
    return [cell for run in world.runs for cell in run.cells]


def numbers(run):
    return tuple(cell.number for cell in run.cells)


def ledger(world):
    return tuple(cell.number for cell in cells_of(world))


def replaced(items, place, item):
    return (*items[:place], item, *items[place + 1 :])


def path_to(world, came_from):
    steps = []
    while came_from[world]:
        world, step = came_from[world]
        steps.append(step)
    return steps[::-1]


if __name__ == "__main__":
    states, fault = plan_search.search()
    print(f"a plan of two steps: {states:,} states. Fault: {fault}", flush=True)
    faults = fault or []
    for keeps_keys in (False, True):
        states, fault = Search((BOTH, ONE), keeps_keys).run()
        print(f"keeps keys: {keeps_keys}. {states:,} states. Fault: {fault}", flush=True)
        faults += fault or []
    raise SystemExit(bool(faults))
