"""Drop-in replacements for parts of timm and torchvision, with those libraries' own
distributions."""

from .._stages.foreign import Foreign as Foreign  # pickles name it here
