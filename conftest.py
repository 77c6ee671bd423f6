import pytest
import torch

import exactaug as ea


@pytest.fixture(autouse=True)
def _seeded_with_names_for_doctests(doctest_namespace):
    torch.manual_seed(0)
    doctest_namespace.update(ea=ea, torch=torch)
