"""Local moments: each pixel's mean, and its products with the few values that later stages will
combine it with. They give the variance in O(D), where the covariance would take O(D²)."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._core.tensors import Shape
from ..summary import Sums

# So few fill a tile only if they are large, and then it pays never to store their products.
_FEW_VIEWS = 32


class Need(NamedTuple):
    """Which products are kept: with the pixels up to `rows` and `columns` away, `joint` between
    channels, and with the image's `means`, which then follow the C channels as C more. `partners`
    says that a mixing stage lies ahead."""

    rows: int = 0
    columns: int = 0
    joint: bool = False
    means: bool = False
    partners: bool = False

    def values(self, shape: Shape) -> int:
        channels = shape[0] * (1 + self.means)
        band = (2 * self.rows + 1) * (2 * self.columns + 1)
        return band * channels ** (1 + self.joint) * math.prod(shape[1:])

    def neighbours(self, planes: Tensor) -> Tensor:
        """(G, K, H, W) as (G, A, B, K, H, W), with 0 outside."""
        height, width = planes.shape[2:]
        if self.rows or self.columns:
            planes = pad(planes, (self.columns, self.columns, self.rows, self.rows))
        return planes.unfold(2, height, 1).unfold(3, width, 1).permute(0, 2, 3, 1, 4, 5)

    def outer(self, left: Tensor, right: Tensor) -> Tensor:
        beside = self.neighbours(right).unsqueeze(3 if self.joint else 4)
        return left[:, None, None, :, None] * beside

    def with_means(self, planes: Tensor) -> Tensor:
        if not self.means:
            return planes
        return torch.cat([planes, planes.mean((2, 3), keepdim=True).expand_as(planes)], 1)

    def certain(self, planes: Tensor) -> "Local":
        planes = self.with_means(planes)
        return Local(planes, self.outer(planes, planes), self)


class Local(NamedTuple):
    """`mean` is (G, K, H, W), in float64. `second[g, a, b, i, j, y, x]` is the mean product of
    channel i at (y, x) and channel j at (y + a − rows, x + b − columns). Unless it is joint, j is i
    and has one place. Pairs that reach outside the image are never read."""

    mean: Tensor
    second: Tensor
    need: Need

    @property
    def variance(self) -> Tensor:
        own = self.narrowed(Need())
        return (own.second[:, 0, 0, :, 0] - own.mean.square()).clamp(min=0)

    def narrowed(self, need: Need) -> "Local":
        second, kept = self.second, self.mean.shape[1] // (1 + self.need.means - need.means)
        for axis, has, wants in zip((1, 2), self.need[:2], need[:2], strict=True):
            second = second.narrow(axis, has - wants, 2 * wants + 1)
        second = second[:, :, :, :kept, :kept]
        if self.need.joint and not need.joint:
            second = second.diagonal(0, 3, 4).movedim(-1, 3).unsqueeze(4)
        return Local(self.mean[:, :kept], second, need)

    def plus(self, other: "Local") -> "Local":
        """The sum of two independent images."""
        crossed = self.need.outer(self.mean, other.mean) + self.need.outer(other.mean, self.mean)
        return Local(self.mean + other.mean, self.second + other.second + crossed, self.need)

    def blended(self, other: "Local", weight: Tensor, both: Tensor) -> "Local":
        """(1 − m)·self + m·other, for independent images and weights. `weight` (G, 1, H, W) is the
        mean of m, and `both` (G, A, B, H, W) its mean product with each neighbour's."""
        need, both = self.need, both[:, :, :, None, None]
        first = weight[:, None, None, :, None] - both
        last = need.neighbours(weight)[:, :, :, None] - both
        second = torch.addcmul(self.second * (1 - first - last - both), other.second, both)
        second = second.addcmul(need.outer(other.mean, self.mean), first)
        second = second.addcmul(need.outer(self.mean, other.mean), last)
        return Local(self.mean + weight * (other.mean - self.mean), second, need)

    def mapped(self, matrix: Tensor, offset: Tensor) -> "Local":
        """Each pixel's channels through `matrix` (K, K), or (K,) unless it is joint."""
        need, offset = self.need, offset[None, :, None, None]
        if need.joint:
            linear = torch.einsum("ik,gkyx->giyx", matrix, self.mean)
            second = (matrix @ self.second.flatten(4)).view(self.second.shape)
            second = (matrix @ second.flatten(5)).view(self.second.shape)
        else:
            linear = matrix[:, None, None] * self.mean
            second = matrix.square()[:, None, None, None] * self.second
        moved = Local(linear, second, need)
        if not offset.requires_grad and not offset.any():
            return moved
        offset = offset.expand(1, -1, *self.mean.shape[2:])
        return moved.plus(Local(offset, need.outer(offset, offset), need))


def combined(parts: Iterable[tuple[Any, Local]]) -> Local:
    """A mixture, or any other weighted sum of distributions."""
    total = None
    for weight, part in parts:
        mean, second = part.mean * weight, part.second * weight
        if total:
            mean, second = mean + total.mean, second + total.second
        total = Local(mean, second, part.need)
    assert total is not None
    return total


def white(shape: Shape, need: Need, like: Tensor) -> Local:
    """Standard normal noise."""
    channels, count = shape[0], shape[0] * (1 + need.means)
    band = 2 * need.rows + 1, 2 * need.columns + 1
    second = like.new_zeros(1, *band, count, count if need.joint else 1, 1, 1)
    same = torch.eye(channels).to(like)[..., None, None] if need.joint else 1
    second[:, need.rows, need.columns, :channels, :channels] = same
    if need.means:
        shared = torch.tensor([[0, 1], [1, 1]]).to(like).kron(torch.eye(channels).to(like))
        second += shared[..., None, None] / math.prod(shape[1:])
    return Local(like.new_zeros(1, 1, 1, 1).expand(1, count, *shape[1:]), second, need)


def of_views(tiles: Iterable[tuple[Tensor, Tensor]], need: Need) -> Local:
    """From views (G, n, C, H, W) and their weights (n,), which add up to 1."""
    sums = Sums(partial(_products, need), share=True)
    for views, weights in tiles:
        sums.add(views, weights)
    mean, second, *of_means = sums.totals
    if need.means:
        crossed, square = of_means
        shifted = need.neighbours(crossed.flatten(1, 2)).unflatten(3, crossed.shape[1:3])
        top = torch.cat([second, crossed.transpose(1, 2)[:, None, None].expand_as(second)], 4)
        bottom = torch.cat([shifted, square[:, None, None, :, :, None, None].expand_as(second)], 4)
        second = torch.cat([top, bottom], 3)
    return Local(need.with_means(mean), second, need).plus(need.certain(sums.pivot[:, 0].double()))


def _products(need: Need, views: Tensor, weights: Tensor) -> list[Tensor]:
    groups, _, channels, *sides = views.shape
    rows = views.flatten(2)
    near = need.neighbours(views.flatten(0, 1)).unflatten(0, views.shape[:2])
    is_symmetric = not (need.rows or need.columns)
    first_powers = (weights @ rows).view(groups, channels, *sides)
    if need.joint and len(weights) <= _FEW_VIEWS:
        second = views.new_zeros(groups, *near.shape[2:4], channels, channels, *sides)
        for view, beside, weight in zip(views.unbind(1), near.unbind(1), weights, strict=True):
            second.addcmul_((view * weight)[:, None, None, :, None], beside.unsqueeze(3))
    elif need.joint:
        second = views.new_empty(groups, *near.shape[2:4], channels, channels, *sides)
        for i in range(channels):
            first = i * is_symmetric
            products = views[:, :, None, None, i : i + 1] * near[:, :, :, :, first:]
            total = (weights @ products.flatten(2)).view(groups, *products.shape[2:])
            second[:, :, :, i, first:] = total
            if is_symmetric:
                second[:, :, :, i:, i] = total
    else:
        is_spent = is_symmetric and not (views.requires_grad or weights.requires_grad)
        products = near.square_() if is_spent else views[:, :, None, None] * near
        second = (weights @ products.flatten(2)).view(groups, *products.shape[2:]).unsqueeze(4)
    sums = [first_powers, second]
    if need.means:
        weighted = ((means := views.mean((3, 4))) * weights[:, None]).mT
        sums += [(weighted @ rows).view(groups, channels, channels, *sides), weighted @ means]
    return sums
