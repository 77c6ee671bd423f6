"""Drop-in replacements for the mixing of timm and torchvision, with those libraries' own laws."""
