"""A real PostgreSQL server of its own, on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support.broker import require_dependency, wait_until
from trainer.broker import find_free_port

PASSWORD = "it's a test"


class PostgresServer:
    """A temporary cluster in `directory`, run with the programs in `bin_directory`."""

    def __init__(self, bin_directory, directory):
        self._bin_directory, self._data_directory, self.port = (
            bin_directory,
            directory / "data",
            find_free_port(),
        )
        self.user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self.url = f"postgresql://damsight@127.0.0.1:{self.port}/postgres"
        self.password_file = directory / "password"
        self.password_file.write_text(PASSWORD)
        if self.user:
            shutil.chown(directory, self.user)
        login = "-U", "damsight", "-A", "scram-sha-256", "--pwfile", self.password_file
        self._run_program("initdb", "--no-sync", "-E", "UTF8", "--locale=C", *login)

    def start(self):
        """Start the server and wait until it accepts connections."""
        options = f"-p {self.port} -h 127.0.0.1 -k ''"
        self._run_program("pg_ctl", "start", "-o", options, "-l", self._data_directory / "server.log")

    def stop(self):
        """Stop the server if it is running."""
        if (self._data_directory / "postmaster.pid").exists():
            self._run_program("pg_ctl", "stop", "-m", "fast")

    @property
    def settings(self):
        """The `[postgres]` table of hub.toml for this server."""
        return f'[postgres]\nurl = "{self.url}"\npassword_file = "{self.password_file}"\n'

    def execute_statement(self, statement):
        """Execute `statement` outside any transaction block."""
        with psycopg.connect(self.url, password=PASSWORD, autocommit=True) as connection:
            connection.execute(statement)

    def fetch_rows(self, query):
        """Return the rows of `query`, or an empty list if its tables do not exist yet."""
        with psycopg.connect(self.url, password=PASSWORD) as connection:
            try:
                return connection.execute(query).fetchall()
            except psycopg.errors.UndefinedTable:
                return []

    def _run_program(self, program, *arguments):
        command = [self._bin_directory / program, "-D", self._data_directory, *arguments]
        subprocess.run(command, check=True, capture_output=True, user=self.user, cwd="/")


@contextmanager
def run_postgres_server():
    """Yield a running `PostgresServer`, or skip the test if PostgreSQL is not installed."""
    initdb_path = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    require_dependency(initdb_path, "this test needs PostgreSQL, which is not installed")
    with tempfile.TemporaryDirectory(prefix="damsight-postgres-") as directory:
        server = PostgresServer(Path(initdb_path).parent, Path(directory))
        try:
            server.start()
            yield server
        finally:
            server.stop()


@contextmanager
def run_pgbouncer(server):
    """Yield the URL of PgBouncer in transaction mode before `server`, or skip the test if it is not installed."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    require_dependency(program, "this test needs PgBouncer, which is not installed")
    port, directory = find_free_port(), server.password_file.parent
    (directory / "users").write_text(f'"damsight" "{PASSWORD}"\n')
    (directory / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\npool_mode = transaction\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {directory}/users\n"
    )
    url = server.url.replace(str(server.port), str(port))

    def is_ready():
        with suppress(psycopg.OperationalError), psycopg.connect(url, password=PASSWORD):
            return True
        return False

    with subprocess.Popen([program, "-q", directory / "pgbouncer.ini"], user=server.user, cwd="/") as process:
        try:
            wait_until(is_ready, "PgBouncer", 20)
            yield url
        finally:
            process.kill()
