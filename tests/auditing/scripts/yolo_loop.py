"""Letterbox each frame of a video and run a detector on it."""

import sys

import cv2
import numpy as np
import torch

model = torch.nn.Conv2d(3, 6, kernel_size=32, stride=32).eval()


def letterbox(image, size=640):
    height, width = image.shape[:2]
    ratio = size / max(height, width)
    image = cv2.resize(image, (round(width * ratio), round(height * ratio)))
    top = (size - image.shape[0]) // 2
    bottom = size - image.shape[0] - top
    return cv2.copyMakeBorder(image, top, bottom, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)


capture = cv2.VideoCapture(sys.argv[1])
while True:
    ok, frame = capture.read()
    if not ok:
        break
    image = letterbox(frame)
    image = image.transpose(2, 0, 1)[::-1]
    image = np.ascontiguousarray(image)
    x = torch.from_numpy(image)
    x = x.to("cpu")
    x = x.float()
    x /= 255
    x = x[None]
    with torch.no_grad():
        prediction = model(x)
    boxes = prediction[0].flatten(1).T
    boxes = boxes[boxes[:, 4] > 0]
    boxes = boxes.cpu().numpy()
