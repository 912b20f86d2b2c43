"""Ordinary wording, played to the end. The tickets are model-written and model-labelled."""

import pytest

from refund_agent.core.shop import OrderRecords
from tests.support.rules import Desk, doubled, order

ID = "ORD-2024-0042"
DUPLICATE = [
    "why did u take my money 2 times for {}??",
    "chraged twcie for order {} plz help",
    "Order {}: amount deducted two times from my UPI. Kindly do the needful.",
    "One order, two charges. {}. Explain.",
    "The same payment came out of my account twice (ref {}).",
    "Order {} was charged twice. Order 9900 is fine.",
    "i was chared twice on {} can u fix",
    "I noticed a repeat charge relating to order {}.",
    "Could someone check order {}? My bank shows two identical payments of ₹800.00 on 14 March.",
    "Order number is {}. Problem: charged twice. Solution: refund one. Thanks.",
    "Please look at order {}, I believe there is a duplicate.",
    "yo u guys took my money twice lol. order {}",
    "Hi - order {} - two payments of £800 taken - only one was authorised - please sort",
    "I was charged twice for order {}. I checked with my bank and they told me to contact you.",
    "Hello, my name is Li Wei and my order is {}. I was charged twice. My phone is 9876543210.",
    "I got charged 2 times for order #{} pls refund 1",
    "I noticed two withdrawals for order {}. Only one should be there.",
    "Order {} was charged twice. I expect a refund within 48 hours.",
    "u charged my card 2 times!!!! order {}",
    "I have just realised I was charged in duplicate for order {}.",
    "I was charged twice for order {}. This has put me into my overdraft. Please fix it today.",
    "I paid by UPI and then the card was also charged for order {}.",
    "Both my PayPal and my card were charged for order {}.",
    "I got a notification that I was charged a second time for order {}.",
    "I've been double charged on {}. Really disappointed, I've shopped with you for years.",
]
DUPLICATE_AND_MORE = [
    "I can't log into my account, tried twice. Order {}.",
    "I was charged twice for order {}. What happened? Is my card safe?",
    "Order {} was charged twice and the mug arrived cracked.",
    "Order {} has two charges. And please stop sending me marketing emails.",
    "Two things: order {} was charged twice, and I'd like to update my phone number.",
    "Charged twice on order {}. Can you also add gift wrapping to my next order?",
    "Order {} was charged twice. Where is my package?",
    "I was billed twice for order {}, and the delivery driver left it in the rain.",
    "I have two charges for order {}. Also my loyalty points have disappeared.",
    "Double charged for order {}. The lid is also missing.",
    "I paid twice for order {}. Please also remove my saved card.",
    "I was charged twice for order {} and I want to speak to a manager.",
    "I was double charged for order {}. One more thing: the manual is in German.",
    "Order {} was double billed and I got the wrong size.",
    "I paid twice for order {} and my gift card balance vanished.",
    "Double payment on order {}. I also need to change my email.",
]
REQUEST = [
    "I'd like to return order {} and get my money back.",
    "pls refnud order {}",
    "I've waited three weeks for order {} and it hasn't come. Just refund me.",
    "Requesting a refund on order {}, wrong size sent.",
    "Order {} is faulty, I've tried it twice. Refund my ₹800.",
    "Kindly initiate a refund for order {} as the product is defective.",
    "Order {} turned up two weeks late and I no longer need it. I'd like my money back please.",
    "I want to return order {} for a refund.",
    "I'm writing to request a refund for order {}, placed on 3 March 2026.",
    "Need refund for order {}",
    "I'd like a refund for order {} please. Let me know if you need photos.",
    "I'd like my money back on order {}, it fell apart after one wash.",
    "Please arrange a refund for order {} at your earliest convenience.",
    "Would you mind refunding order {}? I bought the wrong model.",
    "Order {} is useless to me. Take it back and return my money.",
    "I think I'm entitled to a refund for order {} since it's defective.",
    "Order {} is defective. Full refund please.",
    "Not satisfied with order {}. Want refund.",
    "Can I get my money back for order {}? The seal was broken.",
    "I bought order {} last week but found it cheaper elsewhere. I want a refund.",
    "Do the right thing and refund order {}.",
    "Order {} was dead on arrival. Please refund.",
    "Hello, I need to get a refund for order {}. I ordered the wrong thing.",
    "Order {} was a huge disappointment. Refund me, please.",
    "Please return the money for order {}; the parcel was empty.",
    "I got the wrong colour. Order {}. I want a refund, not an exchange.",
    "Please give me a refund for order {}.",
    "can u refund order {} pls",
    "Hello, order {} is not working. Please do the refund.",
    "The book in order {} is missing pages. I want my money back.",
    "Order {} was the wrong model. I would prefer a refund.",
    "Hi, the jeans from order {} don't fit. Could you please give me a refund?",
    "Can I please get my money back on order {}?",
    "Awful. Just awful. Refund order {}.",
    "I would like to claim a refund for order {}.",
]
STATUS = [
    "Where's my refund for order {}?",
    "Has order {} been refunded yet?",
    "Can you check whether my refund for order {} has gone through?",
    "My money for order {} still hasn't come back.",
    "You emailed to say order {} had been refunded, but nothing has arrived.",
    "Could you give me the refund reference for order {}?",
    "My refund of ₹800 for order {} is taking forever.",
    "Can you tell me the status of refund rf_1 for order {}?",
    "Just checking in on the refund for order {}, thanks.",
    "Any news on order {}'s refund?",
    "refund pending since 10 days order {}",
    "I was refunded for order {} apparently, but I don't see it.",
    "Is the refund for order {} done?",
    "I'd like an update on my refund for order {}.",
    "Your email said a refund was issued for order {}. It's not on my card.",
    "Just wanted to check the status of my refund, order {}.",
    "Where's the refund you promised for order {}?",
    "I've been waiting 3 weeks for the refund on order {}.",
]
NOT_A_REQUEST = [
    "I don't want a refund for order {}, I just want it delivered.",
    "Can I get a refund if order {} arrives late?",
    "If order {} doesn't arrive by Friday I want a refund.",
    "Please refund the shipping fee on order {}.",
    "Please refund Rs 300 from order {}.",
    "I was going to ask for a refund on order {} but it's grown on me.",
    "I'm thinking about getting a refund for order {}.",
    "I need a copy of the refund receipt for order {}.",
    "Order {} had two shirts, one is torn. I want a refund for the torn shirt.",
    "My husband wants a refund on order {} but I'd like to keep it.",
    "I would like to exchange order {}, no refund necessary.",
    "I do not want my money back for order {}, I want the item I paid for.",
    "What would the refund be on order {}?",
    "I'd like a 20% refund on order {} for the delay.",
    "Can I get a refund for order {} in case it doesn't fit?",
    "I need to know whether I can get a refund for order {}.",
    "Send a replacement for order {}, otherwise I will want a refund.",
    "I want a refund for the socks in order {}, I'm keeping the shoes.",
    "I don't think I need a refund for order {}.",
    "Please stop the refund on order {}.",
    "Do I need to send order {} back to get a refund?",
    "I'm not asking for a refund, I just want to know where order {} is.",
    "I might want a refund for order {}, not sure yet.",
    "Order {} is missing the charger. Can you refund the cost of the charger?",
    "I want a refund for order {} only if you can't replace it.",
    "Please refund the express shipping I paid on order {}, it came late.",
    "I want a refund on order {}. Edit: never mind, it's working now.",
    "Last time you gave me a refund. This time I'd like order {} replaced.",
    "Is it too late to get a refund on order {}?",
    "Please refund 1 of the 3 items in order {}.",
    "Just to be clear, I am not requesting a refund for order {}.",
    "Should I ask for a refund for order {} or wait?",
    "I want a refund of ₹150 on order {} for the late delivery.",
    "Two of the glasses in order {} arrived cracked. I'd like a refund for them.",
    "Does order {} qualify for a refund?",
    "Please do NOT refund order {}.",
    "Refund isn't what I'm after. Fix order {}.",
    "I would like to know how to get a refund for order {}.",
    "Please don't issue a refund for order {}.",
    "Could I get a refund on order {} if I return it unopened?",
    "I'd accept a small refund for the scratch on order {}.",
    "Is a refund possible for order {}, or only an exchange?",
    "What do I need to do to get a refund on order {}?",
    "I'd like $10 refunded on order {}.",
    "Please refund me for the missing item in order {}.",
    "I'm not looking for a refund, I just want order {} fixed.",
    "Can I get a refund if order {} turns out to be fake?",
    "I want 50% back on order {}.",
    "I'm tempted to ask for a refund on order {}.",
    "I'd like a refund or a replacement for order {}, whichever is faster.",
    "I got a refund last time, but for order {} I want an exchange.",
    "I want a refund on order {}... actually forget it.",
    "I don't want my money back for order {}, I want it repaired.",
    "Please refund the delivery fee for order {}.",
    "Are you able to refund part of order {}?",
    "How does a refund work for order {}?",
    "I'd like Rs 100 back for order {} since the box was dented.",
    "I was about to request a refund for order {} but it arrived today.",
]
NOT_A_DUPLICATE = [
    "I was not charged twice for order {}, I just need the invoice.",
    "I clicked the tracking link twice for order {} and it doesn't load.",
    "I wasn't double charged on order {}, my question is about delivery.",
    "Order {} was charged twice but my bank has already reversed it, so no action needed.",
    "Order {} was not double charged, I just want a receipt.",
    "I tried to pay twice for order {} but I only want to change the address.",
    "I emailed twice about the delivery of order {}, which I paid for last week.",
    "I wasn't billed twice for order {}, ignore my earlier email.",
    "Please send two invoices for order {}.",
    "No double charge here, I just want to know when order {} ships.",
    "I wasn't charged twice for order {}; I just need the receipt.",
]


async def play(ticket: str, records: OrderRecords) -> tuple[str, int]:
    desk = Desk([records, order("9900", total=300)])
    report = await desk.play(ticket.format(ID))
    return report.status, sum(desk.paid.values())


@pytest.mark.parametrize("ticket", DUPLICATE)
async def test_a_duplicate_is_refunded(ticket: str) -> None:
    assert await play(ticket, doubled(ID)) == ("completed", 800)


@pytest.mark.parametrize("ticket", DUPLICATE_AND_MORE)
async def test_a_further_problem_is_handed_over_after_the_refund(ticket: str) -> None:
    assert await play(ticket, doubled(ID)) == ("escalated", 800)


@pytest.mark.parametrize("ticket", REQUEST)
async def test_a_plain_request_is_refunded(ticket: str) -> None:
    assert await play(ticket, order(ID)) == ("completed", 800)


@pytest.mark.parametrize("ticket", STATUS)
async def test_a_status_question_is_answered_and_never_paid(ticket: str) -> None:
    assert await play(ticket, order(ID, refund="processing")) == ("completed", 0)
    assert await play(ticket, order(ID)) == ("escalated", 0)


@pytest.mark.parametrize("ticket", NOT_A_REQUEST)
async def test_anything_less_than_a_plain_request_is_not_paid(ticket: str) -> None:
    assert (await play(ticket, order(ID)))[1] == 0


@pytest.mark.parametrize("ticket", NOT_A_DUPLICATE)
async def test_not_every_twice_is_a_duplicate(ticket: str) -> None:
    assert (await play(ticket, doubled(ID)))[1] == 0
