"""The manual's examples: Python and commands run, C++ compiles, JSON loads, and links lead somewhere.

TILEWRIGHT_MANUAL names another checkout, such as a release's, whose examples must work with this build too.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import tilewright
import tilewright.torch
from onnx_models import model_of

ROOT = Path(__file__).parents[2]
MANUAL = Path(os.environ.get("TILEWRIGHT_MANUAL", ROOT)).resolve()
PAGES = [MANUAL / "README.md", *sorted(MANUAL.glob("docs/*.md"))]
PYTHON_PAGES = [each for each in PAGES if each.name != "onnx-runtime.md"]  # test_provider.py runs that one.
PACKAGE = Path(tilewright.__file__).parent
PROGRAM = [sys.executable, "-m", "tilewright"]

# What the C++ examples take for granted.
PRELUDE = """
#include <tilewright/tilewright.hpp>
extern tilewright::Context context;
extern tilewright::Stream stream;
extern void *a, *b, *c, *x, *y, *scratch, *packed, *onnx_weights, *spconv_weights;
extern void *dy, *dx, *dw, *workspace;
extern std::vector<float> scales;
extern std::vector<std::int32_t> bias;
extern std::int32_t* coords;
extern std::int64_t rows;
"""


def blocks(language, pages=PAGES):
    return [each for page in pages for each in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    tilewright.torch.configure()


def run(command, **options):
    # Commands meet the fake driver, which takes no time for a problem of any size.
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(PACKAGE.parents[1] / "fake_driver"),
        "PYTHONPATH": str(PACKAGE.parent),
        "TILEWRIGHT_NVRTC": "",
    }
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout


@pytest.mark.filterwarnings("ignore:.*going on without it")
@pytest.mark.parametrize(
    "page", [each for each in PYTHON_PAGES if blocks("python", [each])], ids=lambda page: page.name
)
def test_python_runs(page, device):
    code = "".join(blocks("python", [page]))
    if device.type != "cuda":
        code = re.sub(r"\b\d{3,}\b(?=, \d+, dtype|, dtype|, [nk]=|, trans)", lambda size: size[0][:2], code)
    names = {}
    exec(code.replace('"cuda"', f'"{device}"'), names)
    results = [names[name] for name in ("logits", "c", "y", "features") if name in names]
    assert results
    assert all(each.isfinite().all() for each in results)


def test_cpp_compiles():
    bodies = (re.sub("#include.*", "", block) for block in blocks("cpp"))
    functions = (f"void example{i}() {{ using namespace tilewright;\n{body}}}\n" for i, body in enumerate(bodies))
    compiler = [os.environ.get("CXX", "g++"), "-std=c++20", "-fsyntax-only", f"-I{ROOT}/include", "-xc++", "-"]
    run(compiler, input=PRELUDE + "".join(functions))


def test_json_loads():
    for block in blocks("json"):
        Path("example.json").write_text(block)
        command = ["show", "--json"] if "entries" in block else ["emit", "--as", "list", "--target", "h100"]
        assert "warp" in run([*PROGRAM, *command, "example.json"])


def test_commands_run():
    product = onnx.helper.make_node("MatMul", "ab", "y")
    onnx.save(model_of([product], {"a": ["batch", 8], "b": [8, 8]}), "model.onnx")
    Path("workloads").mkdir()
    for name in ("model.json", "workloads/SUITE.json"):
        Path(name).write_text('{"problems": [{"op": "gemm", "type": "f16", "m": 8, "n": 8, "k": 8}]}')
    for name in ("h100.json", "a100.json", "part0.json"):
        run([*PROGRAM, "tune", "model.json", "--target", "h100", "--cache", name])
    lines = re.findall(r"^(?:build/|python -m )?(tilewright[ .].*)", "".join(blocks("sh")), re.MULTILINE)
    assert len(lines) >= 10
    quick = {"tune": ["--effort", "quick"], "calibrate": ["--layers", "1", "--config", "warpgroup-64x64-w1"]}
    for line in lines:
        words = shlex.split(line.replace("*.json", "0.json"), comments=True)
        run([sys.executable, "-m", *words, *([] if "--refit" in words else quick.get(words[1], []))])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
