"""A private swtpm on a Unix socket: a bare TPM with room for three objects, open to any user."""

import re
import shutil
import signal
import socket
import subprocess

import swtpm_setup

from .product import environment, require, run, wait_until


class Swtpm:
    def __init__(self, folder):
        self.folder = folder
        self.socket = folder / "tpm"
        self.log = folder / "log"
        self.tcti = swtpm_setup.tcti(folder)
        self.process = None

    def start(self):
        require(shutil.which("swtpm"), "swtpm is not installed")
        self.folder.mkdir(exist_ok=True)
        self.folder.chmod(0o755)
        self.process = subprocess.Popen(
            swtpm_setup.command(self.folder),
            env=environment("swtpm"),
            stdin=subprocess.DEVNULL,
        )
        wait_until(self._listens, "swtpm listens")

    def _listens(self):
        assert self.process.poll() is None
        return swtpm_setup.listens(self.folder)

    def kill(self):
        """An unclean stop, like a power cut."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def restart(self):
        self.kill()
        self.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def tool(self, name, *arguments, **options):
        """Runs one of tpm2-tools against this TPM."""
        return run(f"tpm2_{name}", *arguments, env={"TPM2TOOLS_TCTI": self.tcti}, **options)

    def exchange(self, command):
        """Sends one command as bytes, and gives the response."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.socket))
            connection.settimeout(30)
            connection.sendall(command)
            return connection.recv(4096)

    def loaded(self):
        """The handles of the objects and sessions that take up room."""
        kinds = ("handles-transient", "handles-loaded-session")
        return [h for kind in kinds for h in re.findall(r"0x\w+", self.tool("getcap", kind).stdout)]

    def private_operations(self):
        return swtpm_setup.private_operations(self.folder)

    def commands(self):
        """Every command received so far, as bytes, by swtpm's own log."""
        return self._messages("Read")

    def responses(self):
        return self._messages("Write")

    def _messages(self, direction):
        pattern = rf"SWTPM_IO_{direction}: length \d+\n((?: *(?:[0-9A-F]{{2}} )+\n)+)"
        return [bytes.fromhex(dump) for dump in re.findall(pattern, self.log.read_text())]
