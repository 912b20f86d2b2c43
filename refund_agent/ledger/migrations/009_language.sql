-- The language that a ticket came with. It wins over the one that a decider names.
alter table ledger.runs add column language text;
