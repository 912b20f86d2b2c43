alter table sandbox.orders add column address text;

create table sandbox.customers (
    shop text not null references sandbox.shops on delete cascade,
    customer_id text not null,
    name text,
    address text
);
create unique index customers_by_key on sandbox.customers (shop, ledger.customer_key(customer_id));

-- No import brings back the name or an address of an erased customer.
create function sandbox.drop_order_address() returns trigger language plpgsql as $$
begin
    if exists (select from sandbox.erased_orders
            where (shop, order_id) = (new.shop, new.order_id)) then
        new.address := null;
    end if;
    return new;
end
$$;
create trigger erased_addresses_stay_so before insert or update on sandbox.orders
    for each row when (new.address is not null) execute function sandbox.drop_order_address();

create function sandbox.drop_imported_address() returns trigger language plpgsql as $$
begin
    if exists (select from sandbox.erased_orders where (shop, order_id) = (new.shop, new.id)) then
        new.body := (new.body::jsonb - 'address' #- '{order,address}')::text;
    end if;
    return new;
end
$$;
create trigger erased_addresses_stay_so before insert or update on sandbox.imported
    for each row when (new.kind in ('orders', 'sales') and new.body ~ '"address": ?\{')
    execute function sandbox.drop_imported_address();

create view sandbox.erased_customers as
    select shop, ledger.customer_key(customer_id) as customer_key
    from sandbox.orders join sandbox.erased_orders using (shop, order_id);

create table sandbox.variants (
    shop text not null references sandbox.shops on delete cascade,
    variant_id text not null,
    product_id text not null,
    title text not null,
    price_minor bigint not null check (price_minor >= 0),
    currency text not null,
    options text not null,
    stock integer,  -- null if it is not counted
    -- When an import last changed `stock`. Units that the agent has taken since then come off it.
    counted_at timestamptz not null default clock_timestamp(),
    sku text,
    description text,
    words tsvector generated always as (to_tsvector('english',
        title || ' ' || options || ' ' || coalesce(description, ''))) stored,
    primary key (shop, variant_id)
);
create index variants_of_product on sandbox.variants (shop, product_id);
create index variants_by_sku on sandbox.variants (shop, sku);
create index variants_by_words on sandbox.variants using gin (words);

create function sandbox.note_count() returns trigger language plpgsql as $$
begin
    new.counted_at := clock_timestamp();
    return new;
end
$$;
create trigger counts_are_dated before update on sandbox.variants
    for each row when (new.stock is distinct from old.stock) execute function sandbox.note_count();
