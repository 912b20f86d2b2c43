"""A profile with one action, and the loopback service that counts its calls."""

import asyncio
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.fakes.claude import calls, picks, use

EXTEND = use("extend_trial", days=7)
TOOLS = '''
import httpx2
from refund_agent.profiles import (
    ActionContext, ActionRefused, Fact, ToolContext, action, resources, tool,
)

@resources
async def service():
    async with httpx2.AsyncClient(base_url="{url}", timeout=None) as http:
        await http.post("/opened")
        yield http

async def check(context: ActionContext, days: int) -> None:
    if why := (await context.resources.get("/check")).json():
        raise ActionRefused(why)

async def find(context: ActionContext, days: int) -> dict | None:
    return (await context.resources.get("/made/" + context.idempotency_key)).json()

def told(result):
    return [Fact.of("extended", "trial", count=result["days"])]

@tool(facts=lambda result: [Fact.of("days_left", "trial", count=result["days"])])
async def trial(context: ToolContext) -> dict:
    """Read the trial."""
    found = (await context.resources.get("/trial")).json()
    return found | {{"by": context.run_id + context.call_id}}

@action({options})
async def extend_trial(context: ActionContext, days: int) -> dict:
    """Extend this customer's trial."""
    reply = await context.resources.post(
        "/extend/" + context.idempotency_key, json={{"days": days}}
    )
    if reply.status_code == 409:
        raise ActionRefused("The trial has ended.")
    return reply.raise_for_status().json()
'''
PROFILE = """description = "Extends trials."
tools = ["trial", "extend_trial", "ask_customer", "submit_report"]
replies = "facts"
send_replies = true
{more}
[budget]
steps = 6
model_calls = 14
tool_calls = 6
tokens = 200_000
deadline_seconds = 120
"""
SENTENCES = """msgid "extended"
msgstr "Your trial has {count} more days."

msgid "days_left"
msgstr "Your trial ends in {count} days."
"""


class TrialService:
    """It knows no idempotency: every call that arrives takes effect."""

    def __init__(self):
        self.calls = []  # their keys
        self.made = {}
        self.opened = self.reads = 0
        self.refusal = None
        self.nothing = None  # what `find` gets when it sees none
        self.lists = True  # whether `find` sees what was made
        self.faults = []  # "hang", "hang_before", "error", "error_before" or "refuse"
        self.pick_fault = lambda: self.faults.pop(0) if self.faults else None
        self.checking = asyncio.Event()
        self.checking.set()
        self.checks = 0

    @asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.router.add_post("/opened", self._opened)
        app.router.add_get("/trial", self._trial)
        app.router.add_get("/check", self._check)
        app.router.add_get("/made/{key}", self._made)
        app.router.add_post("/extend/{key}", self._extend)
        runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _opened(self, _):
        self.opened += 1
        return web.json_response({})

    async def _trial(self, _):
        self.reads += 1
        return web.json_response({"days": 3})

    async def _check(self, _):
        self.checks += 1
        await self.checking.wait()
        return web.json_response(self.refusal)

    async def _made(self, request):
        return web.json_response(
            self.made.get(request.match_info["key"]) if self.lists else self.nothing
        )

    async def _extend(self, request):
        key, body, fault = request.match_info["key"], await request.json(), self.pick_fault()
        self.calls.append(key)
        if fault == "refuse":
            return web.Response(status=409)
        if not (fault or "").endswith("_before"):
            self.made[key] = body
        if fault in ("hang", "hang_before"):
            await asyncio.sleep(30)
        return web.Response(status=500) if fault else web.json_response(body)


def write_profile(folder, url, options="check=check, find=find", more=""):
    (folder / "sentences").mkdir(parents=True, exist_ok=True)
    options = ", ".join(filter(None, [options, "facts=told"]))
    (folder / "tools.py").write_text(TOOLS.format(url=url, options=options))
    (folder / "profile.toml").write_text(PROFILE.format(more=more))
    names = ("trial", "extend_trial", "ask_customer", "submit_report")
    (folder / "instructions.md").write_text("".join(f"## Tool: {n}\nUse it.\n" for n in names))
    (folder / "sentences" / "en.po").write_text(SENTENCES)


async def trials(world, *script, **profile):
    """By default the model asks for seven days beside its report, and then only reports."""
    service = await world.exits.enter_async_context(TrialService().serving())
    write_profile(world.folder / "profiles" / "trials", service.url, **profile)
    world.set(profiles=world.folder / "profiles")
    await world.use_model(*script or [extends])
    return service


def extends(body):
    return calls(EXTEND, picks()) if len(body["messages"]) == 1 else calls(picks())


async def ask(world, **request):
    return await world.run("Please extend my trial.", profile="trials", **request)


def action_states(run):
    return [action["state"] for action in run["actions"]]
