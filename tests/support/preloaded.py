"""What `forked` processes start with. Nothing here may read the environment as it loads."""

import gc
from importlib import import_module

from refund_agent.core.record import Record, Strict
from refund_agent.profiles import load_profiles

for name in (
    "worker", "refund_ops.commands", "refund_ops.desk", "refund_ops.web.app",
    "refund_agent.deciders.claude", "refund_agent.deciders.rules", "rich.table", "uvicorn",
):  # fmt: skip
    import_module(name)


def _build(model):
    for subclass in model.__subclasses__():
        subclass.model_rebuild(raise_errors=False)
        _build(subclass)


_build(Record)
_build(Strict)
load_profiles(None)
gc.freeze()
