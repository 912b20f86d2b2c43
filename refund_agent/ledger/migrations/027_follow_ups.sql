alter table ledger.cases
    add column urgent boolean not null default false,
    add column conversation text;  -- the thread whose later messages join this hand-over case

-- A thread may already have several open hand-overs. Later messages join the oldest.
update ledger.cases set conversation = thread_id
from (
    select thread_id, min(case_id) as oldest from ledger.cases join ledger.runs using (run_id)
    where kind = 'handed_over' and handled_at is null and thread_id is not null
        and asked_by is null
    group by 1) as threads
where case_id = oldest;
create unique index cases_one_per_conversation on ledger.cases (conversation)
    where handled_at is null and conversation is not null;

-- The runs that ended while their thread had an open hand-over case.
create table ledger.follow_ups (
    run_id text primary key references ledger.runs,
    case_id bigint not null references ledger.cases,
    detail text,  -- what the run left for a person; null if it left nothing
    cause text,
    order_id text,
    amount_minor bigint,  -- only for money that neither the case nor another follow-up names
    currency text,
    joined_at timestamptz not null default clock_timestamp()
);
create index follow_ups_of_case on ledger.follow_ups (case_id, joined_at);

-- An approver's words for the customer.
alter table ledger.signals add column tell text;

-- Each run reads its customer's latest tickets.
drop index ledger.runs_of_customer;
create index runs_of_customer on ledger.runs (ledger.customer_key(customer_id), received_at);
