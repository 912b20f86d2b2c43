-- Any change that pays no refund is kept as actions: one row for each step of its plan.
alter table ledger.actions
    add column kind text not null default 'action',
    add column position integer not null default 0;
