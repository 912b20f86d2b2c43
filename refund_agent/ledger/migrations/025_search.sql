-- Staff search for an order by its bare number: 440011 finds LH-440011.
create function ledger.order_number(order_id text) returns text
    language sql immutable parallel safe
    as $$ select ltrim(lower(order_id), 'abcdefghijklmnopqrstuvwxyz#-_/ ') $$;
create index orders_by_number on sandbox.orders (ledger.order_number(order_id));
create index grants_by_order_number on ledger.grants (ledger.order_number(order_id));
create index attempts_by_order_number
    on ledger.attempts (ledger.order_number(ledger.order_named(arguments))) where kind = 'tool';

-- An order also finds the tickets whose case is on it, or whose case is on no order.
create index cases_by_order on ledger.cases (lower(order_id));
