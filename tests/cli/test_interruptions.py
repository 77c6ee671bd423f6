"""Signals and permissions: whatever happens, an old file stays whole."""

import errno
import io
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import exactaug as ea
from exactaug._core.files import write_atomically, write_together

pytestmark = pytest.mark.on_pixels


def test_an_unwritable_output_is_refused_before_the_data_is_read(run, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # a mode would not stop root
    assert "Cannot write model.safetensors" in run("fit", "missing.npz", fails=True)


def test_rewriting_keeps_a_file_private(tmp_path):
    (path := tmp_path / "private").touch(0o600)
    write_atomically(path, b"new")
    assert (path.stat().st_mode & 0o777, path.read_bytes()) == (0o600, b"new")
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def signalled(tmp_path, hook, *arguments):
    """A fresh interpreter, in which `hook` runs first."""
    (tmp_path / "hooks").mkdir()
    (tmp_path / "hooks" / "sitecustomize.py").write_text(
        f"import os, signal, sys\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n{hook}"
    )
    paths = os.pathsep.join([str(tmp_path / "hooks"), str(Path(ea.__file__).parents[1])])
    environment = {**os.environ, "PYTHONPATH": paths}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=tmp_path, capture_output=True, text=True
    )


@pytest.mark.slow
def test_sigterm_leaves_the_old_file_and_no_draft(tmp_path):
    (tmp_path / "model").write_text("old")
    hook = "os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)"
    code = "from exactaug._core.files import write_atomically; write_atomically('model', b'new')"
    assert signalled(tmp_path, hook, "-c", code).returncode == -signal.SIGTERM
    assert sorted(os.listdir(tmp_path)) == ["hooks", "model"]
    assert (tmp_path / "model").read_text() == "old"


@pytest.mark.parametrize(
    "arguments", [("-m", "exactaug", "--help"), ("bin/exactaug",), ("bin/own",)]
)
def test_ctrl_c_during_the_imports_is_one_line_for_the_command_alone(tmp_path, arguments):
    (tmp_path / "bin").mkdir()
    for name in ("exactaug", "own"):
        (tmp_path / "bin" / name).write_text("from exactaug._cli.commands import main")
    hook = (
        "sys.addaudithook(lambda event, what: event == 'import' and what[0] == 'torch' "
        "and signal.raise_signal(signal.SIGINT))"
    )
    done = signalled(tmp_path, hook, *arguments)
    if arguments == ("bin/own",):
        assert done.stderr.endswith("KeyboardInterrupt\n")
    else:
        assert (done.returncode, done.stderr) == (130, "exactaug: Interrupted.\n")


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
@pytest.mark.parametrize(("step", "calls"), [("fsync", 5), ("replace", 3)])
def test_files_are_written_together_or_not_at_all(tmp_path, monkeypatch, fault, step, calls):
    contents = {tmp_path / name: b"new" for name in ("model", "page", "figures")}
    for name in ("model", "figures"):
        (tmp_path / name).write_text(name)
    real = getattr(os, step)
    for failing in range(calls):

        def fail_once(*arguments, counts=itertools.count(-failing)):  # noqa: B008
            if not next(counts):
                raise fault
            real(*arguments)

        monkeypatch.setattr(os, step, fail_once)
        with pytest.raises((ea.ExactAugError, KeyboardInterrupt)):
            write_together(contents)
        assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["figures", "model"]
    write_together(contents)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


def test_a_pipe_of_one_code_page_takes_every_line(run, monkeypatch):
    Path("t.csv").write_text("a,label\n" + "0.5,猫\n1.5,é\n2.5,é\n3.5,猫\n", "utf-8")
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    run("fit", "t.csv")
    print("−1 ± 2", flush=True)
    printed = pipe.buffer.getvalue().decode("cp1252")
    assert "é, \\u732b" in printed
    assert printed.splitlines()[-1] == "-1 ± 2"
