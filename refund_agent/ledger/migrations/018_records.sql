-- 0.2.0 shared an exported order's discount and tax out over its lines, and kept only the results.
-- So any line of such an order may be an estimate, until the export is imported again.
create function sandbox.as_estimates(lines jsonb) returns jsonb language sql as $$
    select jsonb_agg(
        line || jsonb_build_object('total_between_minor', jsonb_build_array(0, all_minor))
        order by place
    )
    from (
        select line, place, sum((line ->> 'total_minor')::bigint) over () as all_minor
        from jsonb_array_elements(lines) with ordinality as listed (line, place)
    ) as summed
$$;

with marked as (
    update sandbox.imported
    set body = jsonb_set(
        body::jsonb, '{order,lines}', sandbox.as_estimates(body::jsonb #> '{order,lines}')
    )::text
    where case when kind = 'sales' then jsonb_array_length(body::jsonb #> '{order,lines}') > 1 end
    returning shop, id, body::jsonb #>> '{order,lines}' as lines
)
update sandbox.orders set lines = marked.lines
from marked where (orders.shop, orders.order_id) = (marked.shop, marked.id);

drop function sandbox.as_estimates;

-- The gateway has the leg's refund, and waits for the customer to act on its mail.
alter table ledger.intents add column awaits_customer boolean not null default false;
