"""Small data, and real processes to run studies with."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {"PYTHONPATH": str(ROOT)}
EPOCHS = 20


def save_digits(digits, path):
    """Few test images, to make the measurements quick, and enough to train on to be stopped."""
    train, test = digits.train[:800], digits.test[:40]
    np.savez(
        path,
        x_train=train.pixels(),
        y_train=train.labels,
        x_test=test.pixels(),
        y_test=test.labels,
    )
    return path


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def python(*words, **options):
    command = [sys.executable, *map(str, words)]
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT, **options) as process:
        try:
            yield process
        finally:
            process.kill()
