-- What each change to an order or an account does. Its action, its grant or its offer says how far
-- it has got, so it keeps no state of its own until it is made.
create table ledger.changes (
    change_id text primary key,  -- also the id of the action that makes it
    run_id text not null references ledger.runs,
    call_id text not null,
    kind text not null,
    shop text not null,
    gateway text not null,
    mode text check (mode in ('test', 'live')),
    customer_id text not null,
    order_id text,
    currency text,
    value_minor bigint not null check (value_minor >= 0),
    given_minor bigint not null check (given_minor >= 0),
    effects text not null,
    variant_ids text[] not null,  -- those whose stock it takes
    created_at timestamptz not null,

    progress text not null default '{}',
    progressed_at timestamptz,
    is_open boolean not null,  -- a return or a balance is still to be seen through
    checked_at timestamptz
);
create index changes_of_customer on ledger.changes (ledger.customer_key(customer_id), shop);
create index changes_of_run on ledger.changes (run_id);
create index changes_by_variant on ledger.changes using gin (variant_ids);
create index changes_that_give on ledger.changes (created_at) where given_minor > 0;
create index changes_open on ledger.changes (checked_at nulls first) where is_open;

alter table ledger.actions
    drop constraint actions_run_id_digest_key,  -- a call may repeat one that was since undone
    add column order_id text,
    add column value_minor bigint not null default 0,
    add column currency text,
    add column card text,
    add column facts_if_made text not null default '[]',
    add column terms text not null default '',
    add column hands_over boolean not null default false;
create index actions_of_run on ledger.actions (run_id);

alter table ledger.grants
    add column paid_to text not null default 'original'
        check (paid_to in ('original', 'store_credit')),
    add column edit_id text,
    add column edit_summary text not null default '';
create index grants_of_edit on ledger.grants (edit_id) where edit_id is not null;

alter table sandbox.refunds add column "to" text not null default 'original';

-- A question with `terms` is an offer.
alter table ledger.questions
    add column terms text,  -- a digest for each call that it covers
    add column play_money boolean not null default false,
    add column out_at timestamptz,  -- since when it has been the last thing put to the customer
    add column outcome text check (outcome in ('agreed', 'dropped', 'expired')),
    add column agreed_through integer,  -- how many messages the run had once it was agreed
    add column passed_over integer[] not null default '{}';  -- those the decider need not read

-- The order whose change a run sees through. Such a run has no ticket and no model.
alter table ledger.runs add column follows text;
