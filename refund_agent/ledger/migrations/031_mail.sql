-- The mail of a support mailbox since the agent first started, by conversation. A row outlasts its
-- text, so that each mail counts once.
create table ledger.mails (
    account text not null,
    key text not null,  -- a digest of a mail's ids, or the mark of a reply of ours
    position bigint generated always as identity,
    thread_id text not null,
    address_digest text not null,  -- of the customer's address
    address text,
    message_id_digest text not null,
    message_id text,
    -- `sending` and `sent` are our replies. One that stays `sending` may or may not have left.
    kind text not null check (kind in ('customer', 'staff', 'sending', 'sent')),
    subject text not null,
    text text not null,
    file_ids text[] not null,
    at timestamptz not null,
    unfiled bytea,  -- a reply, until it is in the Sent folder
    filing_at timestamptz,
    is_hinted boolean not null,
    primary key (account, key)
);
create index mails_of_thread on ledger.mails (thread_id, at);
create index mails_by_message_id on ledger.mails (message_id_digest);
create index mails_of_address on ledger.mails (address_digest, at);
create index mails_to_hint on ledger.mails (account) where not is_hinted;
create index mails_to_file on ledger.mails (account) where unfiled is not null;
create index mails_with_text on ledger.mails (at) where address is not null;

-- Mail from before an erasure is never collected again.
create table ledger.erased_senders (
    address_digest text not null,
    at timestamptz not null,
    primary key (address_digest, at)
);

alter table ledger.letters
    drop constraint letters_delivery_check,
    add constraint letters_delivery_check check (delivery in (
        'no_receiver', 'pending', 'unknown', 'taken', 'failed', 'withdrawn',
        'posted', 'unconfirmed', 'held', 'refused'));
