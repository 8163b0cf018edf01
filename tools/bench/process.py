"""Running the programs that are measured."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO


class BenchError(Exception):
    """One measurement cannot be made; the others may go on."""


@dataclass
class Outcome:
    output: str
    seconds: float
    peak_rss_bytes: int
    disk_bytes: int


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def last_words(log: IO[str]) -> str:
    log.seek(0)
    return " | ".join(log.read().strip().splitlines()[-3:])


def run(*command: object, until: str | None = None) -> Outcome:
    """The time runs until the exit, or until the first line of output that contains `until`."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        start, end, lines = time.monotonic(), None, []
        with subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, errors="replace"
        ) as child:
            try:
                for line in child.stdout:
                    lines.append(line)
                    if until and end is None and until in line:
                        end = time.monotonic()
            except BaseException:  # stopped: an engine left running would spoil the next measurements
                child.kill()
                raise
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
        seconds = (end or time.monotonic()) - start
        if child.returncode != 0:
            raise BenchError(f"{' '.join(words)} ended with {child.returncode}: {last_words(errors)}")
    return Outcome("".join(lines), seconds, usage.ru_maxrss * 1024, usage.ru_inblock * 512)


@dataclass
class Background:
    child: subprocess.Popen
    log: IO[str]

    def check_alive(self) -> None:
        if self.child.poll() is not None:
            raise BenchError(
                f"{self.child.args[0]} ended with {self.child.returncode}: {last_words(self.log)}"
            )

    def peak_rss_bytes(self) -> int:
        with open(f"/proc/{self.child.pid}/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM:"))


@contextmanager
def background(*command: object) -> Iterator[Background]:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        child = subprocess.Popen(
            [str(word) for word in command], stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            yield Background(child, log)
        finally:
            child.kill()
            child.wait()
