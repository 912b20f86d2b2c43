"""A support mailbox, on a real Dovecot and a real SMTP server."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from refund_agent.helpdesks import helpdesk_named, posts
from refund_agent.helpdesks.mail import imap
from refund_agent.helpdesks.mail.mailbox import MOST_REPLIES_AN_HOUR
from refund_ops.compliance import erase_customer
from tests.support.browser import (
    add_approver,
    decide,
    open_chromium,
    open_page,
    send,
    serve,
    sign_in,
    signed_in_client,
    words,
)
from tests.support.certificates import make_certificates
from tests.support.fakes.stripe import FakeStripe
from tests.support.mail import CARA, SENT, SHOP, STAMPER, MailServers, a_mail, stamp, words_of
from tests.support.photos import photo
from tests.support.world import eventually

DAN = "dan@example.org"


@pytest.fixture
async def box(world):
    """Cara's order 1 and Dan's order 2 were each charged twice, in real money."""
    servers = await world.exits.enter_async_context(MailServers())
    world.set(**servers.settings, verify_approvers=True)
    world.change_profile(send_replies=True)
    await world.use_gateway(FakeStripe("sk_live_loopbackOnly7Qx4"))
    await world.add_order("1", "500.00", customer=CARA)
    await world.add_order("2", "300.00", customer=DAN)
    return servers


async def after_dans_ticket(box):
    """Mail is taken in order, so whatever came before his has been dealt with."""
    box.deliver(a_mail("Order 2 was charged twice.", DAN))
    await eventually(lambda: box.to(DAN))


async def tickets(world):
    return [row[0] for row in await world.sql("select customer_id from ledger.runs order by 1")]


async def cases(world, kind):
    query = "select detail from ledger.cases where kind = $1 order by case_id"
    return [row[0] for row in await world.sql(query, kind)]


def account(world):
    return helpdesk_named(world.settings, "mail")


async def test_a_mail_is_answered_in_its_thread_to_its_sender_alone_and_filed(world, box):
    await world.start_worker()
    others = {"Reply_To": "thief@example.net", "Cc": "friend@example.net"}
    mail = box.deliver(a_mail(From=f"Cara <{CARA.title()}>", **others), flags=[b"\\Seen"])

    [reply] = await eventually(box.filed)
    assert box.recipients == [[CARA]] and await world.refunded("1") == ["500.00"]
    assert reply["In-Reply-To"] == reply["References"] == mail["Message-ID"]
    assert (reply["Subject"], reply["Auto-Submitted"]) == ("Re: Help", "auto-replied")
    assert reply["From"].addresses[0].display_name == "Lamps, Rugs & Co"
    assert "₹500.00" in words_of(reply) and "Ref:" not in words_of(reply)

    box.deliver(a_mail("Where is my refund for order 1?", after=reply))
    await eventually(lambda: box.sent[1:])
    assert len(await world.sql("select distinct thread_id from ledger.runs")) == 1
    with box.imap() as client:
        client.select_folder("INBOX", readonly=True)
        assert client.search("UNSEEN") == [2]


async def test_a_subject_or_a_name_cannot_add_a_header(world, box):
    await world.start_worker()
    crafted = b"=?utf-8?q?Caf=C3=A9=0D=0ABcc:_thief@example.net?="
    box.deliver(a_mail(Subject="CRAFTED").as_bytes().replace(b"CRAFTED", crafted))
    named = a_mail(sender=DAN, From=f"CRAFTED <{DAN}>").as_bytes().replace(b"CRAFTED", crafted)
    box.deliver(named)
    [reply] = await eventually(lambda: box.to(CARA))
    await eventually(lambda: box.to(DAN) or cases(world, "unread"))
    assert reply["Subject"].startswith("Re: Café") and not any(one["Bcc"] for one in box.sent)
    assert {address for to in box.recipients for address in to} <= {CARA, DAN}


async def test_a_forged_or_broken_mail_gets_a_case_and_holds_up_nothing(world, box):
    await world.start_worker()
    box.deliver(
        a_mail(stamps=[stamp(CARA, "fail"), "relay.example.net; none", stamp(CARA)]),
        a_mail(stamps=[stamp(CARA, by="mx.thief.example")]),
        a_mail().as_bytes().replace(b"text/plain", b"multipart/mixed; boundary=none"),
        a_mail(List_Post=f"<mailto:{SHOP}>"),
        b"\xff\xfe not a mail at all",
    )
    await after_dans_ticket(box)

    assert (await tickets(world), box.to(CARA), await world.refunded("1")) == ([DAN], [], [])
    *forged, broken, grouped, nonsense = await cases(world, "unread")
    assert [CARA in one and "does not vouch" in one for one in forged] == [True, True]
    assert "could not be read" in broken and "an unknown sender" in nonsense and "group" in grouped
    assert CARA in words(await (await signed_in_client(world)).get("/cases"))
    assert CARA in (await world.cli("list", "--needs-attention")).stdout


async def test_old_mail_machines_mail_and_the_shops_own_are_left_alone(world, box):
    box.deliver(a_mail(), msg_time=datetime.now(UTC) - timedelta(minutes=1))
    await world.start_worker()
    box.deliver(
        a_mail(Auto_Submitted="auto-replied"),
        a_mail(List_Id="<news.example.com>"),
        a_mail(sender=SHOP),
    )
    await after_dans_ticket(box)
    assert (await tickets(world), await cases(world, "unread")) == ([DAN], [])


async def test_a_mail_counts_once_through_two_workers_a_restart_and_new_uids(world, box):
    workers = await asyncio.gather(world.spawn_worker(), world.spawn_worker())
    mail = box.deliver(a_mail())
    box.deliver(mail)
    await eventually(box.filed)
    for worker in workers:
        worker.kill()

    def validity():
        with box.imap() as client:
            return client.folder_status("INBOX")[b"UIDVALIDITY"]

    before = validity()
    await asyncio.sleep(1)  # Dovecot takes the new number from the clock
    box.rebuild()
    box.deliver(a_mail("Order 2 was charged twice.", DAN))
    assert validity() != before
    await world.spawn_worker()
    await eventually(lambda: box.filed()[1:])
    assert (await tickets(world), box.recipients) == ([CARA, DAN], [[CARA], [DAN]])


@pytest.mark.parametrize("keeps_the_thread", [True, False])
async def test_an_out_of_office_reply_that_is_not_marked_starts_no_endless_loop(
    world, box, keeps_the_thread
):
    await world.start_worker()
    away, most = "Where is my refund for order 1?", posts.MOST_REPLIES
    most = most if keeps_the_thread else MOST_REPLIES_AN_HOUR
    box.deliver(a_mail())
    for number in range(most):
        [reply] = await eventually(lambda number=number: box.sent[number:])
        box.deliver(a_mail(away, after=reply if keeps_the_thread else None))
    [why] = await eventually(lambda: cases(world, "unread" if keeps_the_thread else "undelivered"))
    assert f" {most} " in why and len(box.sent) == most


@pytest.mark.parametrize("moment", ["before the mail", "after the mail"])
async def test_a_worker_killed_around_the_send_sends_one_reply(world, box, moment):
    worker = await world.spawn_worker()

    async def kill():
        worker.kill()
        await asyncio.to_thread(worker.wait)

    if moment == "before the mail":
        box.before_data = kill
    else:
        box.faults.append(kill)
    box.deliver(a_mail())
    await eventually(worker.poll)
    await world.spawn_worker()

    settled = "select delivery from ledger.letters where delivery in ('posted', 'unconfirmed')"
    [(delivery,)] = await eventually(lambda: world.sql(settled))
    assert box.recipients == [[CARA]]
    assert (delivery, await cases(world, "undelivered")) == (
        ("posted", []) if moment == "before the mail" else ("unconfirmed", [posts.UNCONFIRMED])
    )


@pytest.mark.parametrize(
    ("fault", "sent", "case"),
    [("451 Try later", 1, None), ("drop", 1, "may not have left"), ("550 No such user", 0, "550")],
)
async def test_a_reply_is_sent_again_only_after_a_certain_no(world, box, fault, sent, case):
    await world.start_worker()
    box.faults.append(fault)
    box.deliver(a_mail())
    if case:
        assert case in (await eventually(lambda: cases(world, "undelivered")))[0]
    else:
        await eventually(box.filed)
    await after_dans_ticket(box)
    assert len(box.to(CARA)) == sent


async def test_servers_that_are_down_delay_a_ticket_and_lose_none(world, box):
    await world.start_worker()
    await world.stop_worker()
    box.deliver(a_mail())
    box.stop()
    await world.start_worker()
    await asyncio.sleep(1)
    await box.start()
    box.stop_smtp()
    await eventually(lambda: world.refunded("1"))
    await asyncio.sleep(1)
    await box.start_smtp()
    await eventually(box.filed)
    assert (box.recipients, await cases(world, "undelivered")) == ([[CARA]], [])


async def test_a_persons_answer_in_sent_gives_staff_the_conversation(world, box):
    await world.start_worker()
    await world.stop_worker()
    mail = box.deliver(a_mail())
    await asyncio.sleep(1.1)  # a mailbox dates mail to the second
    answer = a_mail("I will look into it.", SHOP, stamps=[], after=mail, To=CARA)
    box.deliver(answer, folder=SENT)
    await world.start_worker()
    await after_dans_ticket(box)
    assert await tickets(world) == [DAN]

    box.deliver(a_mail("Where is order 1?", after=answer))
    await eventually(lambda: world.sql("select from ledger.cases where run_id is not null"))
    assert (await tickets(world), box.to(CARA)) == ([CARA, DAN], [])


async def test_another_customer_cannot_join_a_thread_by_its_ids(world, box):
    await world.start_worker()
    mail = box.deliver(a_mail())
    await eventually(lambda: box.sent)
    box.deliver(a_mail("Where is my refund for order 1?", DAN, after=mail))
    [reply] = await eventually(lambda: box.to(DAN))
    assert "500" not in words_of(reply)
    assert len(await world.sql("select distinct thread_id from ledger.runs")) == 2


async def test_a_draft_waits_in_the_console_which_sends_it(world, box):
    world.change_profile(send_replies=False)
    await world.start_worker()
    box.deliver(a_mail())
    [run] = await eventually(lambda: world.desk.waiting_drafts(5))
    assert box.sent == []

    client, path = await signed_in_client(world), f"/runs/{run.run_id}"
    await send(client, await client.get(path), "/replies", text="It is on its way back.")
    [reply] = await eventually(box.filed)
    assert (words_of(reply), reply["Auto-Submitted"]) == ("It is on its way back.", None)


async def test_a_mailed_photo_is_seen_and_approved_and_erased_with_its_mail(world):
    box, customer = await world.exits.enter_async_context(MailServers()), "customer@example.com"
    world.set(**box.settings)
    world.change_profile(photo_required=["damaged"], send_replies=True)
    server, _ = await asyncio.gather(serve(world), world.start_worker())
    box.deliver(a_mail("The teapot in order 8482 arrived broken. Please refund it.", customer))
    [question] = await eventually(lambda: box.sent)
    assert "photo" in words_of(question)

    answer = a_mail("", customer, after=question)
    answer.add_attachment(photo(), "image", "jpeg", filename="IMG_0042.JPG")
    box.deliver(answer)
    [(run_id,)] = await world.sql("select run_id from ledger.runs")
    await world.waits_for(run_id, "approval")
    async with open_chromium() as browser:
        page = await open_page(world, browser, server, f"/runs/{run_id}", width=390)
        await sign_in(page, "asha", await add_approver(world))
        shown = page.get_by_alt_text("IMG_0042.JPG")
        await shown.scroll_into_view_if_needed()
        assert await shown.evaluate("async img => (await img.decode(), img.naturalWidth)") == 1200
        assert await page.evaluate("document.documentElement.scrollWidth") == 390
        await decide(page)
    await eventually(lambda: any("issued a refund" in words_of(one) for one in box.filed()))

    assert (await world.cli("erase", "--customer", customer, "--yes")).returncode == 0
    kept = "select from ledger.files union all select from ledger.mails m where m::text ~* $1"
    assert await world.sql(kept, "customer@|teapot") == []


async def test_erased_mail_is_not_collected_again_after_a_restore(world, box):
    await world.start_worker()
    box.deliver(a_mail())
    await eventually(box.filed)
    await world.stop_worker()
    await asyncio.sleep(2)  # a mailbox dates mail to the second
    await erase_customer(world.desk, CARA)
    assert '"sender":{' in (await world.sql("select body from ledger.notes"))[-1][0]

    await world.sql("delete from ledger.mails")
    await world.sql("update ledger.helpdesks set cursor = null")
    await world.start_worker()
    await after_dans_ticket(box)
    assert {row[0] for row in await world.sql("select address from ledger.mails")} == {DAN}


async def test_a_poll_sends_the_same_commands_however_much_old_mail_there_is(
    world, box, monkeypatch
):
    commands, send_command = [], imap.imaplib.IMAP4._command

    def noted(client, name, *args):
        commands.append(name)
        return send_command(client, name, *args)

    async def poll():
        commands.clear()
        async for _ in account(world).open(world.desk.ledger).changed(datetime.now(UTC), None):
            pass
        return list(commands)

    monkeypatch.setattr(imap.imaplib.IMAP4, "_command", noted)
    await poll()
    when_empty = await poll()
    box.fill_with_old_mail(500)
    await poll()
    assert await poll() == when_empty and "UID" not in when_empty
    assert await world.sql("select from ledger.mails") == []


async def test_doctor_signs_in_to_both_servers_and_says_which_id_to_trust(world, box):
    box.deliver(a_mail(), a_mail(stamps=[stamp(CARA), stamp(CARA, by="mx.thief.example")]))
    assert await account(world).problems() == []

    world.set(mail_trusted_authserv_id=None)
    assert f"MAIL_TRUSTED_AUTHSERV_ID={STAMPER}" in (await world.cli("doctor")).stdout

    urls = {k: v.replace("rd%20", "ng") for k, v in box.settings.items() if k.endswith("url")}
    world.set(**urls)
    assert await account(world).problems() == [
        f"The mail server refused the user or the password in MAIL_{one}_URL."
        for one in ("IMAP", "SMTP")
    ]


async def test_certificates_are_verified(world, tmp_path, monkeypatch):
    authority, *_ = certificates = make_certificates(tmp_path)
    async with MailServers(certificates) as box:
        starts_in_tls = box.settings["mail_imap_url"].replace("imap:", "imaps:")
        for url in (
            box.settings["mail_imap_url"],
            starts_in_tls.replace(f":{box.port}", f":{box.tls_port}"),
        ):
            world.set(**box.settings | {"mail_imap_url": url})
            monkeypatch.delenv("SSL_CERT_FILE", raising=False)
            problems = await account(world).problems()
            assert ["bad certificate" in problem for problem in problems] == [True, True]
            monkeypatch.setenv("SSL_CERT_FILE", str(authority))
            assert await account(world).problems() == []
