-- A grant is one decision to refund. Its legs, one for each payment, are the intents.

create table ledger.grants (
    grant_id text primary key,
    run_id text not null references ledger.runs,
    call_id text not null,
    repeat_call_ids text[] not null default '{}',  -- later calls that asked for it again
    asked_by text,  -- a member of staff; null for the agent
    supersedes text unique references ledger.grants,  -- the grant that an approver lowered to this
    shop text not null,
    customer_id text not null,
    order_id text not null,
    reason text not null,
    items text not null default '[]',
    currency text not null,
    total_minor bigint not null,
    shipping_minor bigint not null default 0,  -- within the total
    fee_minor bigint not null default 0,  -- already taken off the total
    policy_version text not null,
    order_payments text[] not null,
    denial text,
    owed_minor bigint not null,
    still_owed_minor bigint not null,
    doubts text not null default '[]',
    messages_seen integer not null default 0,
    approval_lasts interval not null,
    created_at timestamptz not null
);
create unique index grants_one_for_a_call on ledger.grants (run_id, call_id) where supersedes is null;
create index grants_of_run on ledger.grants (run_id);
create index grants_on_order on ledger.grants (shop, order_id);

insert into ledger.grants (grant_id, run_id, call_id, shop, customer_id, order_id, reason, currency,
    total_minor, policy_version, order_payments, denial, owed_minor, still_owed_minor,
    messages_seen, approval_lasts, created_at)
select 'rg_' || substr(intent_id, 4), run_id, call_id, shop, customer_id, order_id, reason, currency,
    amount_minor, policy_version,
    case when gateway = 'sandbox' then '{}' else order_payments end,
    denial, owed_minor,
    case when reason = 'customer_request' then 0
        when denial is not null then owed_minor
        else greatest(0, owed_minor - amount_minor) end,
    0, expires_at - coalesce(decided_at, created_at), created_at
from ledger.intents;

-- What the decider had read by its latest turn. An approval of 0.1.0 vouches for no message.
update ledger.grants set messages_seen = coalesce((
        select max(substring(result from '"messages_heard":(\d+)\},"reply":')::integer)
        from ledger.attempts where run_id = grants.run_id and kind = 'model' and final), 0)
where run_id in (select run_id from ledger.runs where state <> 'finished');

alter table ledger.intents
    add column grant_id text references ledger.grants,
    add column position integer not null default 0,
    add column tender text not null default 'card' check (tender in ('card', 'gift_card', 'manual')),
    add column mode text check (mode in ('test', 'live')),  -- null where 0.1.0 did not record it
    add column last_sent_at timestamptz,
    add column gave_up boolean not null default false,
    add column times_resolved integer not null default 0;

update ledger.intents set grant_id = 'rg_' || substr(intent_id, 4),
    mode = case when gateway = 'sandbox' then 'test' end,
    times_resolved = (resolved_by is not null)::integer,
    last_sent_at = (select max(started_at) from ledger.attempts
        where (run_id, call_id, kind, name)
            = (intents.run_id, intents.call_id, 'gate', 'issue_refund'));

-- 0.1.0 left a resend that had not reported back as unknown.
update ledger.intents set state = 'dispatched' where state = 'unknown' and exists (
    select from ledger.attempts join ledger.runs using (run_id)
    where (run_id, call_id, started_at) = (intents.run_id, intents.call_id, intents.last_sent_at)
        and finished_at is null and runs.state <> 'finished');

update ledger.intents set gave_up = true from ledger.runs
where runs.run_id = intents.run_id and runs.state = 'finished'
    and intents.state in ('dispatched', 'unknown');

update sandbox.refunds set reason = intents.reason
from ledger.intents where intents.intent_id = refunds.intent_id;

alter table ledger.intents
    alter column grant_id set not null,
    add unique (grant_id, position),
    drop column run_id, drop column call_id, drop column shop, drop column customer_id,
    drop column order_id, drop column currency, drop column reason, drop column policy_version,
    drop column order_payments, drop column denial, drop column owed_minor, drop column created_at,
    drop constraint intents_state_check,
    add constraint known_state check (state in (
        'draft', 'awaiting_approval', 'approved', 'by_hand', 'dispatched', 'unknown', 'processing',
        'succeeded', 'failed', 'denied', 'rejected', 'expired', 'cancelled')),
    add constraint approved_by_someone
        check (state not in ('approved', 'by_hand') or not needs_approval or approver is not null),
    add constraint sends_fit_the_state check (case
        when state in ('dispatched', 'unknown', 'processing') then sends > 0
        when state in ('succeeded', 'failed') then sends > 0 or resolved_by is not null
        else sends = 0 end),
    add constraint only_cards_are_sent check (tender = 'card' or sends = 0);

create index intents_of_payment on ledger.intents (payment_id);
create index intents_unattended on ledger.intents (coalesce(first_sent_at, moved_at))
    where not needs_approval;
create index intents_open on ledger.intents (state) where state in (
    'awaiting_approval', 'approved', 'by_hand', 'dispatched', 'unknown', 'processing');

-- A copy of `MOVES` in refund_agent/money/machine.py. A test holds the two together.
create table ledger.moves (
    from_state text,
    to_state text,
    primary key (from_state, to_state)
);
insert into ledger.moves
select from_state, unnest(to_states::text[]) from (values
    ('awaiting_approval', '{approved, rejected, expired, cancelled}'),
    ('approved', '{awaiting_approval, dispatched, by_hand, denied, expired, cancelled}'),
    ('by_hand', '{succeeded, failed}'),
    ('dispatched', '{approved, unknown, processing, succeeded, failed}'),
    ('unknown', '{approved, dispatched, processing, succeeded, failed}'),
    ('processing', '{succeeded, failed}'),
    ('succeeded', '{unknown, failed}'),
    ('failed', '{processing, succeeded}')
) as listed (from_state, to_states);

create function ledger.guard_leg() returns trigger language plpgsql as $$
begin
    if tg_op = 'INSERT' then
        if new.state not in ('draft', 'denied', 'awaiting_approval', 'approved') then
            raise check_violation using message = format('a leg cannot begin as %s', new.state);
        end if;
    elsif (new.intent_id, new.grant_id, new.position, new.payment_id, new.amount_minor, new.tender,
            new.gateway, new.mode)
        is distinct from (old.intent_id, old.grant_id, old.position, old.payment_id,
            old.amount_minor, old.tender, old.gateway, old.mode) then
        raise check_violation using message = 'a leg keeps its key, payment, amount and gateway';
    elsif old.needs_approval and not new.needs_approval then
        raise check_violation using message = 'a leg that needs approval goes on needing it';
    elsif new.state <> old.state and not exists (
            select from ledger.moves where (from_state, to_state) = (old.state, new.state)) then
        raise check_violation
            using message = format('a leg cannot go from %s to %s', old.state, new.state);
    end if;
    return new;
end
$$;
create trigger legs_are_guarded before insert or update on ledger.intents
    for each row execute function ledger.guard_leg();

create function ledger.check_total() returns trigger language plpgsql as $$
declare
    checked text := coalesce(new.grant_id, old.grant_id);
begin
    if exists (select from ledger.grants where grant_id = checked and total_minor is distinct from
            (select sum(amount_minor) from ledger.intents where grant_id = checked)) then
        raise check_violation using message = 'the legs of a grant must add up to its total';
    end if;
    return null;
end
$$;
create constraint trigger legs_add_up after insert or delete on ledger.intents
    deferrable initially deferred for each row execute function ledger.check_total();

create function ledger.guard_grant() returns trigger language plpgsql as $$
begin
    if to_jsonb(new) - '{doubts, messages_seen, repeat_call_ids}'::text[]
            <> to_jsonb(old) - '{doubts, messages_seen, repeat_call_ids}'::text[] then
        raise check_violation using message = 'what a grant decided cannot be changed';
    end if;
    return new;
end
$$;
create trigger grants_are_guarded before update on ledger.grants
    for each row execute function ledger.guard_grant();

-- A refund can need a person a second time, but has one open case of a kind.
alter table ledger.cases drop constraint cases_kind_subject_key;
create unique index cases_one_open on ledger.cases (kind, subject) where handled_at is null;
create index cases_about on ledger.cases (subject);

-- Kept when the name is added anew, since what it approved before stays void.
alter table ledger.approvers add column last_revoked_at timestamptz;
update ledger.approvers set last_revoked_at = (
    select max(at) from ledger.audit where event = 'approver_revoked'
        and case when event = 'approver_revoked' then detail::json ->> 'name' end = approvers.name);
