"""Makes the installations that this suite tests, and the user who tries them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import ROOT
from installed import run
from stranger import NOBODY, Stranger, open_folder


@pytest.fixture(scope="session")
def prefix(request):
    """An installation that is made once for all tests, and then moved.

    The parameter says how: "direct" by `./dev install`, "archive" by `./dev package`, "small" by
    `./dev install --cpu`, and "clone" from a fresh clone that is then deleted.
    """
    with open_folder() as folder:
        made = folder / "made"
        if request.param == "direct":
            # As if an earlier version were there, among the user's own files.
            (made / "share/cairn").mkdir(parents=True)
            (made / "share/cairn/installed-files.txt").write_text("share/cairn/outdated\n")
            for name in ("outdated", "mine"):
                (made / "share/cairn" / name).touch()
            run(ROOT / "dev", "install", "made", cwd=folder)
            assert not (made / "share/cairn/outdated").exists()
            assert (made / "share/cairn/mine").exists()
        elif request.param == "archive":
            archive, wheel = run(ROOT / "dev", "package").splitlines()
            assert Path(wheel).name.endswith("_x86_64.whl")
            made.mkdir()
            run("tar", "-xf", archive, "-C", made, "--strip-components=1")
            Path(archive).unlink()
        elif request.param == "small":
            # It takes the place of a whole one that has been used, and installed twice.
            for _ in range(2):
                run(ROOT / "dev", "install", made)
            assert list(made.rglob(".*.new")) == []
            run(made / "lib/cairn/python/bin/python3", "-c", "import cairn.export", env={})
            run(ROOT / "dev", "install", made, "--cpu")
            assert not (made / "lib/cairn/python").exists()
            assert sum(file.lstat().st_size for file in made.rglob("*")) < 1 << 30
        else:
            run("git", "clone", ROOT.as_uri(), folder / "clone")
            run(folder / "clone/dev", "install", made)
            shutil.rmtree(folder / "clone")
        yield made.rename(folder / "moved elsewhere")


@pytest.fixture
def stranger():
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("hiding the checkout and changing the user need root")
    with open_folder() as folder:
        user = Stranger(folder)
        assert user("/bin/sh", "-c", f'id -u; ls "{ROOT}"/* 2>/dev/null | wc -l').split() == [
            str(NOBODY),
            "0",
        ]
        yield user
