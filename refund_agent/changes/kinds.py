"""Every kind of change, and the forms that keep them."""

from typing import Any

from refund_agent.changes.action.form import ACTIONS
from refund_agent.changes.action.kind import ProfileAction
from refund_agent.changes.cancel import CancelOrder
from refund_agent.changes.kind import Form, Kind
from refund_agent.changes.refund.form import GRANTS
from refund_agent.changes.refund.kind import RefundOrder

KINDS: dict[str, Kind[Any]] = {
    kind.name: kind for kind in (RefundOrder(), CancelOrder(), ProfileAction())
}
FORMS: tuple[Form[Any], ...] = (GRANTS, ACTIONS)


def form_of(step_id: str) -> Form[Any]:
    """An id of neither form goes to the first, which says that it has no such step."""
    return next((form for form in FORMS if step_id.startswith(form.id_prefix)), FORMS[0])
