"""Files that earlier releases wrote must open in this one. Never write them again."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

SAVED = ["model", "checkpoint"]


@pytest.fixture
def folder(root, tmp_path):
    return shutil.copytree(root / "testdata/format_1", tmp_path / "format_1")


def read_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("name", SAVED)
def test_predicts_as_it_did(fluidctl, folder, name):
    path = folder / f"{name}.safetensors"
    assert fluidctl.json("checkpoint", "inspect", path)["kind"] == name
    expected = read_lines((folder / f"{name}.expected.jsonl").read_text())
    found = read_lines(fluidctl("infer", path, folder / "new.csv", "--format", "jsonl").stdout)
    assert len(found) == len(expected) == 6
    for row, wanted in zip(found, expected, strict=True):
        assert row.pop("which") == wanted.pop("which")
        assert row == pytest.approx(wanted, rel=1e-4)


def test_evaluates_as_it_did(fluidctl, folder):
    expected = json.loads((folder / "metrics.expected.json").read_text())
    report = fluidctl.json("eval", folder / "model.safetensors", folder / "train.csv")
    assert report.pop("confusion") == expected.pop("confusion")
    assert report == pytest.approx(expected, rel=1e-4)


def test_resumes_to_the_same_model(fluidctl, folder):
    checkpoints = fluidctl.folder / "run/checkpoints"
    checkpoints.mkdir(parents=True)
    shutil.copy(folder / "checkpoint.safetensors", checkpoints / "checkpoint_0.safetensors")
    start = fluidctl.json("checkpoint", "inspect", "run")["step"]
    result = fluidctl("train", folder / "spec.yaml", "--out", "run", "--events", "-")
    assert "from another release of fluidctl: its last bits may differ" in result.stderr
    steps = sum(event["event"] == "end_step" for event in read_lines(result.stdout))
    assert 0 < start < start + steps == fluidctl.json("checkpoint", "inspect", "run")["step"]

    paths = fluidctl.folder / "run/model.safetensors", folder / "model.safetensors"
    resumed, saved = map(load_file, paths)
    for name in saved:
        if not name.startswith("__fluid__/"):
            np.testing.assert_allclose(resumed[name], saved[name], atol=1e-4)
