"""Find objects in a video, name each with a second model, and draw on the original frames.

    python examples/detect.py street.mp4 boxes.mp4

It downloads DETR and ResNet-18 from Hugging Face, and needs transformers and timm.
"""

import sys

import cv2
import torch

import neat_bridge as nb

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
for_detector = nb.Preprocess(nb.ShortestEdge(480, max_size=800, antialias=True), **IMAGENET)
for_classifier = nb.Preprocess(nb.Stretch(224, antialias=True), **IMAGENET)


@torch.inference_mode()
def annotate(source, target, detect, classify):
    """`detect` gives xyxy boxes in its input's pixels; `classify` gives a name for each crop."""
    with nb.Capture(source) as frames:
        writer = None
        for frame in frames:
            x = for_detector(frame)
            boxes = x.meta.boxes_to_original(detect(x.to_torch()[None]))
            names = classify(for_classifier.crops(frame, boxes).to_torch()) if len(boxes) else []
            canvas = frame.to_cv_mat()  # The decoded frame itself, not a copy.
            for (x1, y1, x2, y2), name in zip(boxes.round().int().tolist(), names, strict=True):
                cv2.rectangle(canvas, (x1, y1), (x2, y2), (0, 255, 0), 2)
                cv2.putText(canvas, name, (x1 + 4, y1 + 20), 0, 0.6, (0, 255, 0), 2)
                print(f"{frame.timestamp:.2f} s: {name} at {x1} {y1} {x2} {y2}")
            if writer is None:
                codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (frame.width(), frame.height())
                writer = cv2.VideoWriter(target, codec, frames.fps or 30, size)
            writer.write(canvas)
        writer.release()


def pretrained_models():
    """Return DETR as `detect` and ResNet-18 as `classify`."""
    import timm
    from transformers import DetrForObjectDetection
    from transformers.image_transforms import center_to_corners_format

    detr = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    resnet = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    name_of = timm.data.ImageNetInfo().index_to_description

    def detect(batch):
        found, (height, width) = detr(batch), batch.shape[2:]
        sure = found.logits[0].softmax(-1)[:, :-1].amax(-1) > 0.9
        corners = center_to_corners_format(found.pred_boxes[0, sure])
        return corners * torch.tensor([width, height, width, height])

    def classify(crops):
        return [name_of(best).split(",")[0] for best in resnet(crops).argmax(1).tolist()]

    return detect, classify


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    annotate(sys.argv[1], sys.argv[2], *pretrained_models())
