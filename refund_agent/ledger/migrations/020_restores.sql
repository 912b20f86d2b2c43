-- The orders that a run may have acted on before a restore lost the record of that run.
create table ledger.lost_runs (
    run_id text not null,
    order_id text not null,
    primary key (order_id, run_id)
);
