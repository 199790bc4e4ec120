"""Runs the user's program on a case. Only the command line imports this: the service never runs one."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from opwright.core.status import refusal
from opwright.testing.outcomes import NoAnswer

_PLACE = "{dir}"
_KEPT_OUTPUT_BYTES = 2000
# As in Automake, Meson and CTest.
_SKIP_STATUS = 77


class Program:
    def __init__(self, command: str, timeout: float) -> None:
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise refusal("exec", "exec", f"--exec cannot be split into words: {error}") from None
        if not words or not (_PLACE in words[0] or shutil.which(words[0])):
            raise refusal("exec", "exec", f"there is no program {(words or [''])[0]!r} that can be run")
        self._words = words if _PLACE in command else [*words, _PLACE]
        self._timeout = timeout

    def run(self, folder: Path) -> None:
        """Raises NoAnswer, with the end of the program's output, if it fails; and NotImplementedError if it skips."""
        words = [word.replace(_PLACE, str(folder)) for word in self._words]
        with tempfile.TemporaryFile() as log:
            try:
                process = subprocess.Popen(
                    words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
            except OSError as error:
                raise NoAnswer("the program could not start", f"{words[0]}: {error.strerror}") from None
            failure = self._wait(process)
            log.seek(max(log.seek(0, os.SEEK_END) - _KEPT_OUTPUT_BYTES, 0))
            output = log.read().decode(errors="replace").rstrip()
        if process.returncode == _SKIP_STATUS:
            raise NotImplementedError(output.rpartition("\n")[2])
        if failure:
            raise NoAnswer(failure, f"{failure}\n{output}".rstrip())

    def _wait(self, process: subprocess.Popen[bytes]) -> str | None:
        # Popen's own time-out polls, which would double the time of a quick program.
        waiter = threading.Thread(target=process.wait)
        waiter.start()
        try:
            waiter.join(self._timeout)
            late = waiter.is_alive()
        finally:
            # Its children go too, or they might write into a later case.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            waiter.join()
        if late:
            return f"the program timed out after {self._timeout:g} s"
        if process.returncode < 0:
            return f"the program crashed ({signal.strsignal(-process.returncode)})"
        return f"the program exited with status {process.returncode}" if process.returncode else None
