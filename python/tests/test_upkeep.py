"""Imports, maintenance, backups and other formats."""

import gc
import sys
import time
from datetime import UTC, datetime, timedelta

import deltalake
import pytest
import rowlake


def count(lake):
    return lake.sql("SELECT count(*) FROM events").fetchone()[0]


def test_an_import_with_options_and_rejects(lake, tmp_path):
    (tmp_path / "in.csv").write_text("id;kind\n1;-\ntwo;click\n")
    with pytest.raises(rowlake.NotSupportedError, match="delimeter"):
        lake.import_files("events", tmp_path / "in.csv", delimeter=";")
    done = lake.import_files(
        "events", [tmp_path / "in.csv"], delimiter=";", header=True, null=["-"], rejects=tmp_path / "bad.csv"
    )
    assert (done["rows"], done["rejected"], done["created"], done["snapshot"]) == (1, 1, False, lake.current_snapshot())
    assert lake.sql("FROM events").fetchall() == [(1, None)]
    assert "two" in (tmp_path / "bad.csv").read_text()


def test_a_long_import_shows_its_progress(plain, tmp_path, monkeypatch, capsys):
    (tmp_path / "long.csv").write_text("n,word\n" + "1,one\n" * 50_000)
    shares = []
    monkeypatch.setattr(rowlake._waiting, "_TICK_MILLISECONDS", 1)
    assert plain.import_files("long", tmp_path / "long.csv", progress=shares.append)["rows"] == 50_000
    assert shares == sorted(shares)
    assert 0 < shares[-2] <= shares[-1] == 1
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.setattr(rowlake._display, "_QUIET_SECONDS", 0)
    plain.import_files("long", tmp_path / "long.csv")
    assert "%" in capsys.readouterr().err


def test_the_scheduler_flushes_until_it_is_shut_down(lake, tmp_path):
    def wait_for_files(number):
        deadline = time.monotonic() + 60
        while len(list(tmp_path.rglob("*.parquet"))) < number:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    with lake.maintain(flush_interval=0.1, tidy_interval=timedelta(hours=1)):
        lake.append("events", [{"id": 1}])
        wait_for_files(1)
    # One that is not kept goes on too.
    lake.maintain(flush_rows=1)
    gc.collect()
    lake.append("events", [{"id": 2}])
    wait_for_files(2)
    lake.check_health()
    assert (count(lake), lake.metrics()["maintenance_error"]) == (2, None)


def test_each_job_by_hand(lake):
    for id in range(3):
        tagged = lake.append("events", [{"id": id}])
        assert lake.flush_inlined_data() == [{"schema": "main", "table": "events", "rows": 1}]
    assert [(done["files_processed"], done["files_created"]) for done in lake.merge_adjacent_files(table="events")] == [
        (3, 1)
    ]
    lake.sql("DELETE FROM events WHERE id > 0")
    lake.flush_inlined_data()
    assert len(lake.rewrite_data_files(delete_threshold=0.5)) == 1
    lake.create_tag("kept", tagged)
    assert lake.tags() == {"kept": tagged}
    assert lake.expire_snapshots(versions=[1], dry_run=True) == [1]
    expired = lake.expire_snapshots(older_than=datetime.now(UTC))
    assert (1 in expired, tagged in expired) == (True, False)
    lake.drop_tag("kept")
    assert len(lake.cleanup_old_files(all=True)) >= 3
    assert lake.delete_orphaned_files(all=True, dry_run=True) == []
    lake.append("events", [{"id": 7}])
    assert lake.checkpoint()["flushed"][0]["rows"] == 1
    assert lake.maintain_once(retention=0)["expired"]
    lake.claim_data_path()
    assert (count(lake), lake.tags(), lake.verify(deep=True)) == (2, {}, [])


def test_backup_repair_and_restore(lake, tmp_path):
    lake.append("events", [{"id": n} for n in range(100)])
    assert lake.backup(tmp_path / "backup") == {"snapshot": lake.current_snapshot(), "files": 1, "files_copied": 1}
    (file,) = (tmp_path / "files").rglob("*.parquet")
    file.unlink()
    assert (
        [type(fault) for fault in lake.verify()]
        == [type(fault) for fault in lake.repair()["lost"]]
        == [rowlake.CorruptError]
    )
    assert len(lake.repair(backup=tmp_path / "backup")["restored"]) == 1
    with rowlake.restore(tmp_path / "backup", tmp_path / "again.sqlite") as again:
        assert count(lake) == count(again) == 100


def test_exporting_and_adopting(lake):
    lake.append("events", [{"id": n} for n in range(100)])
    exported = lake.export("delta", "events")
    assert deltalake.DeltaTable(exported["location"]).version() == exported["version"]
    assert lake.adopt("iceberg", lake.export("iceberg", "events")["location"], "copy")["rows"] == 100
    assert lake.sql("FROM copy WHERE id = 1").fetchall() == [(1, "view")]
    lake.drop_export("delta", "events")
    with pytest.raises(rowlake.InvalidError, match="hudi"):
        lake.export("hudi", "events")
