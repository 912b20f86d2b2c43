-- An approval is for one round of a request. Voiding it begins the next round.
alter table ledger.intents add column round integer not null default 1;
alter table ledger.actions add column round integer not null default 1;

-- The audit trail shows each time that an approved request went back to waiting.
create temporary table voided on commit drop as
select coalesce(facts ->> 'intent_id', facts ->> 'action_id') as id, count(*) as times
from (
    -- Postgres cannot read JSON that holds an escaped NUL or half a surrogate pair.
    select replace(detail, '\u', 'u')::json as facts from ledger.audit
    where event in ('refund_awaiting_approval', 'action_awaiting_approval')
) as waits
where facts ->> 'was' = 'approved'
group by 1;
update ledger.intents set round = 1 + times from voided where id = intent_id;
update ledger.actions set round = 1 + times from voided where id = action_id;

-- Whichever worker voids an approval, the round moves on.
create function ledger.next_round() returns trigger language plpgsql as $$
begin
    new.round := old.round + 1;
    return new;
end
$$;
create trigger legs_count_rounds before update on ledger.intents for each row
    when (old.state = 'approved' and old.approver is not null and new.state = 'awaiting_approval')
    execute function ledger.next_round();
create trigger actions_count_rounds before update on ledger.actions for each row
    when (old.state = 'approved' and old.approver is not null and new.state = 'awaiting_approval')
    execute function ledger.next_round();
