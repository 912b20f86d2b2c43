-- What the shop's files said, row by row. Each import joins all of it afresh into the sandbox's
-- tables, so the order in which files arrive does not matter.
create table sandbox.imported (
    shop text not null references sandbox.shops on delete cascade,
    kind text not null,
    id text not null,
    body text not null,
    primary key (shop, kind, id)
);
