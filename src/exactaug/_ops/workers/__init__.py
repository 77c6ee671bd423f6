"""What a `DataLoader`'s worker needs to know of its parent process and of its loader."""

from .copies import Followed, in_step, keep_in_step
from .heap import current_pass, is_inherited

__all__ = ["Followed", "current_pass", "in_step", "is_inherited", "keep_in_step"]
