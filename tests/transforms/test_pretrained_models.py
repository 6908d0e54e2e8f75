"""Real models give the same answers either way. These tests download them."""

from importlib import resources

import pytest
import torch
from PIL import Image
from support.drop_ins import EXACT, as_bgr_frame, levels_apart

from neat_bridge.transforms import from_huggingface, from_timm

pytestmark = pytest.mark.models

# In scikit-image's wheel, which credits each: all are CC0 or in the public domain.
PHOTOS = (
    *("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png"),
    *("hubble_deep_field.jpg", "rocket.jpg"),
)


def load(name):
    with Image.open(resources.files("skimage") / "data" / name) as image:
        return image.convert("RGB")


@torch.inference_mode()
def test_resnet18_gives_the_same_top_class():
    import timm

    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    original, fast = timm.data.create_transform(**config), from_timm(config)
    images = [load(name) for name in PHOTOS]
    theirs = model(torch.stack([original(image) for image in images]))
    assert len(set(theirs.argmax(1).tolist())) >= 6
    for inputs in (images, map(as_bgr_frame, images)):
        ours = model(torch.stack([fast(image) for image in inputs]))
        assert torch.equal(ours.argmax(1), theirs.argmax(1))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3)


@torch.inference_mode()
def test_detrs_boxes_land_where_its_own_post_processing_puts_them():
    import transformers
    from huggingface_hub import hf_hub_download

    name = "facebook/detr-resnet-50"
    model = transformers.DetrForObjectDetection.from_pretrained(name).eval()
    original = transformers.DetrImageProcessorPil.from_pretrained(name)
    fast = from_huggingface(hf_hub_download(name, "preprocessor_config.json"))
    for image in map(load, ("astronaut.png", "coffee.png")):
        outputs = model(**original(image, return_tensors="pt"))
        (theirs,) = original.post_process_object_detection(outputs, 0.9, [image.size[::-1]])
        assert len(theirs["boxes"])

        pixels, meta = fast.with_meta(as_bgr_frame(image))
        outputs = model(pixels[None])
        scores, labels = outputs.logits[0].softmax(-1)[:, :-1].max(-1)
        height, width = pixels.shape[1:]
        found = outputs.pred_boxes[0, scores > 0.9] * torch.tensor([width, height] * 2)
        middle, size = meta.boxes_to_original(found, format="cxcywh", clip=False).split(2, 1)
        ours = torch.cat([middle - size / 2, middle + size / 2], 1)
        assert torch.equal(labels[scores > 0.9], theirs["labels"])
        torch.testing.assert_close(ours, theirs["boxes"], rtol=0, atol=0.05)


@pytest.mark.parametrize(
    "name", ["google/vit-base-patch16-224", "microsoft/resnet-50", "facebook/dinov2-small"]
)
def test_published_configurations_give_their_processors_pixels(name):
    from huggingface_hub import hf_hub_download
    from transformers import AutoImageProcessor

    original = AutoImageProcessor.from_pretrained(name, backend="pil")
    fast = from_huggingface(hf_hub_download(name, "preprocessor_config.json"))
    for image in map(load, PHOTOS):
        expected = original(image, return_tensors="pt")["pixel_values"][0]
        assert levels_apart(fast(image), expected) <= EXACT
