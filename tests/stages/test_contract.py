"""What every stage promises. The cases are in catalogue.py."""

import pickle
import re
from functools import cache

import pytest
import torch
from PIL import Image
from support import assert_samples_match, oracles, random_images, relative_error, seeded
from support.catalogue import CASES
from support.pictures import encoded
from torch.testing import assert_close

import exactaug as ea


def cases(keep=lambda case: True):
    chosen = [case for case in CASES if keep(case)]
    return pytest.mark.parametrize("case", chosen, ids=[case.text[:60] for case in chosen])


def mixes(case):
    return re.search("MixUp|CutMix|Mosaic", case.text)


def is_picture(case):
    return case.shape[0] == 3 and case.shape[1] > 1


def is_affine(case):
    return not re.search(
        "Clamp|Invert|Equal|Auto|Solar|Poster|Sharp|Gamma|Jitter|Aug|CLAHE|Median|JPEG"
        r"|Scale|Mosaic|Maybe\(Crop|ZoomOut|Rotate90..,",
        case.text,
    )


def accuracy(case):
    """Random sizes and places are jumps, and several parameters converge slowly."""
    jumps = re.search("ResizedCrop|Scale|Mosaic|ZoomOut", case.text)
    is_slow = jumps or not (case.law or case.exact or mixes(case))
    return {
        "rtol": 3e-2 if is_slow else 1e-3,
        "max_nodes": 2**16 if "Elastic" in case.text else 2**15,
    }


@cache
def integrated(text):
    """The case's pipeline, four images and their moments, which several tests look at."""
    case = next(each for each in CASES if each.text == text)
    aug, images = ea.parse(text), random_images(4, case.shape)
    return aug, images, ea.moments(aug, images, **accuracy(case))


def test_every_public_stage_has_a_case():
    stages = {
        name
        for name in ea.__all__
        if isinstance(getattr(ea, name), type) and hasattr(getattr(ea, name), "draw")
    }
    covered = {type(part).__name__ for case in CASES for part in ea.parse(case.text).modules()}
    covered.add("MultiView")  # it gives a list, and has a file of tests to itself
    covered |= {"IoUCrop", "CopyPaste"}  # they need instances: see test_sizes_that_differ.py
    bases = {"Stage", "WarpStage", "BendStage", "ColourStage", "PixelStage"}
    assert stages - covered == {"Function", "Parametric", *bases}


@pytest.mark.slow
@cases(lambda case: case.law)
def test_moments_match_the_oracle(case):
    images = random_images(2, case.shape)
    options = {"max_nodes": 2**19} if re.search("ResizedCrop|Scale", case.text) else {}
    found = ea.moments(ea.parse(case.text), images, **options)
    assert found.exact == case.exact
    assert (found.error == 0) if case.exact else (found.error <= 1e-3)
    # The oracle's own rule is good to about 1e-4.
    tolerance = 1e-11 if case.exact else 3 * found.error + 1e-4
    for image, mean, covariance in zip(images, found.mean, found.covariance_matrix(), strict=True):
        expected_mean, expected_covariance = oracles.moments_of(case.law(image.numpy()))
        assert relative_error(mean.flatten(), expected_mean) <= tolerance
        assert relative_error(covariance, expected_covariance) <= tolerance


@pytest.mark.slow
@cases()
def test_the_sampler_produces_the_moments(case):
    aug, images, found = integrated(case.text)
    if mixes(case):
        samples = torch.stack([aug(images) for _ in range(3000)], 1)
    else:
        samples = aug(images[:3].repeat_interleave(8000, 0)).unflatten(0, (3, -1))
    covariances = found.covariance_matrix()
    for place, rows in enumerate(samples):
        assert_samples_match(rows.flatten(1), found.mean[place], covariances[place], found.error)


@pytest.mark.slow
@cases()
def test_pooled_moments_are_the_mixture_of_each_images(case):
    aug, images, each = integrated(case.text)
    pooled = ea.pooled_moments(aug, images, **accuracy(case))
    means = each.mean.flatten(1)
    expected = each.covariance_matrix().mean(0) + means.T.cov(correction=0)
    tolerance = 3 * (each.error + pooled.error) + 1e-11
    assert pooled.exact == each.exact == case.exact
    assert relative_error(pooled.mean, each.mean.mean(0)) <= tolerance
    assert relative_error(pooled.covariance_matrix(), expected) <= tolerance


@pytest.mark.slow
@cases()
def test_variance_product_and_eigenvectors_agree_with_the_matrix(case):
    found = integrated(case.text)[2]
    matrix, v = found.covariance_matrix(), torch.randn_like(found.mean)
    assert_close(found.variance.flatten(1), matrix.diagonal(dim1=1, dim2=2))
    assert_close(found.covariance_product(v).flatten(1), (matrix @ v.flatten(1)[..., None])[..., 0])
    values, vectors = found.eigen(4)
    flat = vectors.flatten(2)
    assert vectors.shape == (4, 4, *found.mean.shape[1:])
    assert_close(values, torch.linalg.eigvalsh(matrix).flip(1)[:, :4])
    assert_close(flat @ matrix, values[..., None] * flat)
    assert_close(flat @ flat.mT, torch.eye(4).double().expand(4, 4, 4))


@cases(lambda case: not is_affine(case))
def test_what_is_not_affine_has_no_operator(case):
    with pytest.raises(ea.InvalidArgumentError, match="not a matrix"):
        ea.operator(case.text, case.shape)


@pytest.mark.slow
@cases(lambda case: is_affine(case) and not mixes(case))
def test_the_operator_is_the_draw_and_its_expectation_the_mean(case):
    aug, image = ea.parse(case.text), random_images(1, case.shape)
    for _ in range(4):
        params = aug.draw(image)
        matrix, offset = ea.operator(aug, case.shape, params)
        assert matrix.is_sparse
        assert_close(matrix @ image.flatten() + offset, aug(image, params=params).flatten())
    matrix, offset = ea.operator(aug, case.shape, **accuracy(case))
    mean = ea.moments(aug, image, **accuracy(case)).mean.flatten()
    error = relative_error(matrix @ image.flatten() + offset, mean)
    assert error <= (1e-12 if case.exact else accuracy(case)["rtol"])


@pytest.mark.slow
@cases()
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_every_dtype_and_back_end_rounds_the_float64_result_once(case, layout, monkeypatch):
    aug = ea.parse(case.text)
    for dtype in (torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64):
        images = random_images(6, case.shape, dtype).contiguous(memory_format=layout)
        widened = ea.Compose([aug], torch.float64)
        before, params = images.clone(), aug.draw(images, seeded())
        wide_params = widened.draw(images, seeded())
        monkeypatch.setenv("EXACTAUG_BACKEND", "torch")
        exact = widened(images, params=wide_params)
        for backend in ("torch", "auto"):
            monkeypatch.setenv("EXACTAUG_BACKEND", backend)
            result = aug(images, params=params)
            normalised = dtype == torch.uint8 and "Normalize" in case.text
            assert result.dtype == (torch.float32 if normalised else dtype)
            assert result.is_contiguous(memory_format=layout)
            assert result.untyped_storage().data_ptr() != images.untyped_storage().data_ptr()
            assert torch.equal(images, before)
            if result.dtype == torch.uint8:
                assert (result - (exact * 255).clamp(0, 255)).abs().max() <= 0.5001
            else:
                noise = 1e-13 if dtype == torch.float64 else 1e-6
                half_step = torch.finfo(result.dtype).eps / 2
                assert_close(result.double(), exact, rtol=half_step, atol=noise)


@pytest.mark.slow
@cases()
def test_repr_pickle_seed_and_replay_give_the_same_draw(case):
    aug, images = ea.parse(case.text), random_images(8, case.shape)
    state = torch.get_rng_state()
    expected = aug(images, generator=seeded(5))
    assert torch.equal(state, torch.get_rng_state())
    for copy in (ea.parse(repr(aug)), pickle.loads(pickle.dumps(aug))):
        assert repr(copy) == repr(aug)
        assert torch.equal(copy(images, generator=seeded(5)), expected)
    params = pickle.loads(pickle.dumps(aug.draw(images, seeded(5))))
    assert torch.equal(aug(images, params=params), expected)


@cases(lambda case: "Normalize" not in case.text)
def test_each_sample_draws_for_itself(case):
    images = random_images(2, case.shape).repeat(32, 1, 1, 1)
    assert len(ea.parse(case.text)(images)[::2].unique(dim=0)) > 1


@pytest.mark.slow
@cases(lambda case: not re.search("Normalize|Crop|Clamp|Letterbox|Resize|Pad", case.text))
def test_eval_mode_does_nothing_and_moments_ignore_it(case):
    aug, images = ea.parse(case.text), random_images(2, case.shape)
    expected, state = ea.moments(aug, images, rtol=0.1), torch.get_rng_state()
    result = aug.eval()(images)
    assert torch.equal(result, images)
    assert result.data_ptr() != images.data_ptr()
    assert torch.equal(ea.moments(aug, images, rtol=0.1).variance, expected.variance)
    assert not any(module.training for module in aug.modules())
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.slow
@cases(lambda case: not mixes(case))
def test_one_image_is_a_batch_of_one(case):
    aug, images = ea.parse(case.text), random_images(1, case.shape)
    image, label = aug(images[0], 7, seeded())
    assert torch.equal(image, aug(images, generator=seeded())[0])
    assert label == 7


@pytest.mark.slow
@cases(is_picture)
def test_lists_and_files_give_what_the_batch_gives(case, tmp_path):
    aug, images = ea.parse(case.text), random_images(4, case.shape, torch.uint8)
    arrays = [image.permute(1, 2, 0).numpy() for image in images]
    files, paths = [encoded(each) for each in arrays], [tmp_path / f"{n}.png" for n in range(4)]
    for file, path in zip(files, paths, strict=True):
        path.write_bytes(file)
    expected = aug(images, generator=seeded())
    for items in (list(images), arrays, [Image.fromarray(each) for each in arrays], files, paths):
        assert_close(aug(items, generator=seeded()), expected, rtol=0, atol=0)
    assert_close(ea.collate(aug, generator=seeded())(files), expected, rtol=0, atol=0)


def of_two_sizes(case):
    channels, height, width = case.shape
    larger = (channels, height + (height > 1), width + 1)
    return [random_images(1, shape)[0] for shape in (case.shape, larger)]


@pytest.mark.slow
@cases(lambda case: not mixes(case))
def test_among_other_sizes_an_image_has_the_moments_that_it_has_alone(case):
    aug, images = ea.parse(case.text), of_two_sizes(case)
    results = aug(images * 500, generator=seeded(), stack=False)
    for place, image in enumerate(images):
        alone = ea.moments(aug, image[None], rtol=0.05, max_nodes=2**16)
        samples = torch.stack(results[place::2]).flatten(1)
        assert_samples_match(samples, alone.mean[0], alone.covariance_matrix()[0], alone.error)


@pytest.mark.slow
@cases(lambda case: not re.search("MixUp|CutMix", case.text))
def test_a_draw_for_differing_sizes_replays_on_every_back_end(case):
    aug, images = ea.parse(case.text), of_two_sizes(case) * 2
    expected = aug(images, generator=seeded(), stack=False)
    params = pickle.loads(pickle.dumps(aug.draw(images, seeded())))
    assert_close(aug(images, params=params, stack=False), expected, rtol=0, atol=0)
    # An elastic field is drawn when the sizes are known, from float32 noise.
    round_off = 1e-5 if "Elastic" in case.text else 1e-12
    with ea.backend("torch"):
        assert_close(aug(images, params=params, stack=False), expected, rtol=0, atol=round_off)


@pytest.mark.slow
@cases()
def test_gradients_reach_the_images(case):
    aug, images = ea.parse(case.text), random_images(3, case.shape).requires_grad_()
    params = aug.draw(images)
    assert torch.autograd.gradcheck(lambda x: aug(x, params=params), images, fast_mode=True)


@pytest.mark.slow
@cases()
def test_bad_batches_are_refused(case):
    aug = ea.parse(case.text)
    with pytest.raises(ea.EmptyInputError):
        aug(torch.rand(0, *case.shape))
    with pytest.raises(ea.InvalidImageSizeError, match="zero"):
        aug(torch.rand(2, 3, 0, 4))
    with pytest.raises(ea.DimensionMismatchError, match="3 rows but images has 2"):
        aug(torch.rand(2, *case.shape), torch.arange(3))
