"""Drop-in replacements for parts of timm and torchvision, with those libraries' own
distributions."""
