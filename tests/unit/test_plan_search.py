from refund_agent.changes.order import edit
from tests.support.plan_search import search


def test_no_order_of_events_breaks_an_edit_with_its_refund():
    states, fault = search()
    assert fault is None and states > 50


def test_the_search_finds_an_edit_that_does_not_check_its_units(monkeypatch):
    monkeypatch.setattr(edit, "_require_unshipped", lambda *_: None)
    assert search()[1][-1].startswith("G3")
