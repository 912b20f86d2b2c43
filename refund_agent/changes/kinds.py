"""Every kind of change, and the forms that keep them."""

from typing import Any

from refund_agent.changes.action.form import ACTIONS
from refund_agent.changes.action.kind import ProfileAction
from refund_agent.changes.cancel import CancelOrder
from refund_agent.changes.kind import Form, Kind
from refund_agent.changes.order.edit_and_refund import EditAndRefund
from refund_agent.changes.order.kind import OrderChangeKind
from refund_agent.changes.order.planning import PLANNERS
from refund_agent.changes.refund.form import GRANTS
from refund_agent.changes.refund.kind import RefundOrder

_ALL: list[Kind[Any]] = [RefundOrder(), CancelOrder(), EditAndRefund(), ProfileAction()]
KINDS = {kind.name: kind for kind in (*_ALL, *map(OrderChangeKind, PLANNERS))}
FORMS: tuple[Form[Any], ...] = (GRANTS, ACTIONS)


def form_of(step_id: str) -> Form[Any]:
    """An id of neither form goes to the first, which says that it has no such step."""
    return next((form for form in FORMS if step_id.startswith(form.id_prefix)), FORMS[0])
