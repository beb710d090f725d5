"""The wheel: its command, its types, what it needs, and the Python of the manual and the examples."""

import importlib.metadata
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import rowlake

TOP = Path(__file__).parents[2]
COMMAND = Path(sys.executable).with_name("rowlake")


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300, check=False)


def test_it_is_one_wheel_for_each_python_and_needs_nothing(tmp_path):
    wheel = importlib.metadata.distribution("rowlake")
    assert "Tag: cp310-abi3-" in wheel.read_text("WHEEL")
    assert all("extra ==" in requirement for requirement in wheel.requires)
    code = """
import sys, rowlake
with rowlake.temporary() as lake:
    lake.sql("CREATE TABLE t (n INT)")
    lake.append("t", [{"n": 1}])
    print(lake.sql("SELECT n, DATE '2026-01-01' FROM t").fetchall(), {"asyncio", "numpy", "typing_extensions"} & {*sys.modules})
"""
    assert run(sys.executable, "-c", code, cwd=tmp_path).stdout == "[(1, datetime.date(2026, 1, 1))] set()\n"


def test_the_command(tmp_path):
    assert run(COMMAND, "--version", cwd=tmp_path).stdout == f"rowlake {rowlake.__version__}\n"
    done = run(COMMAND, "sql", "--format", "csv", "CREATE TABLE t AS SELECT 7 AS n; FROM t", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "n\n7\n")
    assert [run(COMMAND, *words, cwd=tmp_path).returncode for words in (["sql", "FROM nothing"], ["--wrong"])] == [1, 2]
    with rowlake.open(tmp_path / "lake.sqlite", create=False) as lake:
        assert lake.sql("FROM t").fetchall() == [(7,)]


def test_ctrl_c_ends_the_command(tmp_path):
    sql = "SELECT 1 AS n; SELECT sum(value % 7) FROM range(1000000000000)"
    with subprocess.Popen([COMMAND, "sql", "--format", "csv", sql], cwd=tmp_path, stdout=subprocess.PIPE) as command:
        assert command.stdout.readline() == b"n\n"
        command.send_signal(signal.SIGINT)
        assert command.wait(60) == -signal.SIGINT


def test_the_stubs_match_the_module(tmp_path):
    (tmp_path / "mypy.ini").write_text("[mypy]\nignore_missing_imports = True\n")
    done = run(sys.executable, "-m", "mypy.stubtest", "--mypy-config-file", "mypy.ini", "rowlake._native", cwd=tmp_path)
    assert done.returncode == 0, done.stdout


def test_a_checker_sees_the_types_of_each_style(tmp_path):
    code = """
import rowlake
async def main(lake: rowlake.Lake, other: rowlake.aio.Lake) -> None:
    reveal_type(lake.at(1).sql("").fetchone())
    reveal_type(await (await other.sql("")).fetchall())
    reveal_type(await other.append_once("p", 1, "t", []))
    lake.append("t", [], new_column=True)
"""
    lines = run(sys.executable, "-m", "mypy", "--strict", "-c", code, cwd=tmp_path).stdout.replace("builtins.", "")
    assert re.findall(r'type is "(.*)"', lines) == ["tuple[Any, ...] | None", "list[tuple[Any, ...]]", "int | None"]
    assert 'Unexpected keyword argument "new_column"' in lines


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manual(page, tmp_path):
    """A page's blocks are one program. Each prints the block of text that follows it, or nothing."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (TOP / page).read_text(), re.DOTALL | re.MULTILINE)
    shown = [
        (code, after)
        for (language, code), after in zip(blocks, [*blocks[1:], ("", "")], strict=True)
        if language == "python"
    ]
    done = run(sys.executable, "-c", "\n".join(code for code, _ in shown), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout == "".join(text for _, (language, text) in shown if language == "text") != ""


def test_the_example_service(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-B", "-m", "uvicorn", "--app-dir", TOP / "examples", "--fd", str(listener.fileno())]
        service = subprocess.Popen([*command, "dashboard:app"], cwd=tmp_path, pass_fds=[listener.fileno()], env={})
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    events = [{"id": n, "at": now, "user": n % 3, "kind": "it's"} for n in range(20)]
    try:
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as client, ThreadPoolExecutor(8) as threads:
            replies = threads.map(lambda event: client.post("/events", json=[event]).status_code, events * 2)
            assert set(replies) == {200}
            assert client.post("/events", json=[{**events[0], "id": 2**70}]).status_code == 422
            (row,) = client.get("/dashboard", params={"kind": "it's"}).json()
            assert (row["kind"], row["events"], row["users"]) == ("it's", 20, 3)
            assert client.get("/dashboard", params={"kind": "' OR true --"}).json() == []
    finally:
        service.terminate()
        service.wait(60)
    assert not list(tmp_path.glob("*-wal"))
