"""A user's own stages, which the released pickles name: neither move nor change them."""

import exactaug as ea


class Lean(ea.WarpStage):
    def __init__(self, slope):
        super().__init__(slope=slope)

    def laws(self):
        return [self.slope]

    def matrix(self, shape, slope):
        return [[1, slope], [0, 1]]


class Warmth(ea.ColourStage):
    def __init__(self, amount):
        super().__init__(amount=amount)
        self._green = 0.9

    def laws(self):
        return [self.amount]

    def matrix(self, shape, amount):
        return [[1 + amount, 0, 0], [0, self._green, 0], [0, 0, 1 - amount]]


class Scaled(ea.Rotate):
    def __init__(self, degrees, gain):
        super().__init__(degrees, padding_mode="border")
        self.gain = gain

    def forward(self, images, *args, **kwargs):
        return super().forward(images * self.gain, *args, **kwargs)
