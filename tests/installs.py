"""Build gnnkit and the drop-ins, install them as users do, and run them. `make installs` runs this.

Everything happens in a temporary folder, on a copy of the working tree, with only git on PATH. pip fetches
the dependencies that the wheel declares once; each environment is then a hard-linked clone of those.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The folder of each project in the repository, by the package that it installs.
PROJECTS = {"gnnkit": ".", "torch_scatter": "dropin", "torch_cluster": "dropin/cluster"}
SITE = Path(f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages")

USE_DROPIN = """
import sys, torch, gnnkit, torch_scatter
assert all(module.__file__.startswith(sys.prefix) for module in (gnnkit, torch_scatter))
src = torch.tensor([1.0, 2, 4], requires_grad=True)
out, arg = torch_scatter.scatter_max(src, torch.tensor([0, 0, 2]))
out.square().sum().backward()
assert (out.tolist(), arg.tolist(), src.grad.tolist()) == ([2, 0, 4], [1, 3, 2], [0, 4, 8])
print(torch_scatter.__version__)
"""
USE_CLUSTER = """
import sys, torch, torch_cluster
assert torch_cluster.__file__.startswith(sys.prefix)
assert torch_cluster.radius_graph(torch.tensor([0.0, 1, 3]), 2.0).tolist() == [[1, 0], [0, 1]]
print(torch_cluster.__version__)
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if result.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result.stdout


def pip(environment, *args):
    return run(sys.executable, "-m", "pip", "--python", environment / "bin/python", *args)


def require_same(what, found, expected):
    if found != expected:
        sys.exit(f"{what} lacks {sorted(expected - found)}, and should not hold {sorted(found - expected)}")


def isolate(work):
    """Leave no compiler, data, kernel or module of the checkout within reach."""
    (work / "bin").mkdir()
    # git starts a shell to read a local repository.
    for tool in ("git", "git-upload-pack", "sh"):
        (work / "bin" / tool).symlink_to(shutil.which(tool))
    for name in [name for name in os.environ if name.startswith(("GNNKIT", "PYTHON", "CC", "CXX"))]:
        del os.environ[name]
    os.environ.update(PATH=str(work / "bin"), GNNKIT_CACHE=str(work / "cache"))
    os.chdir(work)


def commit_working_tree(repository):
    """Copy every file that git would take, and return their names."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    names = {name for name in listed.split("\0") if (ROOT / name).is_file()}
    for name in names:
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, repository / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "--all"], ["commit", "--message", "Snapshot"]):
        run(*git, *command, cwd=repository)
    return names


def build(package, repository, names, out):
    """The three things that pip can install the package from."""
    # This builds the wheel from the sdist, so a file that the sdist lacks is missed in the wheel.
    run(sys.executable, "-m", "build", "--outdir", out, repository / PROJECTS[package])
    (wheel,), (sdist,) = out.glob("*-py3-none-any.whl"), out.glob("*.tar.gz")
    folder = Path(PROJECTS[package])
    own = {
        str(Path(name).relative_to(folder)) for name in names if Path(name).is_relative_to(folder / package)
    }
    with zipfile.ZipFile(wheel) as archive:
        require_same(wheel.name, {name for name in archive.namelist() if ".dist-info/" not in name}, own)
    with tarfile.open(sdist) as archive:
        held = {member.name.partition("/")[2] for member in archive if member.isfile()}
    require_same(sdist.name, {name for name in held if "/" in name and ".egg-info/" not in name}, own)
    print(f"{wheel.name} and {sdist.name} hold the {len(own)} files of {package}", flush=True)
    url = f"git+{repository.as_uri()}" + (f"#subdirectory={folder}" if folder.name else "")
    return {"wheel": wheel, "sdist": sdist, "git": url}


def check(way, sources, dependencies, environment):
    venv.create(environment, symlinks=True)
    shutil.copytree(dependencies / SITE, environment / SITE, copy_function=os.link, dirs_exist_ok=True)
    pip(environment, "install", sources["gnnkit"][way])
    accuracy = json.loads(run(environment / "bin/gnnkit", "train", "karate", "--json"))["test"]
    if not accuracy >= 0.85:
        sys.exit(f"from the {way}, the test accuracy on karate is {accuracy}; expected at least 0.85")
    # Without its dependencies, pip cannot take some other gnnkit from an index. `check` verifies them.
    pip(environment, "install", "--no-deps", sources["torch_scatter"][way])
    if list((environment / SITE).glob("torch_cluster*")):
        sys.exit(f"from the {way}, torch_scatter brings a torch_cluster, which would overwrite a real one")
    pip(environment, "install", "--no-deps", sources["torch_cluster"][way])
    pip(environment, "install", "--no-index", "torch-scatter==2.1.2", "torch-cluster==1.6.3")
    pip(environment, "check")
    version = run(environment / "bin/python", "-c", USE_DROPIN).strip()
    print(f"{way}: karate's test accuracy is {accuracy:.1%}, and torch_scatter {version} works", flush=True)
    version = run(environment / "bin/python", "-c", USE_CLUSTER).strip()
    print(f"{way}: torch_cluster {version} works", flush=True)


def main(work):
    repository, dependencies = work / "repository", work / "dependencies"
    isolate(work)
    names = commit_working_tree(repository)
    sources = {package: build(package, repository, names, work / "dist" / package) for package in PROJECTS}
    venv.create(dependencies, symlinks=True)
    constraints = repository / "constraints.txt"
    pip(dependencies, "install", "--no-compile", "--constraint", constraints, sources["gnnkit"]["wheel"])
    pip(dependencies, "uninstall", "--yes", "gnnkit")
    # The first run compiles the kernels. The others find them only if their sources are the same.
    for way in sources["gnnkit"]:
        check(way, sources, dependencies, work / way)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="gnnkit-installs-") as folder:
        main(Path(folder).resolve())
