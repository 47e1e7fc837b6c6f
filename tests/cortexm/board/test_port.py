"""`profile --port` against the runner on QEMU's UART, through a pseudo-terminal."""

import json
import os
import select
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from omniflex_edge import Bundle
from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.board import runner, session, timing
from omniflex_edge.cortexm.emulation import measure
from omniflex_edge.profiling import machine
from omniflex_edge.profiling.timings import Machine
from omniflex_edge.tasks import Classify
from tests.backends.c import cases

pty, tty = pytest.importorskip("pty"), pytest.importorskip("tty")

COMMON = Path(__file__).parents[3] / "export/examples/common"
QEMU = "qemu-system-arm -M mps2-an386 -nodefaults -nic none -display none -icount shift=4"


def build(library, folder, *edits, flags=()):
    """The example's firmware, with pairs of texts replaced in its runner.c."""
    cases.need(cases.GCC), cases.need("qemu-system-arm")
    text = (COMMON / "runner.c").read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    (folder / "main.c").write_text(text)
    sources = ["main.c", COMMON / "startup.c", *library.glob("runner/*.c")]
    options = "-mcpu=cortex-m4 -mthumb -std=c99 -O2 -ffreestanding -nostdlib -o runner.elf"
    command = [cases.GCC, *options.split(), *cases.WARNINGS, *flags, f"-I{library}", *sources]
    subprocess.run([*command, "-T", COMMON / "firmware.ld", "-lgcc"], cwd=folder, check=True)
    return folder / "runner.elf"


class Cable:
    """Joins a pseudo-terminal to QEMU's UART. `up` and `down` may change what passes."""

    def __init__(self, firmware=None, up=None, down=None):
        self.master, self.slave = pty.openpty()
        tty.setraw(self.slave)
        self.port, self.firmware, self.qemu = os.ttyname(self.slave), firmware, None
        self.up, self.down = (each or (lambda _, data: data) for each in (up, down))
        self.plugged = True
        self.boot()
        self.thread = threading.Thread(target=self.carry)
        self.thread.start()

    def boot(self):
        self.halt()
        self.uart, theirs = socket.socketpair()
        self.theirs = theirs
        if self.firmware:
            line = f"-chardev socket,id=u,fd={theirs.fileno()} -serial chardev:u -kernel"
            command = [*QEMU.split(), *line.split(), self.firmware]
            quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self.qemu = subprocess.Popen(command, pass_fds=[theirs.fileno()], **quiet)

    def halt(self):
        if self.qemu:
            self.qemu.kill(), self.qemu.wait(), self.uart.close(), self.theirs.close()

    def carry(self):
        while self.plugged:
            for ready in select.select([self.master, self.uart], [], [], 0.02)[0][:1]:
                if ready == self.master:
                    data = self.up(self, os.read(self.master, 4096))
                    self.uart.sendall(data)
                else:
                    os.write(self.master, self.down(self, self.uart.recv(4096)))
        os.close(self.master)

    def close(self):
        self.plugged = False
        self.thread.join()
        self.halt()
        os.close(self.slave)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = cases.write(cases.quantized(cases.SMALL), tmp_path_factory.mktemp("c"))
    runner.write(folder, "model", "0123456789abcdef", Classify.CALL)
    return folder


@pytest.fixture(scope="module")
def firmware(library, tmp_path_factory):
    return build(library, tmp_path_factory.mktemp("firmware"))


@pytest.fixture
def profile(cli, library, monkeypatch):
    """Run the command over a new cable."""
    host = Machine(cpu="", cores=1, gpu=None, system="", versions={})
    monkeypatch.setattr(machine, "describe", lambda: host)  # which takes a second

    def run(firmware, *words, path=library, **changes):
        cable = Cable(firmware, **changes)
        try:
            return cli("profile", path, "--port", cable.port, "--images", 2, *words)
        finally:
            cable.close()

    return run


def is_image(data):
    """Whether the host's bytes hold more than a greeting."""
    return len(data) > 60


def test_a_bundle_is_checked_and_timed_and_its_factor_serves_budget(
    cli, profile, digits_bundle, tmp_path
):
    library = digits_bundle.artifact_path("c")
    saving = ("--target", "nrf52840", "--save-target", "mine.toml", "--cc", cases.GCC, "--json")
    result = profile(build(library, tmp_path), *saving, path=digits_bundle.path)
    assert result.exit_code == 0, result.stderr
    run = json.loads(result.stdout)["board"]
    count = measure(library, "cortex-m4", digits_bundle.samples()[:1], cases.GCC)
    assert (run["source"], run["core"], run["kernels"]) == ("emulated", "cortex-m4", "dsp")
    assert Bundle.open(digits_bundle.path).manifest.weights_digest.startswith(run["weights_id"])
    # QEMU's clock counts instructions, which Unicorn has counted too.
    assert run["cycles"] == pytest.approx(count.instructions, rel=0.02)
    stages = {stage["name"]: stage["ms"] * run["mhz"] * 1000 for stage in run["stages"]}
    assert stages == pytest.approx(count.stages, abs=0.01 * count.instructions)
    assert run["stack_bytes"] == pytest.approx(count.stack_bytes, abs=64)
    assert run["factor"] == run["cycles"] / count.cycles
    assert run["published"]["t4_warm_ms"] == 0.316
    page = (tmp_path / "profiles/board.html").read_text()
    assert "T4" in page and "emulated" in page and "measured" not in page
    assert not any(Path(run[name]).is_absolute() for name in ("artifact", "port"))
    assert str(digits_bundle.path) not in page

    result = cli("budget", library, "--target", "mine.toml", "--cc", cases.GCC, "--json")
    (row,) = json.loads(result.stdout)["rows"]
    assert row["latency_ms"][1] == pytest.approx(1.1 * count.cycles / 64_000)
    assert not row["board_backed"] and "emulator" in row["latency_basis"]


def test_a_users_target_file_keeps_all_but_its_last_measurement(profile, library, tmp_path):
    own = '# Ours\r\ncore = "M4"\r\nmhz = 80\r\nram = "96KiB"\r\nflash = "1MiB"  # of 2\r\n'
    (tmp_path / "own.toml").write_text(own + "[measured]\r\nfactor = 9\r\nmhz = 1\r\n")
    # A board whose timer wraps during the run, and whose build is not the one that was counted.
    edits = [(".emulated = 1", ".emulated = 0"), ("return COUNTER", "return COUNTER * 160000")]
    edits += [("timer_hz = 25000000", "timer_hz = 4000000000"), ("62500000", "125000")]
    slow = build(library, tmp_path, *edits, flags=["-Os", "-DMODEL_KERNELS=1"])
    result = profile(slow, "--save-target", "own.toml")
    assert "portable kernels, and the estimate is for the dsp" in result.stdout
    assert "compiled for size" in result.stdout
    assert "below the estimate" in result.stdout, "which is by the file's old factor"
    assert "# of 2" in (tmp_path / "own.toml").read_text()
    measured = targets.load(tmp_path / "own.toml").measured
    assert measured.source == "measured" and 1.55 < measured.factor < 8
    run = json.loads((tmp_path / "profiles/board.json").read_text())["board"]
    assert run["latency_ms"] > 1000 * 2**32 / 4e9


def test_boot_noise_a_console_that_adds_returns_and_a_damaged_image_are_overcome(profile, firmware):
    noise, damage = [b"*** Booting ~ v1.0 }\xff\x00~\n"], [b"\x55"]

    def down(_, data):
        return (noise.pop() if noise else b"") + data.replace(b"\n", b"\r\n")

    def up(_, data):
        return data[:30] + damage.pop() + data[30:] if is_image(data) and damage else data

    result = profile(firmware, up=up, down=down)
    assert result.exit_code == 0, result.stderr
    assert "emulated on" in result.stdout and not noise and not damage


def test_another_model_is_named(profile, firmware, library, digits_bundle, tmp_path):
    result = profile(firmware, path=digits_bundle.path)
    assert result.exit_code == 1
    assert "another model: its weights are '0123456789abcdef'" in result.stderr
    # The same shape, from a library that has no id to tell it by.
    other = cases.write(cases.quantized(cases.SMALL, brightest=40), tmp_path / "other")
    shutil.copytree(library / "runner", other / "runner")
    result = profile(firmware, path=other)
    assert result.exit_code == 1 and "outputs differ" in result.stderr


def unplug(cable, data):
    cable.plugged = not is_image(data)
    return data


def reset(cable, data):
    if is_image(data):
        cable.boot()
    return data


def garble(_, data):
    return data[:30] + data[31:] if is_image(data) else data


def crash(_, data):
    return data.replace(b"R", b"?")


@pytest.mark.parametrize(
    ("words", "changes", "cause"),
    [
        ([], {"up": unplug}, "unplugged"),
        ([], {"up": reset}, "was reset"),
        ([], {"up": garble}, "did not receive an image whole"),
        ([], {"down": crash}, "crashed"),
        (["--target", "rp2040"], {}, "has a cortex-m4, but rp2040"),
    ],
)
def test_a_fault_in_the_run_is_named(profile, firmware, monkeypatch, words, changes, cause):
    if "down" in changes:
        monkeypatch.setattr(session, "ANSWER_S", 1.0)
        monkeypatch.setattr(timing, "_SLOWEST_CYCLES_PER_INSTRUCTION", 0)
    result = profile(firmware, *words, **changes)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr and not Path("profiles").exists()


def test_a_timer_that_stands_still_is_named(profile, library, tmp_path):
    result = profile(build(library, tmp_path, ("return COUNTER", "return 0")))
    assert result.exit_code == 2 and "timer stood still" in result.stderr


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda data: b"", "Check the port"),
        (lambda data: b"$GPGGA,1\r\n", "$GPGGA"),
        (lambda data: data, "other firmware"),
    ],
)
def test_a_port_with_no_runner_is_named(profile, monkeypatch, reply, cause):
    monkeypatch.setattr(session, "GREETINGS", 1)

    def up(cable, data):
        os.write(cable.master, reply(data))
        return b""

    result = profile(None, up=up)
    assert result.exit_code == 2
    assert "no runner answered" in result.stderr and cause in result.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--port", "missing"], "No such file"),
        (["--port", "plain.txt"], "not a serial port"),
        (["--port", "plain.txt", "--baud", "9"], "baud rate"),
        (["--port", "plain.txt", "--save-target", "new.toml"], "needs a --target"),
        (["--port", "plain.txt", "--save-target", "plain.txt"], "names a .toml file"),
        (["--port", "plain.txt", "plain.txt"], "one bundle"),
        (["--save-target", "new.toml"], "needs --port"),
    ],
)
def test_bad_options_are_named(cli, library, words, cause):
    Path("plain.txt").write_text("kept")
    result = cli("profile", library, *words)
    assert result.exit_code == 2 and cause in result.stderr
    assert Path("plain.txt").read_text() == "kept"
