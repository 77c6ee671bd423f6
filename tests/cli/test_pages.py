"""What the pages say, and in which order."""

import base64
import html
import io
import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from exactaug._cli.report.curves import plots_of
from exactaug._linear.tuning import advice, search
from exactaug._linear.tuning.objective import Curve

QUESTIONS = ["How good is the model?", "What should I paste?", "Which labels should I check?"]


@pytest.fixture(autouse=True)
def _with_fewer_views(monkeypatch):
    monkeypatch.setattr(search, "_ROWS", 600)


def page():
    return html.unescape(Path("report.html").read_text("utf-8"))


@contextmanager
def in_a_browser():
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium).new_page()
        browser.goto(Path("report.html").resolve().as_uri())
        yield browser


def clipped(browser, width):
    """The elements that pass the window's edge, or hide a part of what they hold."""
    browser.set_viewport_size({"width": width, "height": 800})
    return browser.evaluate(
        """[...document.querySelectorAll("html, body *:not(svg *)")]
        .filter(each => each.getBoundingClientRect().right > innerWidth
            || each.clientWidth && each.scrollWidth > each.clientWidth + 1)
        .map(each => each.outerHTML.slice(0, 80))"""
    )


@pytest.mark.slow
def test_the_demonstration_finds_what_was_planted_and_says_so(run):
    space = ("--space", "Rotate(24)", "--views", "8")
    printed = run("tune", *space, "--json", "tune.json")
    found = json.loads(Path("tune.json").read_text())
    assert found["test_gain"] > 2 * found["test_gain_margin"]
    assert "Rotate" in found["augment_for_networks"]
    assert "Flip" not in found["augment_for_networks"]
    assert "planted" in printed
    assert page().index("planted") < page().index(QUESTIONS[0])


@pytest.mark.slow
@pytest.mark.parametrize("command", ["tune", "report"])
def test_several_targets_each_get_their_figure_and_their_worst_errors(run, command):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((50, 3)), columns=list("abc"))
    frame["grams"] = 1000 * frame.a + random.normal(0, 50, 50)
    frame["<b>share"] = frame.b + random.normal(0, 0.01, 50)
    frame.to_csv("train.csv", index=False)
    frame = frame.assign(c=random.random(50))
    frame.loc[7, "<b>share"] += 1  # a small error beside those of the grams
    frame.to_csv("test.csv", index=False)
    targets = ("--target", "grams", "--target", "<b>share", "--features", "pixels")
    run(command, ".", *targets, "--json", "found.json")
    found, text = json.loads(Path("found.json").read_text()), page()
    assert len(found["policies"][0]["by_target"]) == 2
    assert re.search(r"error on 50 test samples is [^<]* for grams and [^<]* for <b>share\.", text)
    assert text.count("<h3>Predicted against true") == 2
    first = re.search(r'The largest errors.*?alt="(.*?)"', text, re.DOTALL)[1].splitlines()
    assert [line.split()[0] for line in first] == ["grams:", "<b>share:", "index"]
    assert first[2] == "index 7"  # as a spreadsheet counts
    assert "<b>" not in Path("report.html").read_text("utf-8")


def test_curves_share_a_scale_and_have_plain_names():
    curves = [
        Curve("GaussianBlur's sigma (2)", [0, 1], [0.5, 0.475], 0, [0, 0.05]),
        Curve("VerticalFlip's p", [0, 0.5], [1, 3], 0, [0, 0.1]),
        Curve("Hue's turns", [0, 0.04], [2, 1.9], 0.04, [0, 0.02]),
        Curve("Rotate's degrees", [0, 10], [1, 0.97], 0, [0, 0.01]),
    ]
    (hue, blur, flip, turn), ticks = plots_of(curves)
    assert [each[:2] for each in (hue, blur, flip, turn)] == [
        ("hue", "up to 4% of a turn"),
        ("gaussian blur (2)", "left out: no clear gain"),
        ("vertical flip", "left out: raises the error"),
        ("rotation", "left out: too little gain"),
    ]
    assert [each.points[0].middle for each in (hue, blur, flip)] == [ticks[0]] * 3
    assert hue.points[1].middle == blur.points[1].middle
    assert hue.points[1].high > ticks[0] > blur.points[1].high
    assert (flip.points[1].middle < 0, flip.points[1].change) == (True, 200)


@pytest.mark.slow
def test_the_page_of_photographs_in_a_browser(run, monkeypatch):
    monkeypatch.setattr(advice, "_ROWS", 200)
    random = np.random.default_rng(0)
    for row in range(40):
        is_bright = row % 2 and row not in (1, 3, 39)  # those three lie among the dark ones
        folder = Path(
            "photos", "test" if row > 31 else "train", "<i>bright" if is_bright else "dark"
        )
        folder.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 185, (8, 8, 3), np.uint8) + np.uint8(70 * (row % 2))
        Image.fromarray(pixels).resize((300 + row, 280)).save(folder / f"{row}.jpg")
    run("tune", "photos", "--space", "Hue(0.05)", "--features", "pixels", "--json", "tune.json")
    found = json.loads(Path("tune.json").read_text())
    assert found["shape"] == [3, 32, 32]
    pictures = re.findall(r'base64,([^"]*)" alt="([^"]*)"', page())
    widths = [(alt, Image.open(io.BytesIO(base64.b64decode(data))).width) for data, alt in pictures]
    assert widths[:2] == [("<i>bright", 256), ("draw", 224)]
    assert [alt for alt, _ in widths if alt != "draw"][:4] == ["<i>bright", "dark"] * 2
    assert {width for alt, width in widths if ".jpg" in alt} == {256}

    with in_a_browser() as browser:
        assert [clipped(browser, width) for width in (1280, 360)] == [[], []]
        assert browser.locator("h2").all_inner_texts()[: len(QUESTIONS)] == QUESTIONS
        assert f"{found['test_accuracy']:.1%}" in browser.locator(".finding").first.inner_text()
        assert "ea.ResizedCrop(224" in browser.locator("pre").first.inner_text()
        shown = browser.locator(".gallery").first.locator("span").all_inner_texts()
        shown = [each.splitlines() for each in shown[:2]]
        assert {name for _, name in shown} == {"train/dark/1.jpg", "train/dark/3.jpg"}
        assert all(verdict.startswith("dark, taken for <i>bright (") for verdict, _ in shown)
        assert browser.locator("i").count() == 0
        text = browser.inner_text("body")
        assert ("<i>bright" in text, "Hue's" in text) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "count", "is_a_matrix"),
    [
        ([f"{k}_{'Chrysanthemum' * 5}" for k in range(20)], 5, False),
        (["W" * 80, "M" * 80], 9, True),
        ([letter * 14 for letter in "WMQODGHN"], 12, True),
        (list("abcdefghi"), 120, True),
    ],
)
def test_nothing_is_clipped_on_a_phone(run, classes, count, is_a_matrix):
    labels = np.arange(count * len(classes)) % len(classes)
    rows = np.eye(len(classes))[labels] + np.random.default_rng(0).normal(
        0, 0.05, (len(labels), len(classes))
    )
    labels[0] = 1
    name = "measurements_" * 8 + ".npz"
    np.savez(name, x=rows, y=np.array(classes)[labels])
    pipeline = (
        "Compose([Compose([GaussianNoise(sigma=0.0010000001),Brightness(factor=0.0010000001)])])"
    )
    run("report", name, "--features", "pixels", "--augment", pipeline)
    with in_a_browser() as browser:
        assert clipped(browser, 390) == []
        assert browser.locator(".matrix").is_visible() == is_a_matrix
        if not is_a_matrix:
            mistake = rf"{classes[1]}: recall 83% of 6\. Most often taken for \w+ \(1\)\."
            assert re.search(mistake, browser.inner_text(".as-list"))
        assert classes[1] in browser.inner_text(".matrix" if is_a_matrix else ".as-list")
        assert clipped(browser, 1280) == []
        assert browser.locator(".matrix").is_visible()
