alter table sandbox.orders
    add column edited_at timestamptz,
    add column time_zone text;
