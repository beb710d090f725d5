"""The shell and the progress bar, on a terminal."""

import os
import time

import pexpect
import pyte
from support import ENDLESS, ROWLAKE, Case, eventually

WIDTH = 60


class Shell(Case):
    def start(self, *words):
        environment = {**os.environ, "TERM": "xterm", "ROWLAKE_HISTORY": str(self.folder / "history")}
        self.screen = pyte.Screen(WIDTH, 200)
        self.stream = pyte.ByteStream(self.screen)
        self.process = pexpect.spawn(ROWLAKE, list(words), cwd=self.folder, env=environment, dimensions=(200, WIDTH))
        self.addCleanup(self.process.close, force=True)

    def lines(self):
        try:
            self.stream.feed(self.process.read_nonblocking(1 << 20, timeout=0))
        except (pexpect.TIMEOUT, pexpect.EOF):
            time.sleep(0.01)
        return [line.rstrip() for line in self.screen.display if line.strip()]

    def until(self, last):
        """The screen's lines, once it ends in this one."""
        try:
            eventually(lambda: self.lines()[-1:] == [last])
        except AssertionError:
            self.fail(f"{last!r} does not end {self.lines()}")
        return self.lines()

    def enter(self, keys, prompt="lake>"):
        """What some keys and Enter put on the screen, up to the next prompt."""
        self.screen.reset()
        self.process.send(keys + "\r")
        return self.until(prompt)[:-1]

    def shell(self):
        self.start("sql")
        self.until("lake>")

    def test_a_statement_takes_several_lines_and_is_timed(self):
        self.shell()
        lines = self.enter("SELECT 'a;' AS s,\r  12 AS number;")
        self.assertIn("| a; |     12 |", lines)
        self.assertRegex(lines[-1], r"^1 row \(\d+\.\d{3} s\)$")

    def test_errors_show_the_place_and_the_nearest_name(self):
        self.sql("CREATE TABLE weather (temp DOUBLE)")
        self.shell()
        self.assertEqual(
            self.enter("SELECT 1\rFROM weather WHERE );")[-2:], [" 2 | FROM weather WHERE )", "   | " + " " * 19 + "^"]
        )
        self.assertIn("did you mean weather?", "".join(self.enter("FROM waether;")))
        self.assertIn("did you mean temp?", "".join(self.enter("SELECT tmep FROM weather;")))

    def test_tab_completes_tables_and_columns(self):
        self.shell()
        self.enter("BEGIN; CREATE TABLE weather AS SELECT 21 AS temperature;", "lake*>")
        self.process.send("sel\t max(temp\t) FROM w\t")
        self.until("lake*> select max(temperature) FROM weather")

    def test_the_history_outlasts_the_shell(self):
        self.shell()
        self.enter("SELECT 6\r* 7 AS n;")
        self.process.sendeof()
        self.assertEqual(self.process.wait(), 0)
        self.shell()
        self.assertIn("| 42 |", self.enter("\x1b[A"))

    def test_tables_fit_the_window(self):
        self.shell()
        lines = self.enter("SELECT repeat('word ', 30) AS a, repeat('x', 99) AS b, now() AS c;")
        table = [line for line in lines if line[0] in "+|"]
        self.assertEqual({(len(line), line[-1] in "+|") for line in table}, {(WIDTH, True)})
        self.assertEqual(("".join(table).count("word"), "".join(table).count("x")), (30, 99))
        self.assertIn("1 more column does not fit: c", lines)
        self.assertIn("5,000 rows, of which 100 are shown", "".join(self.enter("FROM range(5000);")))

    def test_ctrl_c_cancels_only_the_statement(self):
        self.shell()
        self.enter("BEGIN; CREATE TABLE t AS SELECT 7 AS n;", "lake*>")
        for sql in [ENDLESS, f"INSERT INTO t {ENDLESS}", "FROM range(1000000000000)"]:
            self.screen.reset()
            self.process.send(f"SELECT 'begun'; {sql}; DROP TABLE t;\r")
            eventually(lambda: any(line.startswith("1 row") for line in self.lines()))
            self.process.sendintr()
            self.assertIn("cancelled", self.until("lake*>")[-2])
        self.process.send("half an entry\x03")
        eventually(lambda: self.lines()[-2:] == ["lake*> half an entry", "lake*>"])
        self.enter("COMMIT;")
        self.assertEqual(self.sql("FROM t"), ["7"])

    def test_an_import_shows_its_progress(self):
        (self.folder / "t.csv").write_text("n\n" + "1\n" * 200_000)
        self.start("import", "t", "t.csv")
        printed = self.process.read()
        self.assertRegex(printed, rb"\d+% .* left")
        self.stream.feed(printed)
        self.assertEqual(self.lines(), ["imported 200,000 rows from 1 file into the new table t"])
