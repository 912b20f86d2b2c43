-- Refunds that staff paid by hand, and that Shopify has not been told of since.
create index intents_to_record on ledger.intents (moved_at)
    where gateway = 'shopify' and tender = 'manual' and state = 'succeeded'
        and (checked_at is null or checked_at < moved_at);
