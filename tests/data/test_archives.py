import io
import tarfile
import zipfile

from cuplot_plugin.data.archives import unpacked


def test_a_zip_unpacks_within_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("top/a/b", "../../c", "/d", "..\\e", "empty/"):
            archive.writestr(name, "" if name.endswith("/") else name)
    with unpacked(tmp_path / "a.zip", depth=2) as folder:
        files = [path for path in folder.rglob("*") if path.is_file()]
        found = {path.relative_to(folder).as_posix(): path.read_text() for path in files}
    assert found == {"a/b": "top/a/b", "c": "../../c", "d": "/d", "e": "..\\e"}
    assert not folder.exists()


def test_a_tar_unpacks_without_extraction_filters_and_within_its_folder(tmp_path, monkeypatch):
    for method in ("extract", "extractall"):  # which take no filter before Python 3.11.4
        monkeypatch.delattr(tarfile.TarFile, method)
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, kind in (("a/b", b"0"), ("../../c", b"0"), ("/d", b"0"), ("e", tarfile.SYMTYPE)):
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, ".."
            tar.addfile(member, io.BytesIO())
    with unpacked(tmp_path / "a.tar", depth=3) as folder:
        files = [path for path in tmp_path.rglob("*") if not path.is_dir() or path.is_symlink()]
        files.remove(tmp_path / ".a.tar.unpacking.lock")
        assert set(files) == {tmp_path / "a.tar", folder / "a/b", folder / "c", folder / "d"}
