"""Drop-in replacements for parts of timm and torchvision, with those libraries' own
distributions."""

from .._stages.foreign.stage import Foreign as Foreign  # pickles name it here
