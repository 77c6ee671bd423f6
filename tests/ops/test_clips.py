"""The frames of one torchvision Video share a draw."""

import pytest
import torch
from support import random_images, seeded
from torch.testing import assert_close
from torchvision import tv_tensors

import exactaug as ea

TEXT = "ResizedCrop(8), Maybe(Rotate(30), 0.5), Invert(), Erase(value='random'), PixelDropout(0.1)"
CLIPS = tv_tensors.Video(random_images(18, (3, 10, 12)).view(6, 3, 3, 10, 12))
MASKS = (CLIPS[:, :, 0] * 9).long()


@pytest.mark.parametrize("mixing", ["", "CutMix(@)", "OneOf([MixUp(@), CutMix(@)])"])
def test_each_frame_comes_out_as_in_a_batch_of_that_frame_of_every_clip(mixing):
    aug, labels = ea.parse(f"{TEXT}, {mixing.replace('@', 'num_classes=6')}"), torch.arange(6)
    clips, mixed, masks = aug(CLIPS, labels, seeded(), masks=MASKS)
    assert type(clips) is tv_tensors.Video
    for frame in range(3):
        expected = aug(CLIPS[:, frame], labels, seeded(), masks=MASKS[:, frame])
        assert_close((clips[:, frame], mixed, masks[:, frame]), expected)
    rows = [(tv_tensors.Video(clip), n) for n, clip in enumerate(CLIPS)]
    assert_close(ea.collate(aug, generator=seeded())(rows), (clips, mixed))


def test_one_clip_keeps_its_label_replays_and_has_noise_of_its_own_in_each_frame():
    aug, still = ea.parse(TEXT), tv_tensors.Video(CLIPS[0, :1].repeat(5, 1, 1, 1))
    clip, label = aug(still, 7, seeded())
    assert (label, clip.shape) == (7, (5, 3, 8, 8))
    assert (clip == clip[0]).all()
    assert torch.equal(clip, aug(still, params=aug.draw(still, seeded())))
    assert len(ea.GaussianNoise(0.1)(still).unique(dim=0)) == 5
    with pytest.raises(ea.InvalidImageSizeError, match="no single Video"):
        ea.MixUp()(still)


def test_a_rescaled_clip_has_one_size_and_noise_of_its_own_in_each_frame():
    still = tv_tensors.Video(CLIPS[:, :1].repeat(1, 3, 1, 1, 1))
    scaled = ea.parse("RandomScale(0.5), Letterbox(8)")(still)
    assert (scaled == scaled[:, :1]).all()
    noisy = ea.parse("RandomScale(0.5), GaussianNoise(0.1), Resize((8, 8))")(still)
    assert len(noisy.flatten(0, 1).unique(dim=0)) == 18


def test_the_iou_crop_cuts_one_window_from_all_the_frames():
    still = tv_tensors.Video(CLIPS[0, :1].repeat(4, 1, 1, 1))
    instances = [{"boxes": [[at, 1, 6 + at, 8]]} for at in range(4)]
    aug, results = ea.parse("IoUCrop(), Resize((8, 8))"), []
    for seed in range(8):
        clip, _ = aug(still, None, seeded(seed), instances=instances)
        assert (clip == clip[0]).all()
        results.append(clip[0])
    assert len(torch.stack(results).unique(dim=0)) > 1


def test_clips_that_are_not_stacked_keep_their_frames_together():
    rows = [(tv_tensors.Video(clip[:1].repeat(3, 1, 1, 1)), n) for n, clip in enumerate(CLIPS)]
    clips, labels = ea.collate("RandomScale(0.5)", generator=seeded(), stack=False)(rows)
    assert labels.tolist() == list(range(6))
    assert len({clip.shape for clip in clips}) > 1
    assert all(len(clip) == 3 and (clip == clip[0]).all() for clip in clips)
