"""Runs the commands of a page of the manual against a real broker."""

import re
import shlex
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, chdir
from pathlib import Path

from typer.testing import CliRunner

from stream_nb.cli import app
from stream_nb.settings import load_settings
from tests.support.clients import wait_until
from tests.support.workers import WorkerGroupFixture

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
KAFKA_KEYS = 'bootstrap_servers = "{}"\nclient = "kafka-python"'


class ManualPage(ExitStack):
    """Writes each block that starts with `# NAME` to that file, and creates the source topics.

    The page's `topic` gets a unique suffix in all topic, group and file names. With a `heading`,
    only that section's commands are run. On exit, all of them must have been.
    """

    def __init__(self, path, topic, broker, directory, heading=None):
        super().__init__()
        self.enter_context(chdir(directory))
        self.directory, self.name = directory, f"{topic}{uuid.uuid4().hex[:8]}"
        text = (DOCS / path).read_text(encoding="utf-8").replace(topic, self.name)
        text = text.replace('bootstrap_servers = "localhost:9092"', KAFKA_KEYS.format(broker))
        self.blocks = dict(BLOCK.findall(text))  # The last of each language.
        for _, block in BLOCK.findall(text):
            if match := re.match(r"# (\S+)\n", block):
                (directory / match[1]).write_text(block)
        section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else text
        self._scripts = [block for language, block in BLOCK.findall(section) if language == "sh"]
        self._workers = {}
        self.group = self.open_group(self.name, partitions=2)

    def __exit__(self, error_type, *details):
        super().__exit__(error_type, *details)
        assert error_type or self._scripts == [], "the test did not run every block of commands"

    def open_group(self, name, **options):
        """Connects to the group of the settings file `name`.toml."""
        settings = load_settings(self.directory / f"{name}.toml")
        group = WorkerGroupFixture(settings.kafka, self.directory, **options)
        group.settings = settings
        return self.enter_context(group)

    def run_next_block(self, **options):
        """Returns what its stream-nb commands print."""
        lines = self._scripts.pop(0).replace("\\\n", "").splitlines()
        return "".join(self.run_command(line, **options) for line in lines)

    def run_command(self, line, waits_for_success=False):
        """`stream-nb run` stays in the background, until `stop_worker`."""
        program, *arguments = shlex.split(line)
        if program != "stream-nb":
            subprocess.run(["sh", "-ec", line], check=True)
            return ""
        if arguments[0] == "run":
            self._start_worker(arguments)
            return ""

        def invoke_command():
            return CliRunner().invoke(app, arguments, catch_exceptions=False)

        if waits_for_success:
            wait_until(lambda: invoke_command().exit_code == 0)
        result = invoke_command()
        assert result.exit_code == 0, result.output
        return result.stdout

    def stop_worker(self, name):
        worker = self._workers.pop(name)
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(60) == 0

    def _start_worker(self, arguments):
        """Returns once it has its partitions, which may take a compilation first."""
        name = arguments[arguments.index("-c") + 1].removesuffix(".toml")
        log = self.directory / f"{name}.log"
        with log.open("w") as file:
            worker = subprocess.Popen([sys.executable, "-m", "stream_nb", *arguments], stderr=file)
        self._workers[name] = worker
        self.callback(worker.wait)
        self.callback(worker.kill)
        wait_until(lambda: "Assigned" in log.read_text() or worker.poll() is not None, timeout=240)
        assert worker.poll() is None, log.read_text()
