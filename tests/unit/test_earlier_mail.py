"""No request is taken from earlier mail, or from a machine's. The samples are model-written."""

import pytest

from refund_agent.core.tickets import Mail, cleaned_text
from refund_agent.intake import own_words

OLD = "Please cancel order 4101 and refund me."
WHO = "Mira Rao <mira@example.com>"
HEADERS = {
    "zoho": f"---- On Tue, 29 Dec 2026 10:12:40 +0530 {WHO} wrote ----",
    "zoho, no address": "---- On Tue, 29 Dec 2026 10:12:40 +0530 Mira wrote ---",
    "yahoo": f"   On Tuesday, December 29, 2026, 10:12:40 AM GMT+5:30, {WHO} wrote:  ",
    "yahoo, run on": f"On Tuesday, 29 December 2026 at 10:12:40 GMT, {WHO} wrote: Hello,",
    "yahoo, forward": f"  ----- Forwarded Message ----- From: {WHO}To: ShopSent: Tuesday",
    "swedish": f"Den tis 29 dec. 2026 kl 10:12 skrev {WHO}:",
    "swedish, no address": "tis 29 dec. 2026 kl. 10:12 skrev Mira Rao:",
    "swedish fields": "Från: Mira\nSkickat: den 29 december 2026\nTill: Shop\nÄmne: Hej",
    "spanish": "El mar, 29 dic 2026 a las 10:12, Mira (<mira@example.com>)\nescribió:",
    "spanish, no address": "El 29/12/2026 a las 10:12, Mira Rao escribió:",
    "portuguese": f"Em ter., 29 de dez. de 2026 às 10:12, {WHO} escreveu:",
    "finnish": f"{WHO} kirjoitti 29.12.2026 kello 10:12:",
    "chinese": f"{WHO} 于2026年12月29日周二 10:12写道：",
    "no verb": f"2026-12-29 10:12 GMT+05:30 {WHO}:",
    "gmail, forward": f"---------- Forwarded message ---------\nFrom: {WHO}\nSubject: Hi",
    "apple, forward": f"Begin forwarded message:\n\nFrom: {WHO}\nSubject: Hi\nDate: 29 December",
    "turkish fields": f"Kimden: {WHO}\nKonu: Merhaba\nTarih: 29 Aralık 2026 10:12:40",
    "russian, forward": f"-------- Пересылаемое сообщение --------\n29.12.2026, 10:12, {WHO}:",
    "thunderbird": "-------- Weitergeleitete Nachricht --------\nBetreff: Hi\nDatum: Di\nVon: Mira",
}


@pytest.mark.parametrize("header", HEADERS.values(), ids=HEADERS)
def test_a_request_under_a_mail_programs_header_is_earlier_mail(header):
    ticket = cleaned_text(f"Thanks\n\n{header}\n\n{OLD}")
    assert ticket.startswith("Thanks\n") and ticket.endswith(f"\n> {OLD}")
    assert cleaned_text(ticket) == ticket


@pytest.mark.parametrize(
    "above",
    [
        "My statement shows this on 29 Dec 2026 at 10:12:",
        "I wrote from mira@example.com on 29 Dec 2026 at 10:12:",
        "---- My problem ----",
        "Name: Mira\nEmail: <mira@example.com>\nDate: 29 Dec 2026 10:12\nTopic: Refund",
        "Do: this\nOrder: 4101\nAmount: 700",
    ],
)
def test_the_customers_own_words_are_not_taken_for_a_header(above):
    assert cleaned_text(f"Hello\n\n{above}\n{OLD}").endswith(f"\n{OLD}")


@pytest.mark.parametrize(
    "subject",
    [
        "Automatic reply: Cancel order 4101",
        "Undeliverable: Cancel order 4101",
        "Out of Office Re: Cancel order 4101",
        "[Auto-Reply] Cancel order 4101",
        "Automatische Antwort: Cancel order 4101",
        "Delivery Status Notification (Failure)",
    ],
)
@pytest.mark.parametrize("body", [f"I am away.\n\n{OLD}", None])
def test_a_machines_mail_has_no_words_of_the_customers(subject, body):
    ticket = Mail(subject=subject, text=body).ticket
    assert subject in ticket and not own_words(ticket).strip()


@pytest.mark.parametrize("subject", ["Undelivered order 4101", "Undelivered: my lamp", "Auto pay"])
def test_a_customers_subject_is_not_taken_for_a_machines(subject):
    assert own_words(Mail(subject=subject, text=OLD).ticket) == f"{subject}\n\n{OLD}"


def test_a_forwarded_mails_subject_is_earlier_mail():
    assert own_words(Mail(subject=f"Fwd: {OLD}", text="Thanks").ticket).strip() == "Thanks"
