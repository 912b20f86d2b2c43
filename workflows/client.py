"""Connecting to Temporal, and what a worker or a command asks of the server."""

import asyncio
import os
import socket
from collections.abc import Sequence
from importlib.metadata import version
from time import time
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import IndexedValueType, TaskQueueType
from temporalio.api.operatorservice.v1 import (
    AddSearchAttributesRequest,
    ListSearchAttributesRequest,
)
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import DataConverter
from temporalio.service import RPCError, RPCStatusCode

from activities.messages import Undecoded
from refund_agent.core.errors import SetupError
from refund_agent.settings import Settings
from refund_agent.temporal.config import connect_options
from refund_agent.temporal.history_codec import HistoryCodec, encrypting, is_encrypted
from workflows.display import SEARCH_ATTRIBUTES

CONNECT_SECONDS = 8
IDENTITY_PREFIX = "refund-agent/"  # a 0.1.0 worker's identity lacks this prefix
# Temporal lists a poller for five minutes. A poll lasts one, so anything much older has stopped.
POLLED_WITHIN_SECONDS = 75


class _PayloadConverter(PydanticPayloadConverter):
    """Passes on a signal whose payload cannot be read, so that the run can record its refusal."""

    def from_payloads(
        self, payloads: Sequence[Payload], type_hints: list[type] | None = None
    ) -> list[Any]:
        try:
            return super().from_payloads(payloads, type_hints)
        except (ValueError, KeyError, RuntimeError):
            if type_hints:  # only a signal's arguments come without type hints
                raise
            # An encrypted payload becomes None. `Undecoded` would add a marker to the history, and
            # a worker that has the key would then fail to replay it.
            return [None if is_encrypted(raw) else Undecoded(raw.data) for raw in payloads]


DATA_CONVERTER = DataConverter(payload_converter_class=_PayloadConverter)


async def connect(settings: Settings, **options: Any) -> Client:
    """Namespace, API key and TLS come from Temporal's own variables."""
    config, converter = connect_options(settings.temporal_address) | options, DATA_CONVERTER
    if keys := settings.history_keys:  # any codec slows every message, so add ours only if needed
        converter = encrypting(converter, HistoryCodec(keys))
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await Client.connect(**config, data_converter=converter)
    except (RuntimeError, TimeoutError, OSError, ValueError):
        raise SetupError(
            f"Temporal cannot be reached at {settings.temporal_address}. Check TEMPORAL_ADDRESS "
            "and its TLS settings, or unset it and run `refund-agent up`."
        ) from None


def worker_identity() -> str:
    return f"{IDENTITY_PREFIX}{version('refund-agent')} {os.getpid()}@{socket.gethostname()}"


async def pollers(client: Client, task_queue: str) -> set[str]:
    """The workers that have polled lately. A worker with no free slot polls only for workflows."""
    names = set()
    for kind in (TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY, TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW):
        request = DescribeTaskQueueRequest(
            namespace=client.namespace, task_queue=TaskQueue(name=task_queue), task_queue_type=kind
        )
        for poller in (await client.workflow_service.describe_task_queue(request)).pollers:
            if time() - poller.last_access_time.seconds < POLLED_WITHIN_SECONDS:
                names.add(poller.identity)
    return names


async def register_search_attributes(client: Client) -> None:
    """A run would be stuck if it set a search attribute that is not registered."""
    names = {key.name for key in SEARCH_ATTRIBUTES}
    operator, namespace = client.operator_service, client.namespace
    try:
        known = await operator.list_search_attributes(
            ListSearchAttributesRequest(namespace=namespace)
        )
        if missing := names - set(known.custom_attributes):
            keywords = dict.fromkeys(missing, IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD)
            request = AddSearchAttributesRequest(namespace=namespace, search_attributes=keywords)
            await operator.add_search_attributes(request)
    except RPCError as error:
        if error.status == RPCStatusCode.ALREADY_EXISTS:
            return
        try:  # Temporal Cloud has no operator service, but a query shows whether they exist
            await client.count_workflows(" and ".join(f"{name} = ''" for name in sorted(names)))
        except RPCError:
            raise SetupError(
                f"The namespace {namespace} cannot be used ({error.message}). Check "
                "TEMPORAL_NAMESPACE, and add these search attributes of type Keyword: "
                f"{', '.join(sorted(names))}."
            ) from None
