-- An approver's token is sealed under a key that only their browser holds, so a copy of this
-- table lets nobody sign in or approve.
create table ledger.signins (
    key_hash text primary key,
    name text not null references ledger.approvers,
    public_key text not null,  -- as at sign-in: adding the approver anew ends the sign-in
    sealed_token text not null,
    expires_at timestamptz not null
);

-- The overview reads only its own days, however long the ledger is.
create index runs_closed on ledger.runs (closed_at) include (status, shop) where not dry_run;
create index runs_on_trial on ledger.runs (run_id) include (dry_run)
    where dry_run or shop like 'scratch:%';
create index attempts_billed on ledger.attempts (started_at) include (run_id, cost_microusd)
    where kind = 'model' and tokens > 0;
create index intents_accepted on ledger.intents (first_sent_at)
    where state in ('processing', 'succeeded');
