"""Checks that apt-train and huggingface_hub each read the cache that the other wrote.

Usage: hub_check.py APT_TRAIN. The hub is tests/hub/server.py, so it needs no network.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
COMMIT = "1" * 40
DATA = "hf://datasets/org/text/**/*.txt"


def publish(folder, source, inner=""):
    shutil.copytree(source, folder / COMMIT / inner)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(COMMIT)


def layout(cache):
    """Each link's target, and each blob's and branch's bytes."""
    paths = [p for part in ("refs", "blobs", "snapshots") for p in cache.glob(f"*/{part}/**/*")]
    return {
        p.relative_to(cache): p.readlink() if p.is_symlink() else p.read_bytes()
        for p in paths
        if p.is_file()
    }


def download(program, cache, **environment):
    done = subprocess.run(
        [program, "download", "org/chat", DATA],
        env={**os.environ, "HF_HUB_CACHE": str(cache), **environment},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "warning" not in done.stderr, done.stderr


def compare(program, root):
    import huggingface_hub as hub  # it reads the environment when it is imported

    ours, theirs, log = root / "ours", root / "theirs", root / "log"

    def snapshots(cache, **options):
        hub.snapshot_download("org/chat", cache_dir=cache, **options)
        hub.snapshot_download(
            "org/text", repo_type="dataset", allow_patterns="*.txt", cache_dir=cache, **options
        )

    download(program, ours)
    snapshots(theirs)
    assert layout(ours) == layout(theirs)
    log.write_text("")
    download(program, theirs, HF_HUB_OFFLINE="1")
    download(program, theirs)
    snapshots(ours, local_files_only=True)
    snapshots(ours)
    assert "/resolve/" not in log.read_text()
    found = hub.scan_cache_dir(ours)
    assert not found.warnings, found.warnings
    assert {repo.repo_id for repo in found.repos} == {"org/chat", "org/text"}
    print(f"huggingface_hub {hub.__version__}: the same {len(layout(ours))} entries, both ways")


def main():
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        publish(root / "org/chat", TESTS / "cases/chat/hf")
        publish(root / "datasets/org/text", TESTS / "cases/mix", "in/folders")
        command = [sys.executable, TESTS / "hub/server.py", root]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                for variable in [v for v in os.environ if v.startswith(("HF_", "HUGGING"))]:
                    del os.environ[variable]
                os.environ["HF_ENDPOINT"] = server.stdout.readline().strip()
                os.environ.update(HF_HOME=name, HF_HUB_DISABLE_PROGRESS_BARS="1", no_proxy="*")
                compare(sys.argv[1], root)
            finally:
                server.terminate()


main()
