"""Cut a large picture into tiles, and augment each into a training batch."""

import sys

import cv2
import numpy as np
import torch

picture = cv2.imread(sys.argv[2])
picture = np.pad(picture, ((0, 48), (0, 0), (0, 0)), mode="edge")
grid = picture.reshape(3, 256, 5, 256, 3)
grid = grid.swapaxes(1, 2)
tiles = grid.reshape(-1, 256, 256, 3)
batch = torch.empty(len(tiles), 3, 256, 256)
turn = cv2.getRotationMatrix2D((128, 128), 10, 1)
for number, tile in enumerate(tiles):
    tile = np.rot90(tile, number % 4)
    tile = cv2.warpAffine(tile, turn, (256, 256))
    tile = np.fliplr(tile)
    tile = torch.from_numpy(tile.copy())
    batch[number] = tile.permute(2, 0, 1)
half = batch.half()
