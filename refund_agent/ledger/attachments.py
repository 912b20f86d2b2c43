"""The files that customers send. They are kept here, and never in a workflow's history."""

from collections.abc import Sequence
from datetime import timedelta

from refund_agent.core.attachments import File
from refund_agent.intake.attachments import is_same_photo
from refund_agent.ledger.database import Connection

MAX_FILES_OF_A_RUN = 100
UNATTACHED_KEPT_FOR = timedelta(days=7)  # its ticket may be waiting for a worker
MOST_COPIES_NOTED = 20
BRIGHTNESS_WITHIN = 2

# A run's files as JSON, oldest first. $1 is the run's id.
OF_RUN = """select json_agg(json_build_object(
        'file_id', file_id, 'name', name, 'content_type', content_type, 'message', message,
        'width', width, 'height', height) order by message, position)::text
    from ledger.attachments join ledger.files using (file_id) where run_id = $1"""


async def keep(db: Connection, files: Sequence[File]) -> list[str]:
    """Returns their ids, for a request or a message to carry."""
    for file in files:
        jpeg, width, height, thumbnail, _ = file.picture or (None,) * 5
        await db.execute(
            """insert into ledger.files
                (file_id, name, content_type, jpeg, width, height, thumbnail, brightness)
            values ($1, $2, $3, $4, $5, $6, $7, $8)
            on conflict (file_id) do update set kept_at = default""",
            *(file.file_id, file.name, file.content_type, jpeg, width, height, thumbnail),
            sum(thumbnail) // len(thumbnail) if thumbnail else None,
        )
    return [file.file_id for file in files]


async def attach(db: Connection, run_id: str, message: int, file_ids: list[str]) -> None:
    """Safe to repeat. An id that the ledger lacks, as after an erasure, is passed over."""
    new = await db.fetch(
        """with added as (
            insert into ledger.attachments
            select $1, $2, position, file_id
            from unnest($3::text[]) with ordinality as given (file_id, position)
                join ledger.files using (file_id)
            where position + (select count(*) from ledger.attachments where run_id = $1) <= $4
            on conflict do nothing returning file_id)
        update ledger.files set is_attached = true where file_id in (table added)
        returning thumbnail, brightness""",
        run_id,
        message,
        file_ids,
        MAX_FILES_OF_A_RUN,
    )
    for thumbnail, brightness in new:
        if thumbnail:
            await _note_copies(db, run_id, thumbnail, brightness)


async def images(db: Connection, file_ids: Sequence[str]) -> dict[str, bytes]:
    query = "select file_id, jpeg from ledger.files where file_id = any($1) and jpeg is not null"
    return {row[0]: row[1] for row in await db.fetch(query, list(file_ids))}


async def erase(db: Connection, run_ids: list[str]) -> None:
    """A file stays only if another run was sent it too."""
    query = "delete from ledger.attachments where run_id = any($1) returning file_id"
    await forget(db, [row[0] for row in await db.fetch(query, run_ids)])


async def forget(db: Connection, file_ids: list[str]) -> None:
    await db.execute(
        """delete from ledger.files where file_id = any($1)
            and not exists (select from ledger.attachments where file_id = files.file_id)""",
        file_ids,
    )


async def forget_unattached(db: Connection) -> None:
    """Their ticket was refused, or its sender gave up."""
    query = "delete from ledger.files where not is_attached and kept_at < now() - $1::interval"
    await db.execute(query, UNATTACHED_KEPT_FOR)


async def _note_copies(db: Connection, run_id: str, thumbnail: bytes, brightness: int) -> None:
    """Runs with a claim come first, so that idle tickets cannot crowd them out."""
    alike = await db.fetch(
        """select run_id, thumbnail from ledger.files join ledger.attachments using (file_id)
        where brightness between $2::integer - $3 and $2::integer + $3 and run_id <> $1
        order by exists (select from ledger.grants where run_id = attachments.run_id)
            or exists (select from ledger.changes where run_id = attachments.run_id) desc,
            kept_at desc""",
        run_id,
        brightness,
        BRIGHTNESS_WITHIN,
    )
    others = list(dict.fromkeys(row[0] for row in alike if is_same_photo(thumbnail, row[1])))
    await db.execute(
        """insert into ledger.same_photos
        select $1, other from unnest($2::text[]) as other
        union select other, $1 from unnest($2::text[]) as other on conflict do nothing""",
        run_id,
        others[:MOST_COPIES_NOTED],
    )
