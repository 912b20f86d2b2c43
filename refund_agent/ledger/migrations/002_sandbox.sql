-- The shop's records, and the sandbox gateway's. No key ties them to the ledger, and no
-- transaction touches both.
create schema sandbox;

create table sandbox.shops (
    shop text primary key
);

create table sandbox.orders (
    shop text not null references sandbox.shops on delete cascade,
    order_id text not null,
    customer_id text not null,
    status text not null,
    total_minor bigint not null check (total_minor >= 0),
    currency text not null,
    placed_at timestamptz not null,
    note text,
    primary key (shop, order_id)
);
create index orders_of_customer on sandbox.orders (shop, customer_id, placed_at desc);

create table sandbox.payments (
    shop text not null references sandbox.shops on delete cascade,
    payment_id text not null,
    order_id text not null,
    amount_minor bigint not null check (amount_minor >= 0),
    currency text not null,
    status text not null,
    captured_at timestamptz,
    disputed boolean not null,
    primary key (shop, payment_id)
);
create index payments_of_order on sandbox.payments (shop, order_id);

create table sandbox.refunds (
    shop text not null references sandbox.shops on delete cascade,
    refund_id text not null,
    payment_id text not null,
    amount_minor bigint not null check (amount_minor >= 0),
    currency text not null,
    status text not null,
    created_at timestamptz not null,
    note text,
    intent_id text unique,  -- the idempotency key of a refund made here
    settles_at timestamptz,
    primary key (shop, refund_id)
);
create index refunds_of_payment on sandbox.refunds (shop, payment_id);
