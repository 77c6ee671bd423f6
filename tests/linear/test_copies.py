"""Copies are provably one recording, look-alikes are merely close, and chance is neither."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from support import shared

import exactaug as ea
from exactaug._linear.copies import pictures
from exactaug._linear.copies.relations import Copies, Traits, relations_of

pytestmark = pytest.mark.filterwarnings("ignore:On held-out samples")


def relations(images, labels=None, given=None, copies=Copies.auto):
    images = torch.as_tensor(images)
    labels = torch.zeros(len(images)) if labels is None else torch.as_tensor(labels)
    return relations_of([Traits.of(images, labels, given, aligns=True)], copies)[0]


def scenes(count, side=40):
    random = np.random.default_rng(0)
    blotches = random.integers(256, size=(count, 10, 10, 3), dtype=np.uint8)
    return [Image.fromarray(each).resize((side, side), Image.BICUBIC) for each in blotches]


def stacked(images, side=40):
    return np.stack([np.asarray(each.resize((side, side))) for each in images]).transpose(
        0, 3, 1, 2
    )


def saved(image):
    image.save(file := io.BytesIO(), "JPEG", quality=70)
    return Image.open(file)


EDITS = {
    "saved": saved,
    "scaled": lambda image: image.resize((30, 30)),
    "shifted": lambda image: image.transform(image.size, Image.AFFINE, (1, 0, 3, 0, 1, -2)),
    "cropped": lambda image: image.crop((5, 2, 38, 35)),
    "flipped": lambda image: image.transpose(Image.FLIP_TOP_BOTTOM),
    "turned": lambda image: image.rotate(137, Image.BILINEAR),
    "dimmed": lambda image: ImageEnhance.Brightness(image).enhance(0.4),
    "grey": lambda image: Image.fromarray(np.asarray(image).mean(2).astype("u1")).convert("RGB"),
}


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_picture_is_a_copy(edit):
    originals = scenes(12)
    found = relations(stacked([*originals, *map(EDITS[edit], originals[:6])]))
    assert found.copies.tolist() == [*range(12), *range(6)]


@pytest.mark.slow
def test_many_pictures_are_searched_in_leaves_once_a_trial_shows_copies(monkeypatch):
    for name, value in {"_LEAF": 40, "_ALWAYS_SEARCHED": 20, "_TRIED_FIRST": 20}.items():
        monkeypatch.setattr(pictures, name, value)
    originals = scenes(40)
    found = relations(stacked([*originals, *map(EDITS["flipped"], originals)]))
    assert found.copies.tolist() == 2 * list(range(40))


def test_digits_that_match_well_are_no_copies():
    with np.load(shared("mnist.npz")) as file:
        images, labels = file["x_test"][:150, None], file["y_test"][:150]
    assert len(set(relations(images, labels).cautious)) == 150


def test_pictures_that_make_up_their_class_are_what_it_looks_like():
    labels = np.arange(24) % 3
    noise = np.random.default_rng(0).normal(0, 3, (24, 3, 40, 40))
    assert len(set(relations(stacked(scenes(3))[labels] + noise, labels).cautious)) == 24


def test_short_rows_that_agree_by_chance_are_no_copies_and_precise_ones_are():
    random = np.random.default_rng(0)
    scores = random.integers(3, size=(80, 1, 1, 4)).astype(float)
    assert len(np.unique(scores, axis=0)) < 60
    assert len(set(relations(scores).cautious)) == 80
    measured = random.normal(size=(40, 1, 1, 5)).repeat(2, 0)
    assert relations(measured).copies.tolist() == np.arange(40).repeat(2).tolist()


def replicates(count=20, each=3):
    random = np.random.default_rng(0)
    subjects = np.arange(count).repeat(each)
    rows = random.normal(size=(count, 80))[subjects] + random.normal(0, 0.03, (len(subjects), 80))
    return torch.tensor(rows)[:, None, None], torch.tensor(subjects % 2), subjects


def test_look_alikes_are_held_out_together_unless_something_says_otherwise():
    rows, labels, subjects = replicates()
    found = relations(rows, labels)
    assert (len(set(found.certain)), found.cautious.tolist()) == (60, subjects.tolist())
    together = ea.fit_linear(None, rows, labels).cv_error
    assert together == ea.fit_linear(None, rows, labels, groups=subjects).cv_error
    for stated in ({"groups": range(60)}, {"copies": "exact"}, {"copies": "none"}):
        assert ea.fit_linear(None, rows, labels, **stated).cv_error < together / 3


def test_look_alikes_never_leave_a_test_set_and_copies_do_unless_told():
    rows, labels, _ = replicates(each=2)
    train, test = (rows[::2], labels[::2]), (rows[1:], labels[1:])
    options = {"space": "Translate(0.5)", "features": "pixels", "test": test}
    assert ea.tune(*train, **options).held_out == 20
    assert ea.tune(*train, **options, copies="none").held_out == 39
    with pytest.raises(ea.InvalidArgumentError, match="auto, exact, none"):
        ea.tune(*train, copies="all")


@pytest.mark.parametrize("kind", [list, np.array, lambda names: np.array(names, object)])
def test_labels_may_be_text(kind):
    rows, labels, _ = replicates(each=1)
    names = kind([("oak", "ash")[label] for label in labels])
    expected = ea.fit_linear(
        None, rows[:14], 1 - labels[:14], validation=(rows[14:], 1 - labels[14:])
    )
    model = ea.fit_linear(None, rows[:14], names[:14], validation=(rows[14:], names[14:]))
    assert (model.classes, model.cv_error) == (["ash", "oak"], expected.cv_error)
    assert (
        ea.tune(rows, names, space="Translate(1)", features="pixels").model.classes == model.classes
    )
    with pytest.raises(ea.InvalidArgumentError, match="'elm'"):
        ea.fit_linear(None, rows, names, validation=(rows[:1] + 1, ["elm"]))
    with pytest.raises(ea.InvalidArgumentError, match=r"targets\[1\] is no text"):
        ea.fit_linear(None, rows[:2], ["oak", None])
