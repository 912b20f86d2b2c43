-- The orders that a run may have acted on before a restore lost the record of that run.
create table ledger.lost_runs (
    run_id text not null,
    order_id text not null,
    primary key (order_id, run_id)
);

-- A ledger can lose writes only between two lives. Restoring a dump gives the database or its tables
-- new object ids, which are the first word. A failover, a point-in-time recovery or a disk snapshot
-- starts another server, whose start time is the second word.
create function ledger.life() returns text language sql stable as $$
    select format('%s/%s %s', oid, to_regclass('ledger.installation')::oid,
        extract(epoch from pg_postmaster_start_time()))
    from pg_database where datname = current_database()
$$;
-- The life in which a worker last compared the ledger with Temporal.
alter table ledger.installation add column checked_life text;

-- What a restore must not undo. Temporal keeps a copy of each note, under the note's number.
create table ledger.notes (
    note_id uuid primary key default gen_random_uuid(),
    body text not null,
    written_at timestamptz not null default clock_timestamp(),
    number bigint unique,  -- null until Temporal has the note
    pending boolean not null default false  -- it came back from Temporal, and is yet to be applied
);
create index notes_pending on ledger.notes (number) where pending;

-- The orders of erased customers. Triggers drop the notes of these orders and of their refunds, so
-- that no import and no read of the shop's endpoint brings a note back.
create table sandbox.erased_orders (
    shop text not null,
    order_id text not null,
    primary key (shop, order_id)
);
create view sandbox.erased_payments as
    select shop, payment_id from sandbox.payments join sandbox.erased_orders using (shop, order_id);

create function sandbox.drop_order_note() returns trigger language plpgsql as $$
begin
    if exists (select from sandbox.erased_orders
            where (shop, order_id) = (new.shop, new.order_id)) then
        new.note := null;
    end if;
    return new;
end
$$;
create trigger erased_notes_stay_so before insert or update on sandbox.orders
    for each row when (new.note is not null) execute function sandbox.drop_order_note();

create function sandbox.drop_refund_note() returns trigger language plpgsql as $$
begin
    if exists (select from sandbox.erased_payments
            where (shop, payment_id) = (new.shop, new.payment_id)) then
        new.note := null;
    end if;
    return new;
end
$$;
create trigger erased_notes_stay_so before insert or update on sandbox.refunds
    for each row when (new.note is not null) execute function sandbox.drop_refund_note();

-- The same JSON text, with null for each note in it.
create function ledger.without_note_fields(body text) returns text language sql immutable
    as $$ select regexp_replace(body, '"note": ?"([^"\\]|\\.)*"', '"note":null', 'g') $$;

create function sandbox.drop_imported_note() returns trigger language plpgsql as $$
begin
    if new.kind in ('orders', 'sales') and exists (select from sandbox.erased_orders
            where (shop, order_id) = (new.shop, new.id))
        or new.kind = 'refunds' and exists (select from sandbox.erased_payments
            where (shop, payment_id) = (new.shop, new.body::json ->> 'payment_id')) then
        new.body := ledger.without_note_fields(new.body);
    end if;
    return new;
end
$$;
create trigger erased_notes_stay_so before insert or update on sandbox.imported
    for each row when (new.body ~ '"note": ?"') execute function sandbox.drop_imported_note();

-- Postgres writes these notes itself, so no way of making such a change can leave its note out.
-- The bodies are the records in ledger/notes.py.
create function ledger.note_approver() returns trigger language plpgsql as $$
begin
    insert into ledger.notes (body) values (case when new.revoked_at is not null
        then json_build_object('kind', 'revoked', 'public_key', new.public_key)
        else json_build_object('kind', 'daily_limit_set', 'public_key', new.public_key,
            'daily_minor', new.daily_minor::json) end);
    return null;
end
$$;
create trigger lost_rights_are_noted after update on ledger.approvers for each row
    when (old.revoked_at is null
        and (new.revoked_at is not null or new.daily_minor <> old.daily_minor))
    execute function ledger.note_approver();

create function ledger.note_resolution() returns trigger language plpgsql as $$
begin
    if tg_table_name = 'actions' then
        insert into ledger.notes (body) values (json_build_object('kind', 'resolved',
            'key', new.action_id, 'made', new.state = 'succeeded', 'run_id', new.run_id));
    else
        insert into ledger.notes (body) select json_build_object('kind', 'resolved',
            'key', new.intent_id, 'made', new.state = 'succeeded', 'run_id', run_id,
            'order_id', order_id)
        from ledger.grants where grant_id = new.grant_id;
    end if;
    return null;
end
$$;
create trigger resolutions_are_noted after update on ledger.intents for each row
    when (new.times_resolved > old.times_resolved) execute function ledger.note_resolution();
create trigger resolutions_are_noted after update on ledger.actions for each row
    when (new.times_resolved > old.times_resolved) execute function ledger.note_resolution();
