import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandboxes import host_settings, recipe
from sandboxes.base import SandboxError
from sandboxes.inside.limits import Output


def test_pips_default_index_has_a_host_for_pages_and_one_for_files(plain_pip):
    from pip._internal.models.index import PyPI

    assert host_settings.package_hosts() == (PyPI.netloc, PyPI.file_storage_domain)


def test_a_configured_index_replaces_the_default(plain_pip, tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text(
        "[global]\nindex-url = https://me:token@mirror.test:8443/simple\n"
        "extra-index-url = file:///wheels https://extra.test/simple\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert host_settings.package_hosts() == ("mirror.test:8443", "extra.test")
    assert host_settings.index_variables() == {
        "PIP_INDEX_URL": "https://mirror.test:8443/simple",
        "PIP_EXTRA_INDEX_URL": "https://extra.test/simple",
    }


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("http://me:p@ss@proxy.test:3128", "http://proxy.test:3128"),
        ("me:pass@proxy.test:3128", "proxy.test:3128"),
        ("from https://token@a.test/x@y, next", "from https://a.test/x@y, next"),
        ("https://a.test/x@y", "https://a.test/x@y"),
    ],
)
def test_credentials_are_removed(text, clean):
    assert host_settings.without_credentials(text) == clean


def test_an_images_version_follows_recipe_and_base(tmp_path, monkeypatch):
    for name in recipe.FILES["full"]:
        (tmp_path / name).write_text(name)
    monkeypatch.setattr(recipe, "FOLDER", tmp_path)
    slim, full = recipe.Recipe("slim", "one"), recipe.Recipe("full", "one")
    before = {slim.version, full.version, recipe.Recipe("slim", "two").version}
    (tmp_path / "slim.txt").write_text("changed")
    assert len(before | {slim.version, full.version}) == 5


def test_a_missing_base_is_named(tmp_path):
    with pytest.raises(SandboxError, match="Correct MEDSTAGE_BASE_IMAGE"):
        _ = recipe.Recipe("slim", str(tmp_path / "absent.tar")).version


@given(st.lists(st.integers(0, 9000), max_size=6))
def test_output_is_the_same_however_it_is_split(sizes):
    chunks = [bytes([65 + n]) * size for n, size in enumerate(sizes)]
    output, whole = Output(), b"".join(chunks).decode()
    for chunk in chunks:
        output.add(chunk)
    gap = f"\n[... {len(whole) - 8000:,} bytes of output dropped ...]\n"
    assert output.text() == (whole if len(whole) <= 8000 else whole[:4000] + gap + whole[-4000:])
