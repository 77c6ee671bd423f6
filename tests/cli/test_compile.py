"""`exactaug compile`."""

import pytest
from support import run_python

USES_THE_KERNELS = """
import torch, exactaug as ea
from numba.core import event
with event.install_recorder("numba:compile") as compiled, ea.backend() as ran:
    ea.MixUp(0.4)(torch.zeros(3, 3, 300, 200, dtype=torch.uint8))
print(*ran, len(compiled.buffer))
"""


@pytest.mark.slow
def test_after_it_a_pipeline_compiles_nothing(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = "from exactaug._cli.commands import main; raise SystemExit(main())"
    said = run_python("-c", command, "compile", "--augment", "MixUp()", **cache)
    assert str(tmp_path) in said
    assert run_python("-c", USES_THE_KERNELS, **cache).split() == ["numba", "0"]


def test_a_wrong_pipeline_or_dtype_is_named(run):
    assert "Rotat" in run("compile", "--augment", "Rotat(3)", fails=True)
    assert "uint7" in run("compile", "--dtype", "uint7", fails=True)
