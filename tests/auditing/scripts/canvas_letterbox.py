"""Paste each resized frame on a grey canvas, as YOLOX does."""

import sys

import cv2
import numpy as np
import torch

capture = cv2.VideoCapture(sys.argv[1])
while (frame := capture.read()[1]) is not None:
    canvas = np.full((640, 640, 3), 114, dtype=np.uint8)
    resized = cv2.resize(frame, (640, 360)).astype(np.uint8)
    canvas[:360, :640] = resized
    canvas = canvas.transpose(2, 0, 1)
    canvas = np.ascontiguousarray(canvas, dtype=np.float32)
    x = torch.from_numpy(canvas).unsqueeze(0)
    x = x.float()
