"""A support mailbox on loopback: a real Dovecot, and a real SMTP server."""

import asyncio
import grp
import os
import pwd
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
import time
import uuid
from collections import deque
from contextlib import contextmanager, suppress
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path
from urllib.parse import quote

import pytest
from aiosmtpd.smtp import SMTP, AuthResult
from imapclient import IMAPClient

from refund_ops.stack import ports

SHOP, PASSWORD, STAMPER = "help@lamps.example", "p@ss/w#rd %41", "mx.lamps.example"
CARA, TWICE = "cara@example.com", "Order 1 was charged twice."

_CONFIG = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
listen = 127.0.0.1
protocols = imap
{tls}
disable_plaintext_auth = no
auth_failure_delay = 0
mail_fsync = never
mail_max_userip_connections = 100
mail_location = maildir:{folder}/mail
default_login_user = {user}
default_internal_user = {user}
default_internal_group = {group}
first_valid_uid = 1
passdb {{
  driver = passwd-file
  args = {folder}/users
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/mail
}}
namespace inbox {{
  inbox = yes
  mailbox "Sent Items" {{
    auto = create
    special_use = \\Sent
  }}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""
SENT = "Sent Items"


def stamp(address, result="pass", by=STAMPER):
    domain = address.partition("@")[2]
    return f"{by}; spf=pass smtp.mailfrom={address}; dmarc={result} header.from={domain}"


def a_mail(text=TWICE, sender=CARA, *, stamps=None, after=None, **headers):
    """As it lies in the mailbox. Headers are named as in `Auto_Submitted`."""
    mail = EmailMessage()
    for value in [stamp(sender)] if stamps is None else stamps:
        mail["Authentication-Results"] = value
    usual = {"From": sender, "To": SHOP, "Subject": "Help", "Date": formatdate()}
    usual["Message-ID"] = f"<{uuid.uuid4().hex}@example.com>"
    if after:
        usual["In-Reply-To"] = after["Message-ID"]
        usual["References"] = f"{after['References'] or ''} {after['Message-ID']}".strip()
    for name, value in (usual | {k.replace("_", "-"): v for k, v in headers.items()}).items():
        mail[name] = value
    mail.set_content(text)
    return mail


def words_of(mail):
    return mail.get_content().replace("\r\n", "\n").strip()


class MailServers:
    """`sent` has what the SMTP server took. `faults` are for its next mails: an SMTP answer, "drop"
    to keep the mail and hang up, or an async function to run before it answers."""

    def __init__(self, certificates=None):
        self.sent, self.recipients, self.faults = [], [], deque()
        self.before_data = None  # an async function, run once
        self.certificates = certificates
        self.port, self.tls_port = ports.choose(None), ports.choose(None) if certificates else 0
        self.smtp_port, self._dovecot, self._smtp = 0, None, None

    @property
    def settings(self):
        who = f"{quote(SHOP, safe='')}:{quote(PASSWORD, safe='')}"
        return {
            "mail_imap_url": f"imap://{who}@127.0.0.1:{self.port}",
            "mail_smtp_url": f"smtp://{who}@127.0.0.1:{self.smtp_port}",
            "mail_from": f"Lamps, Rugs & Co <{SHOP}>",
            "mail_trusted_authserv_id": STAMPER,
            "mail_poll_seconds": 0.3,
        }

    async def __aenter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="dovecot-"))
        self.folder.chmod(0o755)
        account = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
        self._owner = account.pw_uid, account.pw_gid
        (self.folder / "mail").mkdir()
        os.chown(self.folder / "mail", *self._owner)
        (self.folder / "users").write_text(f"{SHOP}:{{PLAIN}}{PASSWORD}\n")
        tls = "ssl = no"
        if self.certificates:
            tls = "ssl = yes\nssl_cert = <{1}\nssl_key = <{2}".format(*self.certificates)
        names = {"user": account.pw_name, "group": grp.getgrgid(account.pw_gid).gr_name}
        config = _CONFIG.format(**vars(self), **names, tls=tls)
        (self.folder / "dovecot.conf").write_text(config)
        await self.start()
        return self

    async def __aexit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    async def start(self):
        await asyncio.to_thread(self._start_dovecot)
        await self.start_smtp()

    async def start_smtp(self):
        context = None
        if self.certificates:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(*self.certificates[1:])
        options = {"authenticator": _sign_in, "tls_context": context}
        options |= {"auth_require_tls": bool(context), "hostname": STAMPER}
        self._smtp = await asyncio.get_running_loop().create_server(
            lambda: SMTP(self, **options), "127.0.0.1", self.smtp_port
        )
        self.smtp_port = self._smtp.sockets[0].getsockname()[1]

    def stop_smtp(self):
        self._smtp.close()

    def stop(self):
        self.stop_smtp()
        with suppress(ProcessLookupError):
            os.killpg(self._dovecot.pid, signal.SIGKILL)  # its IMAP processes outlive it
        self._dovecot.wait()

    def deliver(self, *mails, folder="INBOX", **options):
        with self.imap() as client:
            for mail in mails:
                raw = mail if isinstance(mail, bytes) else mail.as_bytes(policy=policy.SMTP)
                client.append(folder, raw, **options)
        return mails[0]

    def filed(self):
        with self.imap() as client:
            client.select_folder(SENT, readonly=True)
            found = client.fetch(client.search(), ["BODY.PEEK[]"]).values()
        return [message_from_bytes(one[b"BODY[]"], policy=policy.default) for one in found]

    def to(self, address):
        return [mail for mail in self.sent if mail["To"] == address]

    def rebuild(self):
        """As after a move to another server: the mail is the same, and every UID is new."""
        for path in (self.folder / "mail").rglob("dovecot*"):
            path.unlink()

    def fill_with_old_mail(self, count):
        """Straight into the Maildir, which is far quicker than IMAP."""
        raw, last_month = a_mail().as_bytes(), time.time() - 30 * 86_400
        with self.imap() as client:
            client.select_folder("INBOX")
        for number in range(count):
            path = self.folder / "mail" / "cur" / f"{int(last_month)}.M{number}.old:2,S"
            path.write_bytes(raw)
            os.utime(path, (last_month, last_month))

    @contextmanager
    def imap(self):
        with IMAPClient("127.0.0.1", self.port, ssl=False, timeout=60) as client:
            client.login(SHOP, PASSWORD)
            yield client

    async def handle_RCPT(self, server, session, envelope, address, options):
        if not session.authenticated:
            return "530 Sign in first"
        if hook := self.before_data:
            self.before_data = None
            await hook()
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        fault = self.faults.popleft() if self.faults else None
        if isinstance(fault, str) and fault != "drop":
            return fault
        self.sent.append(message_from_bytes(envelope.content, policy=policy.default))
        self.recipients.append(envelope.rcpt_tos)
        if fault == "drop":
            server.transport.abort()
        elif fault:
            await fault()
        return "250 OK"

    def _start_dovecot(self):
        if not (program := shutil.which("dovecot", path=f"{os.environ['PATH']}:/usr/sbin")):
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up("No Dovecot: install dovecot-imapd.")
        (self.folder / "run" / "master.pid").unlink(missing_ok=True)
        command = [program, "-F", "-c", self.folder / "dovecot.conf"]
        self._dovecot = subprocess.Popen(command, start_new_session=True)
        while self._dovecot.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.05)
        raise RuntimeError("Dovecot did not start.")


def _sign_in(server, session, envelope, mechanism, given):
    is_right = (given.login.decode(), given.password.decode()) == (SHOP, PASSWORD)
    return AuthResult(success=is_right, handled=False)
