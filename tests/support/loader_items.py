"""Datasets for DataLoader tests. A spawned worker must be able to import them."""

import numpy as np
from PIL import Image

import neat_bridge as nb


def pixels(number):
    return np.random.default_rng(number).integers(0, 256, (40 + number, 60, 3), np.uint8)


class Everything:
    """Each item holds all that users put through a loader, and marks `shared` as it is made."""

    def __init__(self, pre, drop_in, shared):
        self.pre, self.drop_in, self.shared = pre, drop_in, shared

    def __len__(self):
        return 4

    def __getitem__(self, number):
        self.shared.to_numpy()[number] = number + 1
        x = self.pre(nb.Tensor.from_cv_mat(pixels(number)))
        pair = self.drop_in.with_meta(Image.fromarray(pixels(number)))
        return {"x": x, "meta": x.meta, "pair": pair}
