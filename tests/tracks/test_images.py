import numpy as np
import pydicom
import pytest
from PIL import Image, PngImagePlugin

from tracks.core.errors import TaskError
from tracks.kit import images
from tracks.kit.downloads import files_under

RAMP = np.arange(12, dtype=np.uint16).reshape(3, 4) * 100


def dicom(path, pixels=RAMP, kind="MONOCHROME2", **tags):
    data = pydicom.Dataset()
    data.SOPClassUID, data.PatientName = pydicom.uid.CTImageStorage, "Secret^Name"
    data.set_pixel_data(pixels, kind, 16)
    data.update(tags)
    data.save_as(path, enforce_file_format=True)
    return path


def test_dicom_is_rescaled_whatever_its_suffix(tmp_path):
    path = dicom(tmp_path / "1.2.3", RescaleSlope=2, RescaleIntercept=-1024)
    assert np.array_equal(images.read_pixels(path), RAMP * 2.0 - 1024)
    assert images.image_size(path) == (4, 3)


def test_monochrome1_is_inverted_and_no_name_is_copied(tmp_path):
    images.copy_clean(dicom(tmp_path / "a.dcm", kind="MONOCHROME1"), tmp_path / "b.png")
    pixels = images.read_pixels(tmp_path / "b.png")
    assert (pixels[0, 0], pixels[-1, -1]) == (255, 0)
    assert b"Secret" not in (tmp_path / "b.png").read_bytes()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_sixteen_bits_are_stretched_and_not_clipped(tmp_path, suffix):
    Image.fromarray(RAMP).save(tmp_path / f"a{suffix}")
    assert np.array_equal(images.read_pixels(tmp_path / f"a{suffix}"), RAMP)
    assert np.asarray(images.read_image(tmp_path / f"a{suffix}"))[0].tolist() == [0, 23, 46, 70]


@pytest.mark.parametrize("source", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("dest", ["b.jpg", "b.png"])
def test_a_copy_is_upright_and_has_no_metadata(tmp_path, source, dest):
    tags, text = Image.Exif(), PngImagePlugin.PngInfo()
    tags[0x0112], tags[0x010E] = 6, "Secret"
    text.add_text("patient", "Secret")
    image = Image.new("L", (32, 16))
    image.paste(255, (0, 0, 8, 8))
    image.save(tmp_path / source, exif=tags, pnginfo=text, comment="Secret")
    images.copy_clean(tmp_path / source, tmp_path / dest)
    pixels = images.read_pixels(tmp_path / dest)
    assert pixels.shape[::-1] == images.image_size(tmp_path / source) == (16, 32)
    assert pixels[2, -2] > 200 > pixels[2, 2]
    assert b"Secret" not in (tmp_path / dest).read_bytes()


def test_what_is_transparent_stays_hidden(tmp_path):
    Image.new("RGBA", (4, 4), (200, 0, 0, 0)).save(tmp_path / "a.png")
    assert not images.read_pixels(tmp_path / "a.png").any()


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.dcm"])
@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_a_partial_file_is_named(tmp_path, name, share):
    path, noise = tmp_path / name, np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)
    dicom(path, noise.astype(np.uint16)) if name == "a.dcm" else Image.fromarray(noise).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(TaskError, match=name):
        images.copy_clean(path, tmp_path / "b.png")


def test_size_and_frames_are_refused_from_the_header(tmp_path):
    with pytest.raises(TaskError, match="the limit is"):
        images.read_pixels(dicom(tmp_path / "a.dcm", Rows=60_000, Columns=60_000))
    with pytest.raises(TaskError, match="several frames"):
        images.read_pixels(dicom(tmp_path / "b.dcm", np.stack([RAMP, RAMP])))


def test_listing_skips_hidden_files_and_survives_a_loop(tmp_path):
    for name in ("a/x.png", "a/._x.png", "__MACOSX/y.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert files_under(tmp_path) == [tmp_path / "a/x.png"]
