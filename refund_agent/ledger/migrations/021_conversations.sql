-- False for the agent's draft, sent unchanged.
alter table ledger.replies add column in_own_words boolean not null default true;

-- What a helpdesk shows of a conversation: staff answered in their own words, someone wrote
-- anything else, or the ticket was solved.
create table ledger.conversation_events (
    thread_id text not null,
    kind text not null check (kind in ('answered', 'written', 'solved')),
    at timestamptz not null,
    primary key (thread_id, kind, at)
);

-- A poll can find thousands of changed tickets at once, so those are read at a steady pace.
alter table ledger.helpdesk_hints add column polled boolean not null default false;
create unique index helpdesk_hints_polled on ledger.helpdesk_hints (thread_id) where polled;
alter table ledger.helpdesks add column next_read_at timestamptz not null default now();
