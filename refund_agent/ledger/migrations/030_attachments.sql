-- A file is kept before its ticket is started, so that a history holds only its id.
create table ledger.files (
    file_id text primary key,
    name text not null,
    content_type text not null,
    jpeg bytea,  -- null unless it is an image that could be read
    width integer,
    height integer,
    thumbnail bytea,
    brightness integer,  -- the thumbnail's mean, which narrows the search for a copy
    kept_at timestamptz not null default clock_timestamp(),
    is_attached boolean not null default false
);
create index files_by_brightness on ledger.files (brightness) where brightness is not null;
create index files_never_attached on ledger.files (kept_at) where not is_attached;

create table ledger.attachments (
    run_id text not null references ledger.runs on delete cascade,
    message integer not null,  -- 0 for the ticket
    position integer not null,
    file_id text not null references ledger.files,
    primary key (run_id, message, position)
);
create index attachments_of_file on ledger.attachments (file_id);

-- Two runs that were sent the same photo. Each pair is here both ways round.
create table ledger.same_photos (
    run_id text not null references ledger.runs on delete cascade,
    other_run_id text not null references ledger.runs on delete cascade,
    primary key (run_id, other_run_id)
);
create index same_photos_of_other on ledger.same_photos (other_run_id);
