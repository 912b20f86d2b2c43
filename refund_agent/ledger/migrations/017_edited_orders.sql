alter table sandbox.orders
    add column edited_at timestamptz,
    add column time_zone text;

-- A refund of goods that have not shipped stops them, or has staff stop them.
alter table ledger.grants
    add column to_stop text not null default '[]',
    add column stop_by_hand boolean not null default false;
alter table ledger.grants disable trigger grants_are_guarded;
update ledger.grants set stop_by_hand = true
    where reason = 'unshipped' and not cancels_order and asked_by is null;
-- An open run's request for items may be for unshipped ones, unless its order shows otherwise.
update ledger.grants set stop_by_hand = true, to_stop = items
    where reason = 'customer_request' and items <> '[]'
        and run_id in (select run_id from ledger.runs where status is null)
        and not exists (select from sandbox.orders
            where (shop, order_id) = (grants.shop, grants.order_id)
                and (goods_left or shipments <> '[]' or status in ('shipped', 'delivered')));
alter table ledger.grants enable trigger grants_are_guarded;

-- A ticket that is handed over may be about more orders than the one that its case shows.
alter table ledger.cases add column other_order_ids text[] not null default '{}';
