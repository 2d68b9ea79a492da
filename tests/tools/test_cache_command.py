"""`jax-xpu cache`, and the cap on the cache's size."""

import pytest

from jax_xpu._runtime import kernel_loading
from jax_xpu._settings import settings
from jax_xpu._tools.cli import main
from xpu_compiler.toolchain.cache import DiskCache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_XPU_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("JAX_XPU_CACHE_LIMIT", raising=False)
    return tmp_path


def test_it_shows_the_folder_and_its_use(folder, capsys):
    for key in "abc":
        DiskCache(folder).put(key, bytes(1 << 20))
    assert main(["cache"]) == 0
    assert capsys.readouterr().out == f"{folder}: 3 entries, 3.0 MiB of 2048 MiB\n"


def test_clear_leaves_other_files(folder, capsys):
    DiskCache(folder).put("a", b"code")
    (folder / "notes.txt").write_text("mine")
    assert main(["cache", "clear"]) == 0
    assert "0 entries" in capsys.readouterr().out
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_it_makes_no_folder(folder, monkeypatch):
    monkeypatch.setenv("JAX_XPU_CACHE_DIR", str(folder / "absent"))
    assert main(["cache", "clear"]) == 0
    assert not list(folder.iterdir())


@pytest.mark.parametrize(("text", "nbytes"), [("500M", 500 << 20), (" 1.5 gib ", 3 << 29), ("64kB", 64 << 10)])
def test_the_limit_takes_a_unit(monkeypatch, text, nbytes):
    monkeypatch.setenv("JAX_XPU_CACHE_LIMIT", text)
    assert settings().cache_limit_bytes == nbytes


@pytest.mark.parametrize("text", ["500", "0M", "-1G", "lots", "1e9G"])
def test_a_bad_limit_is_an_error(monkeypatch, capsys, text):
    monkeypatch.setenv("JAX_XPU_CACHE_LIMIT", text)
    assert main(["cache"]) == 1
    assert "such as 500M" in capsys.readouterr().err


def test_the_builders_cache_keeps_to_the_limit(folder, monkeypatch):
    monkeypatch.setenv("JAX_XPU_CACHE_LIMIT", "1M")
    cache = kernel_loading.builder.__wrapped__().cache
    for index in range(30):
        cache.put(str(index), bytes(100 << 10))
    assert 900 << 10 < cache.usage().nbytes <= 1 << 20
