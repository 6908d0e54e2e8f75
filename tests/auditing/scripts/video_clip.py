"""Stack a video's frames into one clip for an action model."""

import sys

import cv2
import numpy as np
import torch
import torch.nn.functional as F

capture = cv2.VideoCapture(sys.argv[1])
frames = []
while (frame := capture.read()[1]) is not None:
    frames.append(frame[:, 280:1000, [2, 1, 0]])
clip = np.stack(frames)
clip = torch.tensor(clip)
clip = clip.permute(0, 3, 1, 2)
clip = clip / 255
clip = F.interpolate(clip, size=(224, 224), mode="bilinear")
clip = clip.transpose(0, 1)
clip = clip.contiguous()
clip = clip.reshape(1, 3, -1, 224, 224)
both = torch.cat([clip, clip.flip(-1)])
