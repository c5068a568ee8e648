"""The command as a citizen of the shell: statuses, signals, pipes and terminals."""

import io
import json
import logging
import os
import signal
import struct
import subprocess
import sys
import time
import warnings

import click
import numpy as np
import pytest

import ooc_elm
from ooc_elm.cli import status_line
from ooc_elm.cli.main import cli as group
from ooc_elm.cli.main import main
from ooc_elm.cli.printing import print_json, print_table
from ooc_elm.cli.terminal import reporting
from ooc_elm.runtime.progress import progress

COMMAND = [sys.executable, "-m", "ooc_elm"]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's devices and signals")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def in_process(*args):
        with pytest.raises(SystemExit) as ended:
            main(args)
        return ended.value.code, *capsys.readouterr()

    return in_process


@pytest.fixture
def store(tmp_path):
    ooc_elm.write_dataset([np.ones((2000, 50))], tmp_path / "ones.h5").close()
    return str(tmp_path / "ones.h5")


def test_convert_sample_export(run, tmp_path):
    (tmp_path / "a.svm").write_text("1 1:1\nbad line\n1 1:1\n")
    status, out, err = run("convert", "a.svm", "--skip-bad-lines", "--json")
    assert (status, json.loads(out)["n_rows"]) == (0, 2)
    assert err.startswith("warning: skipped 1 bad line")
    assert run("sample", "a.h5", "--rows", "1", "-o", "b.h5")[0] == 0
    assert run("export", "b.h5") == (0, "1 1:1\n", "")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["absent.svm"], "absent.svm: no such file"),
        (["a.svm", "-o", "absent/a.h5"], "does not exist"),
        (["a.svm", "--mem", "1M"], "Raise --mem"),
        pytest.param(["a.svm", "-o", "/sys/a.h5"], "not writable", marks=linux_only),
    ],
)
def test_a_mistake_is_one_message(run, tmp_path, args, message):
    (tmp_path / "a.svm").write_text("1 1:1\n")
    status, out, err = run("convert", *args)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert err.startswith("error: ") and message in err


def test_notes_and_warnings(capsys):
    with reporting():
        logging.getLogger("ooc_elm").info("a \x1b[2J")
        warnings.warn("b", ooc_elm.OocElmWarning, stacklevel=1)
    assert capsys.readouterr().err == "note: a \\x1b[2J\nwarning: b\n"


def test_printing(capsys):
    print_json({"a": np.array([1.5, np.inf]), np.int64(2): (np.float32("nan"), np.True_)})
    assert json.loads(capsys.readouterr().out) == {"a": [1.5, None], "2": [None, True]}
    print_table([("rows", 3), ("classes", "a\nb")])
    assert capsys.readouterr().out == "rows     3\nclasses  a\\nb\n"


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "ooc_elm", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & {"numpy", "scipy", "h5py", "tqdm"}


@pytest.mark.parametrize("name", group.commands)
def test_every_option_shows_its_default(name):
    command = group.commands[name]
    context = click.Context(command, show_default=True)
    for option in command.params:
        if isinstance(option, click.Option) and not option.hidden:
            assert option.help, option.name
            assert option.required or "default" in option.get_help_record(context)[1], option.name


@pytest.mark.parametrize(("words", "expected"), [("conv", "plain,convert"), ("export a", "file,a")])
def test_shell_completion(run, monkeypatch, words, expected):
    monkeypatch.setenv("_OOC_ELM_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"ooc-elm {words}")
    monkeypatch.setenv("COMP_CWORD", str(len(words.split())))
    assert run()[1].strip() == expected


@linux_only
def test_a_closed_pipe_ends_quietly(store):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "export", store], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@linux_only
def test_a_full_disk_on_standard_output(store):
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*COMMAND, "export", store], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr.count(b"\n") == 1 and b"disk is full" in done.stderr


@linux_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_leaves_no_files(name, tmp_path):
    with subprocess.Popen(
        [*COMMAND, "convert", "-", "-o", "a.h5"],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(b"1 1:1\n" * 1_000_000)  # returns only once the command is reading
        process.stdin.flush()
        assert list(tmp_path.iterdir())
        process.send_signal(getattr(signal, name))
        process.stdin.close()
        assert process.wait(60) == 128 + getattr(signal, name)
        assert b"Traceback" not in process.stderr.read()
    assert not list(tmp_path.iterdir())


@linux_only
def test_a_terminal_gets_a_bar_with_rate_and_time_left(monkeypatch):
    import fcntl
    import termios

    screen, device = os.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    with open(device, "w") as terminal, open(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", terminal)
        with reporting(), progress("Working", 10) as advance:
            time.sleep(0.35)  # short jobs show no bar
            advance(5)
        text = shown.read(4096)
    assert b"Working:  50%" in text and b"<00:" in text and b"rows" in text


def test_the_line_shows_the_innermost_work_and_moves_without_progress(monkeypatch):
    monkeypatch.setattr(status_line, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(status_line, "_REDRAW_SECONDS", 0)
    monkeypatch.setattr(status_line, "_TICK_SECONDS", 0.01)
    terminal = io.StringIO()
    line = status_line.StatusLine(terminal)

    def last_drawn():
        with line._lock:
            return terminal.getvalue().split("\r")[-1]

    with line("Training", None, ""):
        with line("Gram pass", 4, "rows") as advance:
            advance(1)
            assert last_drawn().startswith("Gram pass:  25%")
        while not last_drawn().startswith("Training ["):
            time.sleep(0.01)
        with line.cleared():
            assert last_drawn() == ""
    assert last_drawn() == "" and "\n" not in terminal.getvalue()
