"""Prepare a photo for an exported model with NumPy alone, as ONNX examples do."""

import sys

import cv2
import numpy as np

MEAN = np.array([0.485, 0.456, 0.406])
STD = np.array([0.229, 0.224, 0.225])

for _ in range(3):
    image = cv2.imread(sys.argv[2])
    image = image[..., ::-1]
    image = cv2.resize(image, (512, 512))
    image = image / 255.0
    image = (image - MEAN) / STD
    image = np.transpose(image, (2, 0, 1))
    image = np.expand_dims(image, 0)
    feed = image.astype(np.float32)
    feed = np.asarray(feed, dtype=np.float32)
    flat = feed.reshape(1, -1)
