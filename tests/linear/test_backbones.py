"""A model and the backbone that it was fitted on."""

import pickle

import pytest
import torch
from support import random_images
from support.backbones import write_backbone
from torch.testing import assert_close

import exactaug as ea

IMAGES, LABELS = random_images(6, (3, 16, 16), torch.float32), torch.arange(6) % 2


def test_bytes_are_intensities(tmp_path):
    backbone, pixels = ea.Backbone(write_backbone(tmp_path)), (IMAGES * 255).byte()
    assert_close(backbone(pixels), backbone(pixels / 255))


def test_a_normalize_that_only_scales_to_intensities_may_come_first(tmp_path):
    options = {"features": write_backbone(tmp_path), "ridge": 1}
    plain = ea.fit_linear(None, IMAGES, LABELS, **options)
    scaled = ea.fit_linear("Normalize(0, 255)", IMAGES * 255, LABELS, **options)
    assert_close(scaled.predict(IMAGES * 255), plain.predict(IMAGES), atol=1e-4, rtol=0)


def test_a_model_keeps_its_preprocessing_and_knows_its_backbone(tmp_path):
    model = ea.fit_linear(None, IMAGES, LABELS, ridge=1e-3, features=write_backbone(tmp_path))
    model.save(path := tmp_path / "probe")
    ea.LinearModel.load(path).save(path)  # with the backbone never loaded
    pickled = pickle.dumps(ea.LinearModel.load(path))
    write_backbone(tmp_path, mean=0.1)
    assert torch.equal(ea.LinearModel.load(path).predict(IMAGES), model.predict(IMAGES))
    write_backbone(tmp_path, seed=1)
    for stored in (ea.LinearModel.load(path), pickle.loads(pickled)):
        with pytest.raises(ea.ExactAugError, match="has changed since"):
            stored.predict(IMAGES)
    assert ea.LinearModel.load(path, features=tmp_path).predict(IMAGES).shape == (6, 2)
