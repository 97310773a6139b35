"""What the tests of workers have them do."""

import os
import subprocess
import sys
import time

from studio.core.jobs import StudioError, log, report


def echo(value):
    print("engines print freely")
    return value


def narrate():
    report("Stage", 0.5)
    log("a line")


def refuse():
    raise StudioError("It cannot.", "Do this.")


def run_out_of_memory():
    raise MemoryError


def crash():
    os.abort()


def hang_with_a_child():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    report(str(child.pid))
    time.sleep(60)


class Counter:
    def __init__(self, limit):
        self.limit, self.made = limit, 0

    def count(self):
        while self.made < self.limit:
            self.made += 1
            yield self.made

    def total(self):
        return self.made
