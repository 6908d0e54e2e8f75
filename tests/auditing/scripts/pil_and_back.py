"""Write a caption on each frame with Pillow."""

import sys

import cv2
import numpy as np
from PIL import Image, ImageDraw

capture = cv2.VideoCapture(sys.argv[1])
while (frame := capture.read()[1]) is not None:
    rgb = cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
    picture = Image.fromarray(rgb)
    ImageDraw.Draw(picture).text((20, 20), "caption", fill="white")
    rgb = np.array(picture)
    frame = rgb[:, :, ::-1]
    frame = frame.copy()
    gray = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
    mask = Image.fromarray(gray)
