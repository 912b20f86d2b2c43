-- The names of the variables that the last worker had, and that the next one must not lack.
-- Their values are never stored, as most are secrets.
alter table ledger.installation add column kept_variables text[] not null default '{}';
