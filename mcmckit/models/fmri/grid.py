"""The grid of a NIfTI image: from a value for each voxel in a mask to a volume, and back."""

import contextlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from mcmckit.io.extras import require
from mcmckit.numerics.arguments import as_array
from mcmckit.numerics.arrays import Array
from mcmckit.storage import replacing

GRID_TOLERANCE = 0.01
"""Two affines agree if they differ by less than this, in mm."""
FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def reading(path: FilePath) -> Iterator[None]:
    nibabel = require("nibabel", "fmri")
    os.stat(path)
    faults = nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError
    try:
        yield
    except (*faults, OSError, EOFError, ValueError, zlib.error) as error:
        raise ValueError(f"{path} is damaged, cut short, or not a NIfTI image: {error}") from None


def open_image(path: FilePath, **options: Any) -> Any:
    nibabel = require("nibabel", "fmri")
    with reading(path):
        image = nibabel.load(path, **options)
    if not isinstance(image, nibabel.Nifti1Pair) or image.get_data_dtype().kind not in "fiu":
        raise ValueError(f"{path} is not a NIfTI volume of real numbers. Convert it to one.")
    return image


class Grid:
    """The geometry of an image, and the `mask` of the voxels that are in use. At first they all are."""

    def __init__(self, path: FilePath) -> None:
        self.source, image = Path(path), open_image(path)
        self.header, self.affine, self.shape = image.header, image.affine, (*image.shape, 1)[:3]
        self.mask = np.ones(self.shape, bool)

    @property
    def voxels(self) -> Array:
        """The indices (voxel, axis) of the voxels in the mask, in the order that arrays of values have."""
        return np.argwhere(self.mask.T)[:, ::-1]

    @property
    def voxel_size(self) -> Array:
        """In mm, along each axis."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def check(self, image: Any, what: str) -> None:
        """Refuse an image, or a grid, that differs from this one."""
        if (*image.shape, 1)[:3] != self.mask.shape:
            difference = f"its shape is {image.shape[:3]}, not {self.mask.shape}"
        elif not np.allclose(image.affine, self.affine, rtol=0, atol=GRID_TOLERANCE):
            difference = f"its affine is {image.affine[:3].round(2).tolist()}, not {self.affine[:3].round(2).tolist()}"
        else:
            return
        raise ValueError(
            f"{what} has another geometry than {self.source}: {difference}. Resample it to that grid, for instance "
            "with nilearn.image.resample_to_img."
        )

    def read_volume(self, path: FilePath, what: str) -> Array:
        """One volume on this grid."""
        image = open_image(path)
        self.check(image, f"{what} {path}")
        if np.prod(image.shape[3:]) != 1:
            raise ValueError(f"{what} {path} has shape {image.shape}, but should be one volume.")
        with reading(path):
            return image.get_fdata().reshape(self.mask.shape)

    def restrict(self, path: FilePath) -> None:
        """Keep only the voxels that are also in the mask in this file."""
        values = np.nan_to_num(self.read_volume(path, "The mask"))
        if not values.any():
            raise ValueError(f"The mask {path} is empty: every voxel is 0.")
        if len(np.unique(values)) > 2 and (values != values.round()).any():
            raise ValueError(f"The mask {path} holds fractions, as a probability map does. Threshold it first.")
        self.mask = self.mask & (values != 0)
        if not self.mask.any():
            raise ValueError(f"The mask {path} has no voxel in common with the others.")

    def neighbours(self, offsets: Array) -> Array:
        """(voxel, offset): the number of the voxel that lies at that offset, or -1 if the mask has none there."""
        numbers, voxels = np.full(np.add(self.mask.shape, 2), -1), self.voxels + 1
        numbers[*voxels.T] = np.arange(len(voxels))
        return np.column_stack([numbers[*(voxels + offset).T] for offset in offsets])

    def smooth(self, y: Array, fwhm: float, usable: Array) -> None:
        """Blur each scan (row) in place, among the usable voxels, by a Gaussian of this FWHM in mm."""
        sd, places = fwhm / np.sqrt(8 * np.log(2)) / self.voxel_size, tuple(self.voxels[usable].T)
        volume = np.zeros(self.mask.shape, y.dtype)

        def blurred(values: Any) -> Array:
            volume[places] = values
            return ndimage.gaussian_filter(volume, sd, mode="constant")[places]

        weight = blurred(1)
        for scan in y:
            scan[usable] = blurred(scan[usable]) / weight

    def volume(self, values: ArrayLike) -> Array:
        """A value for each voxel in the mask, in its place. Outside the mask it is NaN."""
        if np.shape(values) != (count := int(self.mask.sum()),):
            raise ValueError(f"A map needs one value for each of the {count} voxels, not the shape {np.shape(values)}.")
        volume = np.full(self.mask.shape, np.nan)
        volume.T[self.mask.T] = as_array("A map", values, masked_as_nan=True)
        return volume

    def as_image(self, values: ArrayLike) -> Any:
        """The same as a nibabel image, with the grid's geometry."""
        image = require("nibabel", "fmri").Nifti1Image(self.volume(values).astype(np.float32), self.affine)
        image.set_qform(*self.header.get_qform(coded=True))
        image.set_sform(*self.header.get_sform(coded=True))
        image.header.set_xyzt_units(self.header.get_xyzt_units()[0])
        return image

    def write_map(self, values: ArrayLike, path: FilePath) -> None:
        """Write a map as .nii or .nii.gz, whole or not at all."""
        if not str(path).endswith((".nii", ".nii.gz")):
            raise ValueError(f"A map's name must end in .nii or .nii.gz, unlike {path}.")
        with replacing(path) as scratch:
            self.as_image(values).to_filename(scratch)
