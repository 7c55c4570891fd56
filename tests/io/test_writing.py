"""The writers replace only regular files."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import expfam as ef

NETWORK = ef.BayesNet([], nodes=["a"], tables={"a": [0.25, 0.75]})
every_writer = pytest.mark.parametrize("write", [ef.save, ef.write_bif, ef.write_uai])
pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs pipes, devices and links")


@every_writer
def test_a_pipe_is_written_through(write, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as executor:
        received = executor.submit(pipe.read_bytes)
        write(NETWORK, pipe)
    write(NETWORK, tmp_path / "file")
    assert pipe.is_fifo() and received.result() == (tmp_path / "file").read_bytes()


@every_writer
def test_so_is_a_device(write):
    controller, terminal = os.openpty()
    try:
        write(NETWORK, name := os.ttyname(terminal))
        assert stat.S_ISCHR(os.stat(name).st_mode) and os.read(controller, 10)
    finally:
        os.close(controller)
        os.close(terminal)


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_followed(exists, tmp_path):
    link, target = tmp_path / "latest.json.gz", tmp_path / "run7"
    link.symlink_to(target)
    if exists:
        target.write_text("old")
    ef.save(NETWORK, link)
    assert link.is_symlink() and target.is_file() and ef.load(link) == NETWORK


def test_standard_output_that_goes_to_a_file(tmp_path):
    code = "import expfam as ef; ef.save([], '/dev/stdout'); print('after')"
    with (tmp_path / "log").open("a") as log:
        print("before", file=log, flush=True)
        subprocess.run([sys.executable, "-c", code], stdout=log, check=True)
    before, saved, after = (tmp_path / "log").read_text().splitlines()
    assert (before, after) == ("before", "after") and '"format":"expfam"' in saved


def test_a_folder_and_a_file_that_may_not_be_written(tmp_path, monkeypatch):
    with pytest.raises(IsADirectoryError):
        ef.save(NETWORK, tmp_path)
    (tmp_path / "kept").write_text("old")
    monkeypatch.setattr(os, "access", lambda *_: False)  # a superuser may write anything
    with pytest.raises(PermissionError, match="kept"):
        ef.save(NETWORK, tmp_path / "kept")
    assert (tmp_path / "kept").read_text() == "old"
