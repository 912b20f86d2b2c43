"""Being sure which installation a command acts on, and naming it.

With no settings a command falls back to the local stack. That is right for the demo, and wrong for
someone who only ran the command in another folder or shell.
"""

import re
from pathlib import Path

from refund_agent.core.errors import BadInput
from refund_agent.env_file import EnvFile, find_env_file
from refund_agent.settings import Settings, variables
from refund_ops.stack import LocalStack

# The names of two notes that are kept in the local stack's folder.
_OTHER_SERVER = "other-server"  # the user's own Postgres or Temporal that `up` paired it with
_USED_INSTEAD = "used-instead"  # another installation that commands have used since the last `up`
_HOST = r"(?:[\w.%-]*|\[[0-9a-fA-F:]+\])(?::\d+)?"
_DATABASE_URL = re.compile(rf"\w+://(?:[^/?#]*@)?({_HOST}(?:,{_HOST})*(?:/[\w.%-]*)?)(?:\?.*)?")


def name_of(settings: Settings, stack: LocalStack) -> str:
    """Describe the installation to the user, without the database's password."""
    if stack.has_postgres:
        return f"the local stack in {settings.home}"
    assert settings.database_url
    url = _DATABASE_URL.fullmatch(settings.database_url.get_secret_value())
    return f"the ledger at {url[1] if url else 'DATABASE_URL'}"


def choose(settings: Settings, stack: LocalStack) -> None:
    """Record that these settings are the intended ones. The user says so by running `up`."""
    file = find_env_file(variables())
    _refuse_stale_exports(settings, stack, file)
    if stack.has_postgres or stack.has_temporal:
        stack.leave_note(_OTHER_SERVER, _other_server(settings, stack))
    if stack.has_postgres:
        stack.leave_note(_USED_INSTEAD, "")
    _note_use(settings, stack, file)


def require_certain(settings: Settings, stack: LocalStack, *, may_create: bool) -> None:
    """Raises `BadInput` if another installation may be meant, or there is none."""
    file = find_env_file(variables())
    _refuse_stale_exports(settings, stack, file)
    _refuse_half_settings(settings, stack)
    if stack.has_postgres:
        if not (stack.has_ledger or may_create):
            where = (
                f"{file.path} does not set it" if file else f"no .env is in or above {Path.cwd()}"
            )
            raise BadInput(
                f"There is no ledger here, so nothing was done: DATABASE_URL is not set, {where}, "
                f"and {settings.home} holds no local stack. Run the command where your .env is, "
                "or set DATABASE_URL and TEMPORAL_ADDRESS. To make a new local ledger, run "
                "`refund-agent up`."
            )
        if not (file or settings.database_url) and (other := stack.note(_USED_INSTEAD)):
            raise BadInput(
                f"Nothing was done, as two installations could be meant. Without settings this "
                f"would use {name_of(settings, stack)}, but earlier commands used {other}. Give "
                "it those settings, or run `refund-agent up` to go back to the local stack."
            )
    _note_use(settings, stack, file)


def require_same_gateway(settings: Settings, stack: LocalStack, ledgers_gateway: str) -> None:
    """Refuse to act on a demo's local stack when the settings are a real shop's.

    This can happen under Compose, where the host has the shop's `.env` but not its servers.
    """
    is_a_demo = stack.has_postgres and stack.has_run_worker and ledgers_gateway == "sandbox"
    if is_a_demo and settings.gateway != "sandbox":
        raise BadInput(
            f"Nothing was done. These settings refund through {settings.gateway}, but "
            f"{name_of(settings, stack)} pays only play money. Set DATABASE_URL and "
            "TEMPORAL_ADDRESS to the shop's, or under Compose use `docker compose exec worker`. "
            "If this stack is the shop's, run `refund-agent up` first."
        )


def _refuse_stale_exports(settings: Settings, stack: LocalStack, file: EnvFile | None) -> None:
    if not (file and stack.has_postgres and settings.database_url):
        return
    in_file = file.values.get("DATABASE_URL", "").strip()
    if in_file and in_file != settings.database_url.get_secret_value():
        raise BadInput(
            f"Nothing was done. This shell's DATABASE_URL names {name_of(settings, stack)}, and "
            f"{file.path} names another ledger. For that one, run `unset DATABASE_URL "
            "TEMPORAL_ADDRESS REFUND_AGENT_HISTORY_KEY`."
        )


def _refuse_half_settings(settings: Settings, stack: LocalStack) -> None:
    now, joined = _other_server(settings, stack), stack.note(_OTHER_SERVER)
    if now == joined or not (stack.has_postgres or stack.has_temporal):
        return
    if not now:
        raise BadInput(
            f"Nothing was done. The local stack was last used with {joined}, which these settings "
            "lack. Set it again, or run `refund-agent up` to do without it."
        )
    given, missing = "DATABASE_URL", "TEMPORAL_ADDRESS"
    if stack.has_postgres:
        given, missing = missing, given
    raise BadInput(
        f"Nothing was done. {given} names a server of your own, and {missing} does not, so it is "
        f"not clear which installation is meant. Set both, or neither. To use {now} with the "
        "local stack, run `refund-agent up` once with these settings."
    )


def _other_server(settings: Settings, stack: LocalStack) -> str:
    """Name the one server that is not local. Empty if both servers are local, or neither is."""
    if stack.has_postgres == stack.has_temporal:
        return ""
    if stack.has_postgres:
        return f"Temporal at {settings.temporal_address}"
    return name_of(settings, stack)


def _note_use(settings: Settings, stack: LocalStack, file: EnvFile | None) -> None:
    """Leave a note in the default local stack that another installation is in use, so that a later
    command without these settings does not silently act on the local one."""
    is_home_from_file = file and file.values.get("REFUND_AGENT_HOME") == str(settings.home)
    home = Settings().home if is_home_from_file else settings.home
    if stack.has_postgres and home == settings.home:
        return
    if (fallback := LocalStack(Settings(home=home))).has_ledger:
        source = f", with the settings in {file.path}" if file and file.values else ""
        if source or not fallback.note(_USED_INSTEAD):
            fallback.leave_note(_USED_INSTEAD, name_of(settings, stack) + source)
