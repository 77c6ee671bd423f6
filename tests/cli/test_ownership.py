"""The command replaces a file that it did not write only if an option names it."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

pytestmark = pytest.mark.on_pixels

WEIGHTS = save({"encoder.weight": np.ones((4, 4), np.float32)})
TUNE = ("tune", "d.npz", "--features", "pixels", "--space", "HorizontalFlip()")
REPORT = ("report", "d.npz", "--augment", "HorizontalFlip()")
CASES = [
    (("fit", "d.npz"), "--out", "model.safetensors", WEIGHTS),
    (("fit", "d.npz"), "--out", "model.safetensors", b"not even safetensors"),
    (TUNE, "--out", "model.safetensors", WEIGHTS),
    (TUNE, "--report", "report.html", b"<!doctype html>\n<title>Coverage</title>"),
    (REPORT, "--out", "report.html", b"<!doctype html>\n<title>Coverage</title>"),
    (("predict", "own", "d.npz"), "--out", "predictions.csv", b"index,label\r\n0,cat\r\n"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "option", "name", "content"), CASES, ids=range(len(CASES)))
def test_a_default_name_replaces_only_the_commands_own_file(run, command, option, name, content):
    labels = np.arange(40) % 2
    np.savez(
        "d.npz",
        x=np.random.default_rng(0).random((40, 4, 4)) * (1 + labels[:, None, None]) / 2,
        y=labels,
    )
    run("fit", "d.npz", "--out", "own")
    Path(name).write_bytes(content)
    assert f"{option} {name} to replace it" in run(*command, fails=True)
    assert Path(name).read_bytes() == content
    run(*command, option, name)
    first = Path(name).stat().st_ino
    assert Path(name).read_bytes() != content
    run(*command)
    assert Path(name).stat().st_ino != first
