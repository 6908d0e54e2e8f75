"""One tensor with each kind of label. tests/samples/tensors_v1.pickle holds this list."""

import numpy as np

import neat_bridge as nb


def ramp(*shape, dtype=np.uint8):
    return (np.arange(np.prod(shape)) % 251).astype(dtype).reshape(shape)


def every_label():
    def meaning(array, **specs):
        return nb.Tensor.from_numpy(array).relabel(semantic=nb.Semantic(**specs))

    meta = nb.PreprocessRuntimeMeta(original_width=9, resize_mode="letterbox", axis_perm=(2, 0, 1))
    batch = meaning(ramp(2, 3, 4, 5, dtype=np.float32)).relabel(
        layout="nchw", fmt="rgb", semantic=nb.Semantic(preprocess_batch=(meta, meta))
    )
    route = nb.TensorRouteMeta(stage_key="head", logical_index=2)
    return [
        nb.Tensor.from_cv_mat_view(ramp(4, 6, 3)).crop(1, 1, 5, 3).relabel(route=route),
        nb.Tensor.from_planes("nv12", ramp(5, 7), ramp(3, 4, 2), color_space="bt709-full"),
        nb.Tensor.from_cv_mat(ramp(6, 4, dtype=np.uint16), "p010").mla(),
        batch,
        batch[1].quantize([1, 2, 4], [0, 1, 2], axis=0).tessellate((2, 3, 3)),
        batch[0, 0].to("bfloat16"),
        nb.Tensor.from_text("naïve"),
        meaning(ramp(5, 2, dtype=np.int16), audio=nb.AudioSpec(16000, 2)),
        meaning(ramp(5, dtype=np.int64), tokens=nb.TokensSpec(100)),
        meaning(ramp(5), encoded=nb.EncodedSpec("h264")),
        meaning(ramp(0), byte_stream=nb.ByteStreamSpec(description="blob")),
    ]
