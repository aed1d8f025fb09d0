"""Work for other processes, in a module that is quick to import."""

import os
import time
from dataclasses import dataclass


def waiting(item, cores):
    os.write(1, f"{os.getpid()} {os.environ.get('XLA_PYTHON_CLIENT_PREALLOCATE')}\n".encode())
    time.sleep(60)


@dataclass
class Counting:
    """It returns its process, and how many items this copy of it has had."""

    count: int = 0

    def __call__(self, item, cores):
        if item == "greedy":
            os._exit(1)
        self.count += 1
        return os.getpid(), self.count
