"""Draw translucent boxes and an inset on each frame, and save the video."""

import sys

import cv2

capture = cv2.VideoCapture(sys.argv[1])
writer = cv2.VideoWriter("drawn.avi", cv2.VideoWriter_fourcc(*"MJPG"), 30, (1280, 720))
while (frame := capture.read()[1]) is not None:
    overlay = frame.copy()
    cv2.rectangle(overlay, (100, 100), (500, 400), (0, 255, 0), -1)
    shown = cv2.addWeighted(overlay, 0.3, frame, 0.7, 0)
    region = shown[100:400, 100:500]
    cv2.putText(region, "car", (5, 30), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)
    inset = cv2.resize(region, (320, 240))
    shown[:240, -320:] = inset
    mirrored = shown[:, ::-1]
    writer.write(mirrored)
writer.release()
