"""Run every benchmark, each in a process of its own. They rewrite their tables in the manual."""

import subprocess
import sys
from pathlib import Path

import torch

FOLDER = Path(__file__).parent
# These draw from the tables that the others write.
LAST = ["chart"]


def scripts() -> list[str]:
    paths = sorted(FOLDER.rglob("*.py"))
    runnable = [path for path in paths if '\nif __name__ == "__main__"' in path.read_text("utf-8")]
    names = [".".join(path.relative_to(FOLDER).with_suffix("").parts) for path in runnable]
    left_out = {"run", *LAST} | (set() if torch.cuda.is_available() else {"gpu"})
    return [name for name in names if name not in left_out] + LAST


if __name__ == "__main__":
    failed = [
        name
        for name in scripts()
        if subprocess.run([sys.executable, "-m", name], cwd=FOLDER).returncode
    ]
    sys.exit(f"These failed: {', '.join(failed)}" if failed else None)
