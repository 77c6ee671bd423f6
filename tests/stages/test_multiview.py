"""`MultiView` gives what its views give by themselves, from one decode of each file."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import exactaug as ea
from exactaug._core.pictures import jpeg

LOOK = "HorizontalFlip(), Maybe(ColorJitter(0.4, 0.4, 0.2, 0.1), 0.8), Grayscale(0.3)"
LARGE = f"ResizedCrop(40), {LOOK}, Maybe(GaussianBlur((0.1, 2)), 0.5), Solarize(0.5, p=0.3)"
VIEWS = {
    "fused": [LARGE, LARGE, f"ResizedCrop(16, scale=(0.05, 0.4)), {LOOK}, Normalize(0.5, 0.2)"],
    "one that is not fused": [LARGE, "Rotate(20), CenterCrop(24)"],
    "none fused": ["Rotate(20), CenterCrop(24)", "HorizontalFlip(), Resize((20, 30))"],
    "two passes": ["ResizedCrop(24), Rotate(10), GaussianNoise(0.1)", "Resize((8, 8))"],
}


@pytest.fixture
def paths(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 9, 9, 3), np.uint8)
    for number, size in enumerate([(70, 50), (48, 64), (56, 56), (90, 41)]):
        Image.fromarray(pixels[number]).resize(size).save(tmp_path / f"{number}.jpg")
    return sorted(tmp_path.glob("*.jpg"))


def views_of(texts):
    return ea.MultiView([ea.parse(text) for text in texts])


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("name", VIEWS)
def test_each_view_is_its_own_pipelines_from_one_decode(name, backend, paths, monkeypatch):
    views, decodes, decoded = views_of(VIEWS[name]), [], jpeg.decoded
    masks = [torch.randint(5, Image.open(path).size[::-1]) for path in paths]
    torch.manual_seed(0)
    expected = [view(paths, masks=masks) for view in views.stages]
    monkeypatch.setattr(jpeg, "decoded", lambda *each: decodes.append(1) or decoded(*each))
    torch.manual_seed(0)
    with ea.backend(backend):
        images, moved = views(paths, masks=masks)
    assert len(decodes) == len(paths)
    assert_close(moved, [mask for _, mask in expected])
    for ours, (theirs, _) in zip(images, expected, strict=True):
        tolerance = 0 if backend == "numba" else 1 if ours.dtype == torch.uint8 else 1e-4
        assert (
            (ours.float() - theirs.float()).abs() > tolerance
        ).float().mean() <= 1e-3 * tolerance


def test_the_views_of_self_supervision_take_one_pass(paths):
    with ea.backend() as ran:
        first, second, _ = views_of(VIEWS["fused"])(paths)
    assert ran == ["numba"]
    assert not torch.equal(first, second)


@pytest.mark.parametrize("as_list", [True, False])
def test_a_draw_replays_also_after_pickling(paths, as_list):
    views, images = views_of(VIEWS["two passes"]), paths if as_list else torch.rand(3, 3, 30, 30)
    params = views.draw(images)
    again, its_params = pickle.loads(pickle.dumps((views, params)))
    assert_close(views(images, params=params), again(images, params=its_params), atol=0, rtol=0)
    assert repr(ea.parse(repr(views))) == repr(views)


def test_labels_come_once_unless_a_view_mixes(paths):
    items, crop = list(zip(paths, range(4), strict=True)), "ResizedCrop(8)"
    images, labels = ea.collate(views_of([crop] * 4))(items)
    assert [each.shape for each in images] == [(4, 3, 8, 8)] * 4
    assert labels.tolist() == [0, 1, 2, 3]
    _, (plain, mixed) = ea.collate(views_of([crop, f"{crop}, MixUp(num_classes=4)"]))(items)
    assert plain.tolist() == [0, 1, 2, 3]
    assert_close(mixed.sum(1), torch.ones(4))


def test_no_view_overwrites_what_the_next_one_reads():
    images = torch.rand(6, 3, 8, 8)
    before = images.clone()
    views = ea.MultiView([ea.MixUp(inplace=True), lambda x: x.mul_(0), ea.Compose([])])
    assert_close(views(images)[2], before)
    assert_close(views(list(images))[2], before)


def test_a_function_of_the_users_may_stand_in_a_view(paths):
    resize = ea.Resize((12, 12))
    halved = ea.Compose([resize, lambda x: x[..., :6], ea.HorizontalFlip(1.0)])
    whole, half = ea.MultiView([resize, halved])(paths)
    assert_close(half, whole[..., :6].flip(3))


@pytest.mark.parametrize("stack", [True, False])
def test_rows_keep_their_form_with_a_list_of_views(paths, stack):
    boxes = {"boxes": torch.tensor([[10.0, 10, 30, 20]]), "labels": torch.tensor([1])}
    rows = [{"image": path, "instances": boxes, "name": path.name} for path in paths]
    texts = ["HorizontalFlip(1.0)", "VerticalFlip(1.0)"]
    texts = [f"{text}, Resize((20, 20))" for text in texts] if stack else texts
    batch = ea.collate(views_of(texts), stack=stack)(rows)
    assert batch["name"] == [path.name for path in paths]
    for at, text in enumerate(texts):
        alone = ea.collate(text, stack=stack)(rows)
        assert_close(batch["image"][at], alone["image"])
        assert_close(batch["instances"][at], alone["instances"])


def test_a_batch_of_broken_files_has_empty_views():
    views = views_of(["ResizedCrop(8)", "ResizedCrop(4)"])
    images, _ = ea.collate(views, on_error="skip")([(b"no picture", 0)])
    assert [each.shape for each in images] == [(0, 3, 8, 8), (0, 3, 4, 4)]


def test_a_preview_has_a_column_for_each_view(paths):
    one = ea.preview("ResizedCrop(32)", paths, draws=4)
    assert ea.preview(views_of(["ResizedCrop(32)"] * 2), paths, draws=2).size == one.size


def test_what_needs_one_batch_refuses_it():
    views, images = views_of(["Rotate(5)"] * 2), torch.rand(2, 3, 8, 8)
    for call in (ea.Compose([ea.Rotate(3), views]), lambda x: ea.moments(views, x)):
        with pytest.raises(ea.InvalidArgumentError, match="MultiView gives a list"):
            call(images)
    with pytest.raises(ea.InvalidArgumentError, match="empty"):
        ea.MultiView([])
