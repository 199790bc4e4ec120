"""Calls a function in another process, so that a crash or a hang costs one call."""

import ctypes
import faulthandler
import multiprocessing
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Self

from opwright.core.status import refusal
from opwright.testing.outcomes import NoAnswer

# Once a kernel has hung, many cases may, so the wait is cut to a multiple of the slowest call that did end.
_PATIENCE, _LEAST_WAIT = 10, 1.0


class Isolated:
    """One process serves call after call, so that what a kernel compiles is kept. It is replaced when it dies.

    The function may raise only NoAnswer and NotImplementedError. With `fresh` it must be importable.
    """

    def __init__(self, function: Callable[[Any], Any], timeout: float, *, fresh: bool = False) -> None:
        self._function, self._timeout, self._fresh = function, timeout, fresh
        self._worker: tuple[BaseProcess, Connection] | None = None
        self._slowest, self._has_hung = 0.0, False

    def __call__(self, argument: Any) -> Any:
        process, connection = self._worker or self._start()
        wait = self._timeout
        if self._has_hung and self._slowest:
            wait = min(wait, max(_PATIENCE * self._slowest, _LEAST_WAIT))
        began = time.monotonic()
        try:
            connection.send(argument)
            if not connection.poll(wait):
                self._has_hung = True
                self.close()
                raise NoAnswer("the kernel hung", f"the kernel gave no answer in {wait:.3g} s")
            answer = connection.recv()
        except (EOFError, ConnectionError):
            process.join(_LEAST_WAIT)
            self.close()
            raise NoAnswer(_how_it_ended(process.exitcode or 0)) from None
        self._slowest = max(self._slowest, time.monotonic() - began)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _start(self) -> tuple[BaseProcess, Connection]:
        # A fork takes closures and lambdas along, but cannot use CUDA once its parent has.
        if spawn := self._fresh or _has_started_cuda():
            _require_importable(self._function)
        context: Any = multiprocessing.get_context("spawn" if spawn else "fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self._function, theirs, ours))
        process.start()
        theirs.close()
        self._worker = process, ours
        # Starting is not the kernel's time.
        ours.recv()
        return self._worker

    def close(self) -> None:
        if self._worker:
            process, connection = self._worker
            self._worker = None
            connection.close()
            process.kill()
            process.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _has_started_cuda() -> bool:
    """By any library. Asking torch whether CUDA is available is enough."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return not driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))


def _require_importable(function: Callable[[Any], Any]) -> None:
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        message = (
            "this process has used CUDA, so an isolated kernel runs in a new one, which must import it: "
            f"define it at the top of a module ({error})"
        )
        raise refusal("kernel_importable", "kernel", message) from error


def _how_it_ended(status: int) -> str:
    return f"the kernel crashed ({signal.strsignal(-status)})" if status < 0 else f"the kernel exited with {status}"


def _serve(function: Callable[[Any], Any], connection: Connection, parents_end: Connection) -> None:
    parents_end.close()
    faulthandler.disable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if torch := sys.modules.get("torch"):
        # OpenMP's threads do not survive a fork, and it would wait for them for ever.
        torch.set_num_threads(1)
    connection.send(None)
    while True:
        try:
            argument = connection.recv()
        except EOFError:
            return
        try:
            connection.send(function(argument))
        except NotImplementedError as skip:
            connection.send(NotImplementedError(str(skip)))
        except NoAnswer as failure:
            connection.send(failure)
