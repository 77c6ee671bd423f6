"""Which classes are taken for which, as a matrix and as a list for narrow screens."""

from typing import NamedTuple

import numpy as np

from ..._linear.scores import Answers

_MOST_CLASSES, _MOST_RIVALS = 20, 3
# In letters: what fits above a column when it is turned upright, and across a phone.
_LONGEST_HEADING, _LETTERS_ON_A_PHONE = 14, 50
_LETTERS_OF_A_RECALL = len("100% of ")


class Confusions(NamedTuple):
    """Of the classes that have a part in most mistakes. For each as the truth, `counts` has a row,
    and `rivals` the classes that it is most often taken for, among all."""

    names: list[str]
    counts: list[list[int]]
    rivals: list[list[tuple[str, int]]]

    @property
    def are_numbered(self) -> bool:
        return max(map(len, self.names)) > _LONGEST_HEADING

    @property
    def fit_a_phone(self) -> bool:
        digits = len(str(max(map(sum, self.counts))))
        cells = len(self.names) * max(digits + 1, 3)
        heading = min(max(map(len, self.names)), _LONGEST_HEADING)
        return heading + cells + _LETTERS_OF_A_RECALL + digits <= _LETTERS_ON_A_PHONE


def confusions_of(answers: Answers, classes: list[str]) -> Confusions:
    truth, predicted = answers.truth.numpy(), answers.predicted.numpy()
    wrong = answers.losses.numpy()
    mistakes = np.bincount(np.append(truth[wrong], predicted[wrong]), minlength=len(classes))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    counts, rivals = [], []
    for at in shown:
        own = np.bincount(predicted[truth == at], minlength=len(classes))
        counts.append(own[shown].tolist())
        own[at] = 0
        commonest = np.argsort(-own, kind="stable")[:_MOST_RIVALS]
        rivals.append([(classes[other], int(own[other])) for other in commonest if own[other]])
    return Confusions([classes[at] for at in shown], counts, rivals)
