-- What the books need to know of a record, beyond its amount.

alter table sandbox.orders
    add column origin text not null default 'shop',
    add column other_tender boolean not null default false,
    add column goods_left boolean not null default false,
    add column refunded_amount_minor bigint not null default 0,
    add column outstanding_balance_minor bigint not null default 0;

alter table sandbox.payments
    add column origin text not null default 'shop',
    add column tender text not null default 'card',
    add column marketplace boolean not null default false,
    add column payer text,
    add column described_orders text[] not null default '{}';

alter table sandbox.refunds add column reason text;

-- 0.1.0 kept no payer, tender or fulfilment from an export.
update sandbox.orders set origin = 'old_export',
    refunded_amount_minor = (body::json ->> 'refunded_minor')::bigint
from sandbox.imported where (imported.shop, kind, id) = (orders.shop, 'sales', order_id);

update sandbox.payments set origin = 'old_export'
from sandbox.imported where (imported.shop, kind, id) = (payments.shop, 'charges', payment_id);

update sandbox.payments set origin = 'stand_in' where payment_id = 'shopify_' || order_id;
