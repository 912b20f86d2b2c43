-- Each letter that the agent released, or that staff sent.
create table ledger.letters (
    run_id text not null references ledger.runs,
    kind text not null check (kind in ('reply', 'question', 'notice', 'staff')),
    -- Tells a run's letters of one kind apart, so that each is recorded once: a question's call
    -- id, a notice's occasion, or the position of a reply by staff.
    key text not null,
    text text not null,
    sent_by text check ((sent_by is not null) = (kind = 'staff')),
    in_own_words boolean not null default false,  -- staff wrote it, rather than send a draft
    question_id text,  -- the call id of the question that this letter put to the customer
    sent_at timestamptz not null default clock_timestamp(),
    delivery text not null check (delivery in (
        'no_receiver', 'pending', 'unknown', 'taken', 'failed', 'withdrawn',
        'posted', 'held', 'refused')),
    primary key (run_id, kind, key)
);

create function ledger.refuse_rewrite() returns trigger language plpgsql as $$
begin
    raise exception 'a letter that was sent is never rewritten';
end
$$;
create trigger letters_are_kept
    before delete or truncate
        or update of run_id, kind, key, sent_by, in_own_words, question_id, sent_at
    on ledger.letters for each statement execute function ledger.refuse_rewrite();
create trigger letters_lose_text_only_to_erasure before update of text on ledger.letters
    for each row when (new.text not in (old.text, '[erased]'))
    execute function ledger.refuse_rewrite();

-- Since when the run's question or reply has waited for staff to send it.
alter table ledger.runs add column draft_since timestamptz;
create index runs_with_draft on ledger.runs (draft_since) where draft_since is not null;

-- Postgres reads no field of a JSON text that holds a NUL anywhere.
create function ledger.readable(body text) returns json language sql immutable
    as $$ select replace(body, '\u0000', '\ufffd')::json $$;

-- Earlier releases recorded only what a helpdesk posted, and what a webhook did not take.
with asked as (
    select distinct run_id, ledger.readable(detail) ->> 'call_id' as call_id
    from ledger.audit
    where case when event = 'question_asked'
        then ledger.readable(detail) ->> 'draft' is distinct from 'true' end),
sending as materialized (
    select terms_id from ledger.terms where ledger.readable(body) ->> 'send_replies' = 'true'),
earlier (run_id, kind, key, text, sent_by, in_own_words, question_id, sent_at, post_key) as (
    select run_id, 'staff', position::text, text, sent_by, in_own_words,
        (select call_id from ledger.questions join ledger.runs using (run_id)
            where run_id = replies.run_id and asked_at < sent_at
                and sent_at < coalesce(closed_at, 'infinity')
            order by asked_at desc limit 1),
        sent_at, 'staff:' || run_id || ':' || position
    from ledger.replies
    union all
    select run_id, 'reply', '', ledger.readable(report) ->> 'customer_message', null, false, null,
        closed_at, 'finished:' || run_id
    from ledger.runs
    where not dry_run and case when report ~ '"ready_to_send": ?true'
        then ledger.readable(report) ->> 'ready_to_send' = 'true' end
    union all
    select run_id, 'question', call_id, text, null, false, call_id,
        asked_at, 'question:' || run_id || ':' || call_id
    from ledger.questions join asked using (run_id, call_id)
        join ledger.runs using (run_id) join sending using (terms_id))
insert into ledger.letters
select run_id, kind, earlier.key, text, sent_by, in_own_words, question_id, sent_at,
    case
        when posts.public then 'posted'
        when not posts.public then 'held'
        when not announced then 'no_receiver'
        when exists (
            select from ledger.undelivered as lost
            where lost.run_id = earlier.run_id and receiver = 'webhook'
                and ledger.readable(event) ->> 'type' = case kind
                    when 'staff' then 'reply.sent' when 'reply' then 'run.finished'
                    else 'question.asked' end
                and earlier.key = coalesce(
                    ledger.readable(event) #>> '{detail,position}',
                    ledger.readable(event) #>> '{detail,call_id}', '')
        ) then 'failed'
        else 'unknown'
    end
from earlier join ledger.runs using (run_id)
    left join ledger.helpdesk_posts as posts
        on (posts.thread_id, posts.key) = (runs.thread_id, post_key);

-- Nothing shows whether staff dealt with an older reply, so only open questions join the queue.
update ledger.runs set draft_since = latest.asked_at
from (
    select distinct on (run_id) run_id, call_id, asked_at
    from ledger.questions order by run_id, asked_at desc) as latest
where runs.run_id = latest.run_id and state = 'waiting_for_reply' and not exists (
    select from ledger.letters where run_id = latest.run_id and question_id = latest.call_id);

drop function ledger.readable;
drop table ledger.replies;
