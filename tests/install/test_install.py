"""Each way to install. What is installed tunes a problem and then runs it.

NVRTC compiles the kernels, and the fake driver takes their launches. The CMake lines are those of docs/installing.md.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("TILEWRIGHT_BUILD", ROOT / "build"))
TUNE = ["tune", "gemm", "type=f16", "m=64", "n=72", "k=80", "--effort", "quick", "--cache", "tuned.json"]
PYTHON_JOB = """
import tilewright
plan = tilewright.Context("tuned.json").plan(tilewright.Gemm(type="f16", m=64, n=72, k=80))
plan.run(1 << 32, 2 << 32, 3 << 32, workspace=4 << 32)
print(plan.source, *{line.split()[-1] for line in open("/proc/self/maps") if "libnvrtc.so" in line})
"""

thorough = pytest.mark.skipif(not os.environ.get("TILEWRIGHT_THOROUGH"), reason="slow; set TILEWRIGHT_THOROUGH")


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "store"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "fake_driver"))
    monkeypatch.setenv("CMAKE_GENERATOR", "Ninja")
    monkeypatch.setenv("CMAKE_BUILD_TYPE", "Unoptimized")  # No flags, which builds fastest.
    monkeypatch.setenv("SKBUILD_CMAKE_BUILD_TYPE", "Unoptimized")
    monkeypatch.setenv("CMAKE_BUILD_PARALLEL_LEVEL", str(max(os.cpu_count() // 2, 1)))
    for name in ("PYTHONPATH", "TILEWRIGHT_NVRTC"):
        monkeypatch.delenv(name, raising=False)
    if (BUILD / "cuda").exists():
        monkeypatch.setenv("CUDA_HOME", str(BUILD / "cuda"))


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture
def url(tmp_path):
    """Of a repository with the checkout's files as they are now."""
    shutil.copytree(ROOT, "origin", ignore=shutil.ignore_patterns(".git", ".cache", "build", "build-*", "shared"))
    git = [
        "git",
        "-C",
        "origin",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=false",
    ]
    for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "test"]):
        run(*git, *command)
    return f"file://localhost{tmp_path}/origin"


def configure_app(marker, url="", *options):
    blocks = re.findall(r"```cmake\n(.*?)```", (ROOT / "docs/installing.md").read_text(), re.DOTALL)
    (lines,) = (block.replace("URL", url) for block in blocks if marker in block)
    Path("app").mkdir()
    shutil.copy(ROOT / "tests/install/app.cpp", "app")
    head = "cmake_minimum_required(VERSION 4.4)\nproject(app CXX)\n"
    head += "set(CMAKE_CXX_STANDARD 20)\nadd_executable(app app.cpp)\n"
    Path("app/CMakeLists.txt").write_text(head + lines)
    run("cmake", "-S", "app", "-B", "app/build", *options)


def remove(*folders):
    for folder in folders:
        shutil.rmtree(folder)


@pytest.fixture
def gcc_13(monkeypatch):
    """Makes CMake take the oldest compiler that is supported: the system's, or else conda-forge's."""
    if shutil.which("g++-13"):
        monkeypatch.setenv("CXX", "g++-13")
        return
    if not shutil.which("micromamba"):
        pytest.skip("needs g++-13, or micromamba to install it")
    prefix = BUILD / "gcc-13"
    if not (prefix / "bin/g++").exists():
        run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", "gxx=13")
    # It takes the system's headers and libraries in place of conda's.
    arch = run("g++", "-print-multiarch")
    monkeypatch.setenv("CXX", f"{prefix}/bin/g++")
    monkeypatch.setenv("CXXFLAGS", f"--sysroot=/ -idirafter /usr/include/{arch} -B/usr/lib/{arch} -L/lib/{arch}")


def test_the_program_and_the_module_need_no_libstdcxx():
    """Whichever GCC built them, they then load on a machine that has an older one's."""
    (module,) = BUILD.glob("python/tilewright/_core*.so")
    for binary in (BUILD / "tilewright", module):
        assert "libstdc++" not in run("readelf", "--dynamic", binary)
    exported = run("nm", "--dynamic", "--defined-only", "--demangle", module)
    assert not re.findall(r" (?:fmt|nlohmann)::.*", exported)


@thorough
def test_gcc_13_builds_the_tests_too(gcc_13):
    run("cmake", "-S", ROOT, "-B", "build")
    run("cmake", "--build", "build")
    assert "PASSED" in run("build/tilewright_tests", "--gtest_filter=Generator.*")


def test_fetch_content_configures(url):
    configure_app("FetchContent", url)
    assert "libtilewright_runtime.a" in run("ninja", "-C", "app/build", "-t", "query", "app")


@thorough
def test_fetch_content(url):
    configure_app("FetchContent", url)
    run("cmake", "--build", "app/build")
    shutil.copy("app/build/app", "program")
    shutil.copy("app/build/_deps/tilewright-build/tilewright", "tilewright")
    remove("origin", "app")
    run("./tilewright", *TUNE)
    assert run("./program", "tuned.json") == "tuned"


def test_find_package(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", "staged")
    Path("staged").rename("prefix")
    assert not any(str(ROOT) in path.read_text() for path in Path("prefix").rglob("*.cmake"))
    configure_app("find_package", "", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix")
    run("cmake", "--build", "app/build")
    run("prefix/bin/tilewright", *TUNE)
    assert run("app/build/app", "tuned.json") == "tuned"

    headers = "".join(path.read_text() for path in Path("prefix/include").rglob("*.hpp"))
    assert all(re.fullmatch(r'<\w+>|"tilewright/\w+\.hpp"', each) for each in re.findall(r"#include (\S+)", headers))


def test_pip_with_gcc_13_from_git_and_from_a_wheel(url, tmp_path, gcc_13):
    # pip keeps the wheel that it builds for a commit, so one build serves both.
    requirement = f"tilewright[cu13] @ git+{url}@{run('git', '-C', 'origin', 'rev-parse', 'HEAD')}"
    for name in ("from-git", "from-wheel"):
        run(sys.executable, "-m", "venv", name)
    run("from-git/bin/pip", "install", "--cache-dir", "pip", requirement)
    (wheel,) = Path("pip").rglob("tilewright-*.whl")
    run("from-wheel/bin/pip", "install", "--cache-dir", "pip", f"{wheel}[cu13]")
    remove("origin", "pip")
    for name in ("from-git", "from-wheel"):
        run(f"{name}/bin/tilewright", *TUNE, "--force")
        source, *libraries = run(f"{name}/bin/python", "-c", PYTHON_JOB).split()
        assert source == "tuned"
        assert [Path(each).is_relative_to(tmp_path / name) for each in libraries] == [True]
        assert list(Path(name).glob("lib/*/site-packages/tilewright/py.typed"))
        (entry_points,) = Path(name).glob("lib/*/site-packages/tilewright-*.dist-info/entry_points.txt")
        assert "[torch_dynamo_backends]" in entry_points.read_text()
        (module,) = Path(name).glob("lib/*/site-packages/tilewright/_core*.so")
        assert re.search(r"GCC: .* 13\.", run("readelf", "--string-dump=.comment", module))
