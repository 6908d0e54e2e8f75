"""Find motion, and stream half-size raw frames to an encoder's pipe."""

import io
import sys

import cv2
import numpy as np

pipe = io.BytesIO()
capture = cv2.VideoCapture(sys.argv[1])
previous = None
while (frame := capture.read()[1]) is not None:
    frame = cv2.flip(frame, 1)
    green = frame[:, :, 1]
    smooth = cv2.GaussianBlur(green, (5, 5), 0)
    if previous is not None:
        change = cv2.absdiff(smooth, previous)
    previous = smooth.copy()
    blob = cv2.dnn.blobFromImage(frame, 1 / 255, (300, 300), swapRB=True)
    preview = np.ascontiguousarray(frame[::2, ::2])
    pipe.write(preview.tobytes())
