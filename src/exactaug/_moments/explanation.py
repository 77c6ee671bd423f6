"""How some moments were worked out, in plain words."""

from .._ops.steps import Step, Steps, walk
from .planner import Strategy


def explanation_of(plans: list[Strategy]) -> str:
    """The last plan is the covariance's, and one before it serves the mean and variance alone."""
    sentences = [sentence for plan in plans for sentence in _sentences(plan)]
    if all(plan.is_exact for plan in plans):
        sentences.append("The result is exact to round-off.")
    else:
        sentences.append("The result is an approximation, and its errors are estimated.")
    return " ".join(dict.fromkeys(sentences))


def _sentences(plan: Strategy) -> list[str]:
    head, tail = _names(plan.head.steps), _names(plan.tail)
    if plan.local:
        parts = [f"draws of {head} are averaged"] * bool(head)
        parts += [f"a formula for each pixel covers {tail}"] * bool(tail)
        ways = f"For the mean and the variance, {', and '.join(parts)}."
        return [ways, "The covariance is worked out as follows."] * bool(parts)
    sentences = []
    if head and plan.head_count:
        draws = "one draw" if plan.head_count == 1 else f"{plan.head_count:,} weighted draws"
        sentences.append(f"For {head}, averaging {draws} gives what averaging all draws would.")
    elif head:
        sentences.append(f"For {head}, well-spread draws are averaged, because {plan.reason}.")
    if plan.slides:
        sentences.append("The whole pixels of a shift are summed, with no further draws.")
    if tail:
        sentences.append(
            f"A dense covariance is carried by formula through {tail}, which is possible for a "
            "change that is linear in the pixels."
        )
    if any(part is not None for part in plan.noise):
        sentences.append("The noise at the end is added by formula.")
    return sentences


def _names(steps: Steps) -> str:
    names = [step.name for step in walk(steps) if isinstance(step, Step) and step.name]
    *others, last = dict.fromkeys(names) or ["some steps" * bool(steps)]
    return f"{', '.join(others)} and {last}" if others else last
