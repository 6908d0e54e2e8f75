"""The ways out of a `Tensor`. Each is a View if the other side can take one."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from neat_bridge.memory.mapping import MapMode, Mapping
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.ops import cv_mat, exports, frame_exports, mappings, payload
from neat_bridge.ops.cv_mat import CvMatView
from neat_bridge.ops.mappings import I420Mapped, Nv12Mapped
from neat_bridge.tensor.properties import Properties


class Exports(Properties):
    """The part of `Tensor` that exports."""

    __slots__ = ()

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Export through DLPack, as the array API standard defines.

        Negative or uneven strides need a Pack. So does a read-only tensor for a legacy consumer;
        others get it with the read-only flag, which torch ignores.
        """
        return exports.to_dlpack(self._placed, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        """Return DLPack's (type, id) of the device."""
        return exports.dlpack_device(self._placed)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Export a tensor that is on a GPU to CuPy, Numba and others, as a View."""
        return exports.cuda_array_interface(self._placed)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Export for `np.asarray`, as `to_numpy` does. Another `dtype` is a Convert."""
        return exports.to_numpy(self._placed, copy, dtype, "__array__")

    def to_numpy(self, copy: bool | None = None) -> NDArray[Any]:
        """Return an ndarray: a View of host memory, read-only if the tensor is, else a Transfer.

        Args:
            copy: None copies only if it must, False raises instead, and True always copies.
        """
        return exports.to_numpy(self._placed, copy)

    def to_torch(self, copy: bool | None = None) -> Any:
        """Return a torch tensor on the same device, with `copy` as in `to_numpy`.

        It is a View, unless the tensor is read-only or has negative or uneven strides, none of
        which torch has. A device that torch cannot reach gives a Transfer to the CPU.
        """
        return exports.to_torch(self._placed, copy)

    def to_cv_mat(
        self, fmt: PixelFormat | str | None = None, copy: bool | None = None
    ) -> NDArray[Any]:
        """Return an array that OpenCV reads and draws on with no copy of its own.

        Args:
            fmt: By default what OpenCV expects: BGR for RGB and YUV, and BGRA for RGBA. "nv12"
                and "i420" give the (height * 3 / 2, width) form.
            copy: As in `to_numpy`. A read-only tensor gives a read-only View.
        """
        return cv_mat.to_cv_mat(self._placed, fmt, copy)

    def to_cv_mat_copy(self, fmt: PixelFormat | str | None = None) -> NDArray[Any]:
        """Return what `to_cv_mat` does, always in new, writable memory."""
        return cv_mat.to_cv_mat(self._placed, fmt, True, "to_cv_mat_copy")

    def map_cv_mat_view(self, fmt: PixelFormat | str | None = None) -> CvMatView | None:
        """Return what `to_cv_mat` does if that is a View, with its mapping; otherwise None."""
        return cv_mat.map_cv_mat_view(self._placed, fmt)

    def to_pil(self, copy: bool | None = None) -> Any:
        """Return a PIL image of mode L, I;16, I, F, RGB or RGBA. BGR and YUV become RGB.

        It is a View for writable uint8 or uint16 grey and RGBA, if the pixels of a row are packed.
        Pillow moves to a copy of its own before it draws on such an image. The other
        modes need one copy, since Pillow keeps them only in its own memory.

        Args:
            copy: As in `to_numpy`.
        """
        return frame_exports.to_pil(self._placed, copy)

    def to_av(self, copy: bool | None = None) -> Any:
        """Return an `av.VideoFrame` in the same pixel format, with its colour tags and its time.

        It is a View where PyAV can wrap the memory and keep it read-only if the tensor is.
        Otherwise it is one Pack, or a Transfer from a device, into a frame that FFmpeg allocates.

        Args:
            copy: As in `to_numpy`.
        """
        return frame_exports.to_av(self._placed, copy)

    def map(self, mode: MapMode | str = MapMode.Read) -> Mapping:
        """Map the bytes, padding included: from the tensor's lowest byte to its highest.

        A composite maps its whole storage, in which the offsets of its planes count.
        """
        return mappings.map_bytes(self._placed, mode)

    def map_read(self) -> Mapping:
        """Map the bytes for reading."""
        return self.map(MapMode.Read)

    def map_write(self) -> Mapping:
        """Map the bytes for writing. A read-only tensor refuses."""
        return self.map(MapMode.Write)

    def view_read(self) -> Mapping:
        """Map the bytes for reading; the same as `map_read`."""
        return self.map(MapMode.Read)

    def map_nv12_read(self) -> Nv12Mapped | None:
        """Map the planes of an NV12 frame for reading; None for any other format."""
        return mappings.map_nv12(self._placed)

    def map_i420_read(self) -> I420Mapped | None:
        """Map the planes of an I420 frame for reading; None for any other format."""
        return mappings.map_i420(self._placed)

    def data_ptr(self, write: bool = False) -> int:
        """Return the address of a dense, contiguous host tensor, valid while the tensor lives.

        Args:
            write: Say that the memory will be written, so that a read-only tensor refuses.
        """
        return mappings.data_ptr(self._placed, write)

    def copy_payload_bytes(self) -> bytearray:
        """Return the elements as tight bytes, plane after plane."""
        return payload.copy_bytes(self._placed, "copy_payload_bytes")

    def copy_payload_bytes_to(self, dst: Any) -> None:
        """Write the elements as tight bytes at the start of `dst`, any writable buffer."""
        payload.copy_bytes_to(self._placed, dst, "copy_payload_bytes_to")

    def copy_dense_bytes_tight(self) -> bytearray:
        """As `copy_payload_bytes`, for a tensor that must be dense."""
        self.dense_bytes_tight()
        return payload.copy_bytes(self._placed, "copy_dense_bytes_tight")

    def copy_dense_bytes_tight_to(self, dst: Any) -> None:
        """As `copy_payload_bytes_to`, for a tensor that must be dense."""
        self.dense_bytes_tight()
        payload.copy_bytes_to(self._placed, dst, "copy_dense_bytes_tight_to")

    def copy_nv12_contiguous(self) -> bytearray:
        """As `copy_payload_bytes`, for a frame that must be NV12."""
        self.nv12_required_bytes()
        return payload.copy_bytes(self._placed, "copy_nv12_contiguous")

    def copy_nv12_contiguous_to(self, dst: Any) -> None:
        """As `copy_payload_bytes_to`, for a frame that must be NV12."""
        self.nv12_required_bytes()
        payload.copy_bytes_to(self._placed, dst, "copy_nv12_contiguous_to")

    def copy_i420_contiguous(self) -> bytearray:
        """As `copy_payload_bytes`, for a frame that must be I420."""
        self.i420_required_bytes()
        return payload.copy_bytes(self._placed, "copy_i420_contiguous")

    def copy_i420_contiguous_to(self, dst: Any) -> None:
        """As `copy_payload_bytes_to`, for a frame that must be I420."""
        self.i420_required_bytes()
        payload.copy_bytes_to(self._placed, dst, "copy_i420_contiguous_to")

    def to_text(self) -> str:
        """Decode a text tensor."""
        return payload.to_text(self._placed)
