-- JSON is kept as text: jsonb reorders keys, and model turns must go back byte for byte.

create table ledger.installation (
    only_row boolean primary key default true check (only_row),
    installation_id uuid not null default gen_random_uuid(),
    paused boolean not null default false
);
insert into ledger.installation default values;

-- Runs share their frozen terms, keyed by a hash of the content.
create table ledger.terms (
    terms_id text primary key,
    body text not null
);

-- The profiles that workers have loaded, so that a starter needs no copy of their folders.
create table ledger.profiles (
    name text primary key,
    rungs integer[] not null
);

create table ledger.runs (
    run_id text primary key,
    request_id text not null unique,
    request_hash text not null,
    ticket text not null,
    customer_id text not null,
    workspace text,
    profile text not null,
    rung integer,
    dry_run boolean not null,
    received_at timestamptz not null default clock_timestamp(),
    as_of timestamptz check (as_of is null or dry_run),
    shop text,
    terms_id text references ledger.terms,
    state text not null default 'running'
        check (state in ('running', 'waiting_for_approval', 'waiting_for_reply', 'finished')),
    status text check ((status is not null) = (state = 'finished')),
    stopping boolean not null default false,
    deadline timestamptz,
    clock_stopped_at timestamptz,
    steps integer not null default 0,
    model_calls integer not null default 0,
    tool_calls integer not null default 0,
    tokens bigint not null default 0,
    report text,
    closed_at timestamptz
);
create index runs_newest on ledger.runs (received_at desc);
create index runs_open on ledger.runs (received_at) where state <> 'finished';
create index runs_of_customer on ledger.runs (customer_id);

create table ledger.attempts (
    attempt_id bigint generated always as identity primary key,
    run_id text not null references ledger.runs,
    call_id text not null,
    kind text not null check (kind in ('model', 'tool', 'gate')),
    name text not null,
    attempt integer not null,
    arguments text not null,
    debited boolean not null,
    tokens bigint not null,  -- reserved at first, then as billed
    cost_microusd bigint,
    outcome text not null default 'dispatched'
        check (outcome in ('dispatched', 'ok', 'error', 'unknown')),
    result text,
    final boolean not null default false,  -- the result that the run goes on with
    started_at timestamptz not null default clock_timestamp(),
    finished_at timestamptz,
    unique (run_id, call_id, kind, name, attempt)
);
create unique index attempts_one_result on ledger.attempts (run_id, call_id, kind, name) where final;

create table ledger.intents (
    intent_id text primary key,
    run_id text not null references ledger.runs,
    call_id text not null,
    shop text not null,
    gateway text not null,
    customer_id text not null,
    order_id text not null,
    payment_id text not null,
    amount_minor bigint not null check (amount_minor > 0 or state = 'denied'),
    currency text not null,
    reason text not null,
    state text not null check (state in (
        'draft', 'awaiting_approval', 'approved', 'dispatched', 'unknown', 'processing',
        'succeeded', 'failed', 'denied', 'rejected', 'expired', 'cancelled')),
    policy_version text not null,
    order_payments text[] not null,
    needs_approval boolean not null,
    verdict text not null,
    denial text,
    owed_minor bigint not null,
    detail text not null default '',
    approver text,
    decided_at timestamptz,
    sends integer not null default 0,
    first_sent_at timestamptz,
    refund_id text,
    verified_at timestamptz,
    resolved_by text,
    created_at timestamptz not null,
    expires_at timestamptz not null,
    moved_at timestamptz not null default clock_timestamp(),
    checked_at timestamptz,
    unique (run_id, call_id),
    constraint sent_only_when_approved check (sends = 0 or not needs_approval or approver is not null)
);
create index intents_on_order on ledger.intents (shop, order_id);
create index intents_unapproved on ledger.intents (shop, currency, created_at) where not needs_approval;
create index intents_open on ledger.intents (state, created_at)
    where state in ('awaiting_approval', 'dispatched', 'unknown', 'processing');
create index intents_sent on ledger.intents (moved_at) where sends > 0;

-- Every signal that a run took, counted or not. The counted `customer_message`s are the
-- customer's later messages.
create table ledger.signals (
    position bigint generated always as identity,
    run_id text not null references ledger.runs,
    signal_id text not null,
    name text not null,
    sender text,
    text text,
    counted boolean not null,
    reason text not null,
    received_at timestamptz not null default clock_timestamp(),
    primary key (run_id, signal_id)
);

create table ledger.questions (
    run_id text not null references ledger.runs,
    call_id text not null,
    text text not null,
    messages_heard integer not null,
    asked_at timestamptz not null default clock_timestamp(),
    expires_at timestamptz not null,
    primary key (run_id, call_id)
);

create table ledger.approvers (
    name text primary key,
    public_key text not null,
    limits_minor text not null,
    added_at timestamptz not null default clock_timestamp(),
    revoked_at timestamptz
);

create table ledger.cases (
    case_id bigint generated always as identity primary key,
    kind text not null,
    subject text not null,  -- the run or the intent that it is about
    run_id text not null references ledger.runs,
    detail text not null,
    opened_at timestamptz not null default clock_timestamp(),
    handled_at timestamptz,
    handled_by text,
    note text,
    unique (kind, subject)
);
create index cases_open on ledger.cases (opened_at) where handled_at is null;
create index cases_of_run on ledger.cases (run_id);

-- Holds ids, states and staff names, and never a customer's text: nothing can be erased from it.
create table ledger.audit (
    audit_id bigint generated always as identity primary key,
    at timestamptz not null default clock_timestamp(),
    event text not null,
    run_id text,
    detail text not null
);
create index audit_of_run on ledger.audit (run_id);

create function ledger.refuse_change() returns trigger language plpgsql as $$
begin
    raise exception 'the audit trail is append-only';
end
$$;
create trigger audit_is_append_only before update or delete or truncate on ledger.audit
    for each statement execute function ledger.refuse_change();
