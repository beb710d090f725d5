"""Looking after a lake: maintenance, backups, checks and tags."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Generic, TypeVar

from . import _native
from ._errors import Error, invalid
from ._styles import Style, operation
from ._types import (
    BackedUp,
    Compacted,
    Compaction,
    Flushed,
    Maintained,
    Path,
    Repaired,
    Schedule,
    Seconds,
    completed,
    duration,
    instant,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack


class BaseKeeper(Style):
    def __init__(self, handle: _native.Keeper) -> None:
        self._handle = handle

    @operation
    async def shutdown(self) -> None:
        """Stops the scheduler, after any flush that it has begun. Raises a job's failure that it has not overcome."""
        await self._run(self._handle.shutdown())


K = TypeVar("K", bound=BaseKeeper)


class Upkeep(Style, Generic[K]):
    _upkeep: _native.Upkeep
    _keeper: type[K]

    def maintain(self, **schedule: Unpack[Schedule]) -> K:
        """Flushes, compacts, expires and cleans up in the background, until it is shut down or the lake is closed.

        Meanwhile writes of up to 1,000 rows are inlined. The keywords are `flush_interval`, `flush_rows`, `flush_bytes`,
        `backlog_cap`, `tidy_interval`, `retention` and `file_retention`. Times are seconds or a `timedelta`.
        """
        return self._keeper(self._upkeep.maintain(completed(Schedule, schedule)))

    @operation
    async def maintain_once(self, **schedule: Unpack[Schedule]) -> Maintained:
        """Does each job of `maintain` now, whether it is due or not."""
        return await self._run(self._upkeep.maintain_once(completed(Schedule, schedule)))

    @operation
    async def checkpoint(self) -> Maintained:
        """Flushes, expires, merges, rewrites, cleans up and deletes orphans, each with its defaults."""
        return await self._run(self._upkeep.checkpoint())

    @operation
    async def flush_inlined_data(self) -> list[Flushed]:
        """Moves every table's inlined rows to Parquet."""
        return await self._run(self._upkeep.flush_inlined_data())

    @operation
    async def merge_adjacent_files(self, **files: Unpack[Compaction]) -> list[Compacted]:
        """Merges small files.

        `table`, `filter`, `min_file_size`, `max_file_size`, `max_compacted_files` and `delete_threshold` say which.
        """
        return await self._run(self._upkeep.compact(False, completed(Compaction, files)))

    @operation
    async def rewrite_data_files(self, **files: Unpack[Compaction]) -> list[Compacted]:
        """Copies the live rows of files that have many deleted ones. The keywords are `merge_adjacent_files`'s."""
        return await self._run(self._upkeep.compact(True, completed(Compaction, files)))

    @operation
    async def expire_snapshots(
        self,
        *,
        older_than: datetime | None = None,
        retention: Seconds | None = None,
        versions: Iterable[int] | None = None,
        dry_run: bool = False,
    ) -> list[int]:
        """Forgets snapshots, and returns which. Without a choice, the option `expire_older_than` makes it."""
        older_than = None if older_than is None else instant(older_than)
        choices = older_than, duration("retention", retention), None if versions is None else list(versions)
        given = [choice for choice in choices if choice is not None]
        if len(given) > 1:
            raise invalid("give only one of older_than, retention and versions")
        return await self._run(self._upkeep.expire_snapshots(given[0] if given else None, dry_run))

    async def _delete_files(self, orphans: bool, older_than: datetime | None, all: bool, dry_run: bool) -> list[str]:
        older_than = None if older_than is None else instant(older_than)
        if all and older_than is not None:
            raise invalid("give only one of older_than and all")
        return await self._run(self._upkeep.delete_files(orphans, older_than, all, dry_run))

    @operation
    async def cleanup_old_files(
        self, *, older_than: datetime | None = None, all: bool = False, dry_run: bool = False
    ) -> list[str]:
        """Deletes files that were replaced or whose snapshots expired, and returns their paths."""
        return await self._delete_files(False, older_than, all, dry_run)

    @operation
    async def delete_orphaned_files(
        self, *, older_than: datetime | None = None, all: bool = False, dry_run: bool = False
    ) -> list[str]:
        """Deletes files that a lake wrote and the catalog does not know, and returns their paths."""
        return await self._delete_files(True, older_than, all, dry_run)

    @operation
    async def backup(self, folder: Path) -> BackedUp:
        """Copies the catalog and the files, with all history, to a folder or a URL while writes go on."""
        return await self._run(self._upkeep.backup(folder))

    @operation
    async def verify(self, *, deep: bool = False) -> list[Error]:
        """Checks the catalog and the files, and returns the faults. With `deep` it reads every row."""
        return await self._run(self._upkeep.verify(deep))

    @operation
    async def repair(self, *, backup: Path | None = None, drop_lost: bool = False) -> Repaired:
        """Takes missing and damaged files from a backup. With `drop_lost`, the rows of any others leave the lake."""
        return await self._run(self._upkeep.repair(backup, drop_lost))

    @operation
    async def check_health(self) -> None:
        """Raises if the catalog or the store does not answer, or a job of maintenance is failing."""
        await self._run(self._upkeep.check_health())

    @operation
    async def claim_data_path(self) -> None:
        """Makes this catalog the one that may delete files, once it has taken another's place."""
        await self._run(self._upkeep.claim_data_path())

    @operation
    async def create_tag(self, name: str, snapshot: int) -> None:
        """Names a snapshot, which then never expires."""
        await self._run(self._upkeep.create_tag(name, snapshot))

    @operation
    async def drop_tag(self, name: str) -> None:
        """Removes a tag."""
        await self._run(self._upkeep.drop_tag(name))

    @operation
    async def tags(self) -> dict[str, int]:
        """Each tag with its snapshot."""
        return await self._run(self._upkeep.tags())
