-- Why a run's clock is stopped.
alter table ledger.runs add column waiting_for text
    check (waiting_for in ('approval', 'reply', 'pause', 'gateway', 'worker'));
update ledger.runs set waiting_for = case state
        when 'waiting_for_approval' then 'approval'
        when 'waiting_for_reply' then 'reply'
        else 'pause' end
where state <> 'finished' and clock_stopped_at is not null;

-- No worker could take a run while this upgrade waited for the old ones, so that time is given back.
update ledger.runs set deadline = deadline + (now() - greatest(
        (select max(coalesce(finished_at, started_at)) from ledger.attempts
            where run_id = runs.run_id),
        (select max(at) from ledger.audit where run_id = runs.run_id)))
where state = 'running' and clock_stopped_at is null and deadline is not null;

-- Tells a signal that was sent twice from another one under the same id.
alter table ledger.signals add column digest text;

-- What a worker must not silently lose: the gateway, and the bundled profiles that the shop has
-- replaced. For a ledger of 0.1.0 they are read off its latest refund and runs.
alter table ledger.installation
    add column gateway text not null default 'sandbox',
    add column replaced_profiles text[] not null default '{}';

with latest as (
    select distinct on (profile) profile, terms_id from ledger.runs
    where profile in ('refund', 'billing') and terms_id is not null and shop not like 'scratch:%'
    order by profile, received_at desc
), bundled (profile, policy) as (values
    ('refund', '{"version": "POL-REF-004", "window_days": 30, "approval_hours": 72,
        "reasons_without_approval": ["duplicate", "cancelled"], "limits": {"INR":
        {"without_approval": "1000.00", "cap": "5000.00", "daily_total": "100000.00"}}}'),
    ('billing', '{"version": "POL-BILL-001", "window_days": 30, "approval_hours": 72,
        "reasons_without_approval": ["duplicate", "cancelled", "customer_request"], "limits":
        {"USD": {"without_approval": "149.99", "cap": "500.00", "daily_total": "5000.00"}}}')
)
update ledger.installation set
    gateway = coalesce((
        select gateway from ledger.intents join ledger.grants using (grant_id)
        where shop = 'main' order by created_at desc limit 1), 'sandbox'),
    replaced_profiles = array(
        select profile from latest join ledger.terms using (terms_id) join bundled using (profile)
        where (body::json -> 'policy')::jsonb <> policy::jsonb);
