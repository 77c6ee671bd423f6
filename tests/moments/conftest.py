"""What the tests of the engines share."""

import pytest

from exactaug._moments import planner


@pytest.fixture
def past_the_limit(monkeypatch):
    """Once it is called, the planner takes every image for a large one."""

    def lower():
        for name in ("LARGEST_DENSE", "_SMALL", "_COSTLY", "_LARGEST_FOR_SLIDES"):
            monkeypatch.setattr(planner, name, 0)

    return lower
