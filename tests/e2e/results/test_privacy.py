"""What other users can read: nothing, until the owner shares results."""

import grp
import os

import pytest
from harness import Cairn, command, eventually, until_exists

SECRET = "made-up-secret"
STRANGER = 54321


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def open_files(folder):
    """The files with content that someone else can read, having reached `folder`."""
    if folder.is_symlink() or not folder.stat().st_mode & (0o011 if folder.is_dir() else 0o044):
        return []
    if folder.is_dir():
        return [file for child in folder.iterdir() for file in open_files(child)]
    return [folder] if folder.stat().st_size else []


def with_secrets(cairn, run="echo made > out"):
    cairn.write("src/key", SECRET).chmod(0o600)
    job = command(f'echo "$KEY"; {run}', env={"KEY": SECRET}, outputs={"out": "out"}, code=["src"])
    return cairn.experiment({"a": job})


def test_a_workspace_is_closed_also_if_it_was_open(cairn):
    cairn("run", with_secrets(cairn))
    assert cairn.home.stat().st_mode & 0o777 == 0o700
    for path in [cairn.home, cairn.home / "store", cairn.home / "cairn.db"]:
        path.chmod(0o755)
    cairn("status")
    assert open_files(cairn.home) == []


def test_a_folder_with_other_files_stays_open_but_shows_nothing(cairn):
    notes = cairn.write("lab/notes.txt", "for everyone")
    lab = Cairn(cairn.folder, home=notes.parent)
    (cairn.folder / "disk").mkdir()
    (lab.home / "store").symlink_to(cairn.folder / "disk")
    lab("run", with_secrets(lab))
    lab("backup")
    lab("debug", "a")
    assert open_files(lab.home) == [notes]
    assert open_files(cairn.folder / "disk") == []


def test_a_backup_is_private(cairn):
    cairn("run", with_secrets(cairn))
    cairn("backup", "copy.db")
    assert open_files(cairn.folder / "copy.db") == []


@pytest.mark.parametrize("umask", [0o022, 0o077])
def test_sharing_lends_outputs_and_no_secrets(cairn, umask):
    os.umask(umask)
    shared = cairn.folder / "shared"
    cairn("run", cairn.experiment({"early": command("echo 1 > o", outputs={"o": "o"})}, "early"))
    group = grp.getgrgid(os.getegid()).gr_name
    assert "outputs of 1 job" in cairn.says("share", shared, "--group", group)
    cairn("run", with_secrets(cairn, 'echo ran >> "$T/ran"; echo made > out'))
    assert (shared.stat().st_mode & 0o777, open_files(cairn.home)) == (0o750, [])
    files = [path for path in shared.rglob("*") if path.is_file() and path.stat().st_size]
    assert sorted(open_files(shared)) == sorted(files)
    assert not any(SECRET in path.read_text() for path in files)

    colleague = Cairn(cairn.folder / "colleague")
    colleague.write(".cairn/site.yaml", f"colleagues: [{shared}]")
    colleague("run", with_secrets(colleague, 'echo ran >> "$T/ran"; echo made > out'))
    assert (colleague.get("a.out"), colleague.lines("ran")) == ("made", [])

    cairn("forget", "early")
    assert cairn.json("gc", "--apply")["total_bytes"] >= 2
    assert [path.name for path in shared.glob("store/*/*/attempt-1/*")] == ["out"]
    cairn("share", "--stop")
    assert (shared.exists(), cairn.get("a.out")) == (False, "made")


@pytest.mark.parametrize(
    "run", ['cp "$CAIRN_CODE/src/key" out', 'ln -s "$CAIRN_CODE/src/key" out', 'ln -s "$T/src" out']
)
def test_a_private_file_is_not_lent_as_an_output(cairn, run):
    cairn("run", with_secrets(cairn, run))
    cairn("share", "shared", "--everyone")
    assert not any(SECRET in path.read_text() for path in open_files(cairn.folder / "shared"))
    assert (cairn.folder / "src/key").stat().st_mode & 0o777 == 0o600


def test_sharing_does_not_disturb_a_job_that_reads_the_output(cairn):
    made = command("echo 1 > out", outputs={"out": "out"})
    reader = command('touch "$T/started"; ' + until_exists("go"), env={"IN": "$made.out"})
    running = cairn.start("run", cairn.experiment({"made": made, "reader": reader}))
    cairn.await_file("started")
    eventually(lambda: "outputs of 1 job" in cairn.says("share", "shared", "--everyone"))
    cairn.write("go", "")
    assert running.wait(60) == 0


def test_sharing_needs_a_choice_and_a_folder_of_its_own(cairn):
    cairn("run", with_secrets(cairn))
    assert "--everyone" in cairn.says("share", "shared", status=2)
    assert "is not empty" in cairn.says("share", "src", "--everyone", status=2)
    assert "in the workspace" in cairn.says("share", ".cairn/x", "--everyone", status=2)
    assert "no group" in cairn.says("share", "shared", "--group", "no such", status=2)
    assert not (cairn.folder / "shared").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="making another user's folder needs root")
@pytest.mark.parametrize("as_link", [False, True])
def test_another_users_workspace_is_not_adopted(cairn, as_link):
    theirs = cairn.folder / "target" if as_link else cairn.home
    theirs.mkdir()
    if as_link:
        cairn.home.symlink_to(theirs)
    os.lchown(cairn.home, STRANGER, STRANGER)
    below = Cairn(cairn.folder / "project")
    del cairn.env["CAIRN_HOME"], below.env["CAIRN_HOME"]
    file = cairn.experiment({"a": command("true")})
    for verb in (["run", file], ["status"], ["server"], ["worker"], ["ui"], ["scale", "slurm"]):
        assert "another user" in cairn.says(*verb, status=1)
    assert "another user" in cairn.python("import cairn; cairn.Client()", status=1).stderr

    below.folder.mkdir()
    script = "import cairn; e = cairn.Experiment('e'); e.command('a', run='true'); e.run()"
    below.python(script)
    assert below.states() == {"a": "done"}
    assert (list(theirs.iterdir()), below.home.exists()) == ([], True)
