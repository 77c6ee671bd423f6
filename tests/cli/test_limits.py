"""Pipelines and data at the limits of what can be fitted."""

import numpy as np
import pytest
import torch

import exactaug as ea

pytestmark = pytest.mark.on_pixels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Brightness((0, 1e200))", "would overflow"),
        ("Rotate(Normal(0, 1e200))", "would overflow"),
        ("Compose([" * 95 + "HorizontalFlip()" + "])" * 95, "nested too deeply"),
    ],
)
def test_extreme_pipelines_are_refused_in_words(text, message):
    with pytest.raises(ea.ExactAugError, match=message):
        ea.fit_linear(ea.parse(text), torch.rand(9, 1, 3, 3), torch.arange(9) % 3)


def test_strengths_that_overflow_together_get_one_line(run):
    np.savez("data.npz", x=np.random.default_rng(0).random((9, 3, 3)), y=np.arange(9) % 3)
    text = ", ".join(["Brightness((0, 1e18))"] * 20)
    assert "overflow" in run("fit", "data.npz", "--augment", text, fails=True)


def test_a_report_on_large_pictures_leaves_out_the_fit_on_pixels(run, monkeypatch):
    monkeypatch.setattr("exactaug._cli.study._MOST_PIXELS_TO_FIT", 8)
    monkeypatch.setattr("exactaug._cli.report.page.render", lambda *_: "")
    np.savez("data.npz", x=np.random.default_rng(0).random((6, 3, 3)), y=np.arange(6) % 2)
    assert "No model was fitted" in run("report", "data.npz", "--augment", "HorizontalFlip()")


def test_ten_fixed_shifts_are_one():
    images = torch.rand(2, 1, 14, 14)
    found = ea.moments(", ".join(["Affine(translate_px=(1, 1))"] * 10), images).mean
    torch.testing.assert_close(found[..., 10:, 10:], images[..., :4, :4], check_dtype=False)
