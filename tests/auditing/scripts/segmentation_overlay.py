"""Colour a segmentation model's classes and lay them over the photo."""

import sys

import cv2
import numpy as np
import torch

model = torch.nn.Conv2d(3, 4, 1).eval()
palette = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]], dtype=np.uint8)

photo = cv2.imread(sys.argv[2])
small = cv2.resize(photo, (480, 272), interpolation=cv2.INTER_AREA)
x = torch.as_tensor(small)
x = x.permute(2, 0, 1).to(torch.float32)
with torch.inference_mode():
    classes = model(x[None]).argmax(1)
    classes = classes.squeeze(0)
    classes = classes.byte()
    mask = classes.detach().cpu().numpy()
mask = cv2.resize(mask, photo.shape[1::-1], interpolation=cv2.INTER_NEAREST)
colours = palette[mask]
blended = cv2.addWeighted(photo, 0.5, colours, 0.5, 0)
sheet = np.hstack([photo, blended])
cv2.imwrite("sheet.jpg", sheet[..., ::-1])
