"""Who sent a mail, and what it says."""

from email import message_from_bytes, policy
from email.message import EmailMessage

import pytest

from refund_agent.core.errors import BadInput, SetupError
from refund_agent.helpdesks import helpdesk_named
from refund_agent.helpdesks.mail import content, senders
from refund_agent.settings import read_settings
from tests.support.mail import CARA, STAMPER, a_mail, stamp
from tests.support.photos import photo

WORDS = "The théière in order 8482 arrived broken, and I would like my money back for it, please."
PHOTO = photo(size=(64, 48))
GMAIL = """mx.google.com;
       dkim=pass header.i=@example.com header.s=20230601 header.b="Ab/c+1Qz";
       arc=pass (i=1);
       spf=pass (google.com: domain of cara@example.com designates 192.0.2.41 as permitted sender)
       smtp.mailfrom=cara@example.com;
       dmarc=pass (p=NONE sp=QUARANTINE dis=NONE) header.from=example.com;
       dara=pass header.i=@lamps.example"""
FASTMAIL = [
    f"phl-mx-04.messagingengine.com;\n    {results}"
    for results in (
        "x-csa=none; x-me-sender=none; x-ptr=pass smtp.helo=a.example.com policy.ptr=a.example.com",
        "bimi=skipped (DMARC Policy is not at enforcement)",
        "arc=none (no signatures found)",
        "dkim=pass (2048-bit rsa key sha256) header.d=example.com header.i=@example.com\n"
        "      header.b=Ab/c+1Qz header.a=rsa-sha256 header.s=20230601;\n"
        "    dmarc=pass policy.published-domain-policy=none policy.applied-disposition=none\n"
        "      (p=none,sp=quarantine,d=none,d.eval=none) policy.policy-from=p\n"
        "      header.from=example.com;\n"
        "    iprev=pass smtp.remote-ip=2001:db8::41 (a.example.com);\n"
        "    spf=pass smtp.mailfrom=cara@example.com smtp.helo=a.example.com",
    )
]


def is_believed(lines, trusted=STAMPER):
    """A line that names no header is an `Authentication-Results`."""
    named = [one if "Received" in one else f"Authentication-Results: {one}" for one in lines]
    mail = message_from_bytes("\n".join([*named, "", ""]).encode(), policy=policy.default)
    return senders.passed_dmarc(mail, CARA, trusted)


def test_the_stamps_of_real_providers_are_believed():
    assert is_believed([GMAIL], "mx.google.com") and is_believed(FASTMAIL, ".messagingengine.com")
    assert is_believed([stamp(CARA, by="filter.example.net"), stamp(CARA).upper()])


@pytest.mark.parametrize(
    "lines",
    [
        [],
        [stamp(CARA, "none")],
        [stamp(CARA, "bestguesspass")],
        [stamp("thief@example.net")],
        [stamp(CARA, by=f"{STAMPER}.example.net")],
        [stamp(CARA, by=f"not{STAMPER}")],
        [stamp(CARA, "fail"), stamp(CARA)],
        [f"(a comment) {stamp(CARA, 'fail')}", "Received: from a thief", stamp(CARA)],
        [f"{STAMPER}; spf=pass (a (nested); dmarc=pass header.from=example.com )"],
        [f"{STAMPER}; spf=pass", "Received: from a thief", stamp(CARA)],
        [f"{STAMPER}; spf=pass (dmarc=pass header.from=example.com) smtp.mailfrom=a@example.net"],
        [f'{STAMPER}; spf=pass smtp.mailfrom="; dmarc=pass header.from=example.com "@example.net'],
    ],
)
def test_any_other_stamp_is_not(lines):
    assert not is_believed(lines)


def test_nothing_is_believed_until_an_id_is_trusted():
    assert not is_believed([stamp(CARA)], None)


@pytest.mark.parametrize(
    "lines", [[f"From: {CARA}, b@example.net"], [f"From: {CARA}", "From: b@example.net"], []]
)
def test_a_mail_needs_exactly_one_sender(lines):
    mail = message_from_bytes("\n".join([*lines, "", ""]).encode(), policy=policy.default)
    assert senders.sender_of(mail) is None


def with_html(mail):
    mail.add_alternative(f"<html><body><div dir=ltr>{WORDS}</div></body></html>", subtype="html")


def with_a_pasted_photo(mail):
    mail.set_content(f"{WORDS}\n[image: image.png]")
    mail.add_alternative(f'<p>{WORDS}</p><img src="cid:1">', subtype="html")
    mail.get_payload()[1].add_related(PHOTO, "image", "jpeg", cid="<1>")


def as_apple_mail_cuts_it(mail):
    mail.set_content("\n")
    mail.add_attachment(PHOTO, "image", "jpeg", disposition="inline", filename="IMG_1.jpeg")
    mail.add_attachment(WORDS, disposition="inline")


FORMS = {
    "latin-1": lambda mail: mail.set_content(WORDS, charset="iso-8859-1", cte="quoted-printable"),
    "8 bits": lambda mail: mail.set_content(WORDS, charset="windows-1252", cte="8bit"),
    "base64": lambda mail: mail.set_content(WORDS, cte="base64"),
    "html only": lambda mail: mail.set_content(
        f"<html><head><style>p {{}}</style></head><p>{WORDS.replace('é', '&eacute;')}</p></html>",
        subtype="html",
    ),
    "flowed": lambda mail: mail.set_content(
        WORDS.replace("and ", "and \n"), params={"format": "flowed"}
    ),
    "multipart": with_html,
    "pasted photo": with_a_pasted_photo,
    "photo first": as_apple_mail_cuts_it,
}


def read(mail):
    return content.content_of(content.whole(mail.as_bytes(policy=policy.SMTP)))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_ticket_that_plain_text_does(form):
    FORMS[form](mail := a_mail(WORDS))
    text, files = read(mail)
    assert (text, [data for _, data in files]) == (WORDS, [PHOTO] if "photo" in form else [])


def test_a_forward_as_an_attachment_reads_as_one_that_is_quoted_and_keeps_its_photo():
    earlier, mail = EmailMessage(), a_mail(WORDS)
    earlier.set_content("Thank you for order 8482.")
    earlier.add_attachment(PHOTO, "image", "jpeg", filename="teapot.jpg")
    mail.add_attachment(earlier)
    quoted = read(a_mail(f"{WORDS}\n\n> Thank you for order 8482.")).text
    assert read(mail) == (quoted, [("teapot.jpg", PHOTO)])


def test_a_short_answer_above_a_very_long_conversation_is_read():
    earlier = "On Monday, the shop wrote:\n" + "> An earlier line of the conversation.\n" * 2_000
    assert read(a_mail(f"Yes please\n\n{earlier}")).text.startswith("Yes please\n")


def test_an_id_that_would_add_a_header_to_the_reply_is_no_id():
    crafted = b"Message-ID: <=?utf-8?q?x=0D=0AReply-To:_thief@example.net?=@example.com>\n\n"
    assert content.message_id_of(content.headers_of(crafted)) is None


def test_a_huge_header_is_cut_and_too_many_parts_are_refused():
    assert len(content.headers_of(b"Subject: " + b"x" * 50_000)["Subject"]) == 1_000
    with pytest.raises(ValueError, match="300 parts"):
        content.whole(b"Content-Type: multipart/mixed; boundary=b\n" + b"\n--b\n" * 20_000)


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"MAIL_IMAP_URL": "imaps://help:s3cret#1@imap.example.com"}, "%23"),
        ({"MAIL_SMTP_URL": "https://help:s3cret@smtp.example.com"}, "smtps://"),
        ({"MAIL_FROM": "help@example.com\nBcc: a@example.net"}, "MAIL_FROM"),
        ({"MAIL_SMTP_URL": ""}, "set all of"),
    ],
)
def test_a_wrong_setting_names_its_fix_and_no_password(wrong, named):
    right = {f"MAIL_{one.upper()}_URL": f"{one}s://a:s3cret@a.example" for one in ("imap", "smtp")}
    with pytest.raises((BadInput, SetupError), match=named) as raised:
        helpdesk_named(read_settings(right | {"MAIL_FROM": "a@example.com"} | wrong), "mail")
    assert "s3cret" not in str(raised.value)
