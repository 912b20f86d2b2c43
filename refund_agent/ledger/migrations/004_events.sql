-- Whether the worker that opened a run had somewhere to send its events.
alter table ledger.runs add column announced boolean not null default false;
alter table ledger.runs add column erased_at timestamptz;

-- An event waits here, committed with the change that it tells of, until Temporal has it.
create table ledger.outbox (
    event_id uuid primary key default gen_random_uuid(),
    event text not null,
    run_id text not null,
    detail text not null,
    at timestamptz not null default clock_timestamp()
);

-- Kept only while a daily ceiling is set.
create table ledger.model_spend (
    day date primary key,
    microusd bigint not null
);
