"""Runs every trial of an eval's plan."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from time import monotonic

import worker
from activities.services import Services
from refund_agent.core.record import Json
from refund_agent.deciders.providers import open_provider
from refund_agent.deciders.wiring import open_deciders
from refund_agent.profiles.loading import with_instructions
from refund_agent.settings import Settings
from refund_ops.desk import Desk
from refund_ops.evals.cases import Case
from refund_ops.evals.chatbot import Chatbot, chat
from refund_ops.evals.grading import Trial
from refund_ops.evals.plan import Plan, Setup
from refund_ops.evals.results import results, setup_results
from refund_ops.evals.trials import Stage

Player = Callable[[Case], Awaitable[Trial]]


async def evaluate(
    settings: Settings, plan: Plan, parallel: int = 4, advance: Callable[[], None] = lambda: None
) -> Json:
    """Run the plan on the servers of an eval's `sandbox`, and return the results.

    Setups run one after another, so that they do not distort each other's timings.
    """
    slots, columns = asyncio.Semaphore(parallel), []

    async def run_trial(play: Player, case: Case) -> Trial:
        async with slots:
            trial = await play(case)
        advance()
        return trial

    async with worker.open_services(settings) as services:
        for number, setup in enumerate(plan.setups):
            began = monotonic()
            opened = _chatbot(services, setup) if setup.chatbot else _agent(services, setup, number)
            async with opened as play:
                tasks = {
                    case.name: [
                        asyncio.create_task(run_trial(play, case)) for _ in range(plan.repeat)
                    ]
                    for case in plan.cases
                }
                await _all_or_none([task for repeats in tasks.values() for task in repeats])
            trials = {name: [task.result() for task in repeats] for name, repeats in tasks.items()}
            columns.append(setup_results(setup, plan.cases, trials, monotonic() - began))
    return results(plan, columns)


async def _all_or_none(tasks: list["asyncio.Task[Trial]"]) -> None:
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@asynccontextmanager
async def _agent(shared: Services, setup: Setup, number: int) -> AsyncIterator[Player]:
    """Start a worker for this setup alone, since the model is one of a worker's settings."""
    own = {"task_queue": f"{shared.settings.task_queue}-{number}"}
    settings = shared.settings.model_copy(update=own | {"model": setup.model or ""})
    desk = Desk(settings, shared.ledger, lambda _: None)
    stage = Stage(desk, shared)
    profiles = {name: stage.stand_ins.profile(real) for name, real in shared.profiles.items()}
    if setup.instructions:
        profiles = {
            name: with_instructions(profile, setup.instructions)
            for name, profile in profiles.items()
        }
    async with AsyncExitStack() as exits:
        models = AsyncExitStack()
        services = replace(
            shared, settings=settings, profiles=profiles, deciders=open_deciders(settings, models)
        )
        await exits.enter_async_context(worker.build_worker(await desk.client(), services, stage))
        # Close the model clients first, or after Ctrl-C the worker would wait for their replies.
        exits.push_async_callback(models.aclose)
        yield lambda case: stage.play(case, setup)


@asynccontextmanager
async def _chatbot(services: Services, setup: Setup) -> AsyncIterator[Player]:
    settings, profiles = services.settings, services.profiles
    chatbot = Chatbot(open_provider(settings))
    try:
        yield lambda case: chat(
            chatbot, case, profiles[case.profile].terms(None, "claude", setup.model)
        )
    finally:
        await chatbot.aclose()
