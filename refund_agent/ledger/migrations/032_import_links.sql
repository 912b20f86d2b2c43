-- An import joins again only the rows that its files can affect. It finds them through the names
-- of the orders, payments and refunds that each row mentions. A name that a row no longer mentions
-- stays, and only makes a later import read a few more rows.
create table sandbox.imported_links (
    shop text not null references sandbox.shops on delete cascade,
    name text not null,
    kind text not null,
    id text not null,
    primary key (shop, name, kind, id)
);

-- Every import reads these rows: those that its report lists, and those that have no links yet
-- because they are older than this migration.
alter table sandbox.imported add column always_read boolean not null default true;
create index imported_always_read on sandbox.imported (shop) where always_read;
