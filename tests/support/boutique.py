"""A shop with a catalogue, and the calls that change its orders."""

import pytest

from activities.history import read_history
from refund_agent.backends.store import ShopRows
from refund_agent.core.customers import Address, Customer
from refund_agent.core.goods import Variant
from refund_agent.ledger import recovery
from tests.support.fakes.claude import calls, picks, use
from tests.support.goods import changed, goods, with_lines

HOME = Address(line1="4 Lake Road", city="Pune", postal_code="411001", country="IN")
MILL = {"line1": "18 Mill Lane", "city": "Mysuru", "postal_code": "570004", "country": "IN"}
LINES = {"L1": ("Shirt, M", 1, 60_000), "L2": ("Mug", 2, 30_000)}
PRICES = {"S": 50_000, "M": 60_000, "L": 60_000, "XL": 75_000, "XS": 60_000}


def catalogue(prices=PRICES, **stock):
    stock = {"XS": 0} | stock
    shirts = [
        Variant(
            variant_id=size,
            product_id="shirt",
            title="Shirt",
            options={"Size": size},
            price_minor=price,
            currency="INR",
            stock=stock.get(size, 5),
        )
        for size, price in prices.items()
    ]
    mug = {"variant_id": "mug", "product_id": "mug", "title": "Mug", "currency": "INR"}
    return [*shirts, Variant(**mug, price_minor=15_000, stock=stock.get("mug"))]


def order(order_id="1", delivered=True, lines=LINES, **more):
    """A shirt for 600, and two mugs for 150 each."""
    parcels = ("delivered",) if delivered else ()
    records = goods(order_id, **{"parcels": parcels, "lines": lines, "shipping": 0} | more)
    shirt, mug = {"variant_id": "M", "unit_price_minor": 60_000}, {"variant_id": "mug"}
    return changed(with_lines(records, L1=shirt, L2=mug), address=HOME)


def rows_of(records, variants=None):
    customer = Customer(customer_id=records.order.customer_id, name="Mira Rao", address=HOME)
    variants = catalogue() if variants is None else variants
    return ShopRows([records.order], records.payments, [], [customer], variants)


async def add_order(world, *args, variants=None, **more):
    await world.save(rows_of(order(*args, **more), variants))


def _items(key, wanted):
    """Each line's units, or the variant that one unit of it becomes, or both."""
    for line_id, given in wanted.items():
        units, variant = given if isinstance(given, tuple) else (given, None)
        units, variant = (1, units) if isinstance(units, str) else (units, variant)
        yield {"line_id": line_id, "quantity": units} | ({key: variant} if variant else {})


def send_back(order_id="1", to="original", **wanted):
    return use("start_return", order_id=order_id, items=list(_items("exchange_for", wanted)), to=to)


def edit(order_id="1", **wanted):
    return use("edit_order", order_id=order_id, items=list(_items("swap_for", wanted)))


def replace(order_id="1", reason="damaged", **wanted):
    return use("replace_items", order_id=order_id, reason=reason, items=list(_items("", wanted)))


def move(order_id="1", **address):
    return use("change_address", order_id=order_id, address=MILL | address)


def one_by_one(*turns):
    """Each run makes these turns, and then reports. A turn is a call, or a list of them."""

    def script(body):
        step = len(body["messages"]) // 2
        turn = turns[step] if step < len(turns) else picks()
        return calls(*turn) if isinstance(turn, list) else calls(turn)

    return script


async def ask_for(world, *turns, customer="cus_1", **request):
    if world.model:
        world.model.script = [one_by_one(*turns)]
    else:
        await world.use_model(one_by_one(*turns))
    return await world.run("Please help with my order.", customer, **request)


async def answer(world, run, text="Yes"):
    assert (await world.desk.reply(run["run_id"], text)).counted
    return await world.follow(run["run_id"])


async def receive(world, order_id="1", items=(), by="asha", token=None):
    return await world.follow(await world.desk.receive(order_id, list(items), by, token))


def offer_of(run):
    assert run["pending_question"] and run["pending_question"]["offer_id"], run["detail"]
    return run["pending_question"]["text"]


def changes_of(run):
    return [(change["kind"], change["state"]) for change in run["changes"]]


async def goods_of(world, order_id="1"):
    lines = (await world.desk.books(order_id)).records.order.lines
    return {line.variant_id: line.kept for line in lines if line.kept}


async def resends_of(world, order_id="1"):
    return [
        (one.variant_id, one.quantity) for one in (await world.desk.books(order_id)).units.resends
    ]


@pytest.fixture(autouse=True)
async def nothing_looks_restored(world):
    """After each test of a module that imports this, no history is ahead of the ledger."""
    yield
    client = await world.desk.client()
    for (run_id,) in await world.sql("select run_id from ledger.runs where erased_at is null"):
        history = await read_history(client, run_id, None)
        async with world.desk.ledger.reading() as db:
            assert not history.is_ahead_of(await recovery.recorded(db, run_id))
