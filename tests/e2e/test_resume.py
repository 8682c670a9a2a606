"""Resuming ends on the bits of an uninterrupted run, and refuses when it could not."""

import json
import shutil

import numpy as np
import pytest
from runs import contents, newest, outcome, parse_events, progress, serials, sets, signal_parent
from safetensors.numpy import save

OPTIMIZERS = {
    "sgd": {},
    "momentum": {"momentum": 0.9},
    "adagrad": {},
    "adam": {},
    "adamax": {},
    "decayed_adagrad": {},
    "adadelta": {},
    "rmsprop": {"momentum": 0.5, "centered": True},
    "ftrl": {},
    "adamw": {},
}
WITH_DROPOUT = [
    {"fc": {"input": ["x", "colour"], "size": 16, "act": "relu"}},
    {"dropout": {"dropout_prob": 0.3}},
    {"fc": {"size": "kind", "act": "softmax", "name": "predict"}},
]
SCHEDULE = {"polynomial_decay": {"learning_rate": 0.1}}


def interrupt_until_done(fluidctl, *arguments):
    """The summary, and the number of interruptions."""
    for count in range(1000):
        result = fluidctl("train", *arguments, "--json", status=None)
        summary = json.loads(result.stdout)
        if result.returncode == 0:
            return summary, count
        assert (result.returncode, summary["stop_reason"]) == (143, "interrupted")
    raise AssertionError("the run does not advance")


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_stopping_at_every_step_changes_nothing(fluidctl, classifier, tmp_path, optimizer):
    # The rate falls to 0 in the third epoch, so that early stopping has cause to stop.
    rate = {"polynomial_decay": {"learning_rate": 0.1, "decay_steps": 5, "end_learning_rate": 0}}
    stopping = {"metric": "validation.accuracy", "patience": 2}
    options = sets(
        model=WITH_DROPOUT,
        optimizer={optimizer: OPTIMIZERS[optimizer] | {"learning_rate": rate}},
        trainer={"num_epochs": 20, "batch_size": 150, "early_stopping": stopping},
    )
    whole = fluidctl.json("train", classifier, "--out=a", *options)
    assert whole["stop_reason"] == "early_stopping"
    options += sets(handlers={"end_step": [signal_parent("TERM")]})
    summary, interruptions = interrupt_until_done(fluidctl, classifier, "--out=b", *options)
    assert interruptions == whole["steps"]
    assert outcome(tmp_path / "b") == outcome(tmp_path / "a")
    assert all(summary[key] == whole[key] for key in ("train", "validation", "best_epoch"))


def test_stopping_at_every_event_repeats_none(fluidctl, classifier, tmp_path):
    options = sets(metrics=["auc", "f1"], trainer={"num_epochs": 2, "batch_size": 100})
    fluidctl("train", classifier, "--out=a", "--events=a.jsonl", *options)
    kinds = ("begin_epoch", "begin_step", "end_epoch")
    options += sets(handlers={kind: [signal_parent("TERM")] for kind in kinds})
    interrupt_until_done(fluidctl, classifier, "--out=b", "--events=b.jsonl", *options)
    assert outcome(tmp_path / "b") == outcome(tmp_path / "a")
    streams = [parse_events((tmp_path / name).read_text()) for name in ("a.jsonl", "b.jsonl")]
    assert streams[0] == streams[1]


@pytest.mark.parametrize(("name", "status"), [("INT", 130), ("TERM", 143)])
def test_a_signal_saves_and_publishes_nothing(fluidctl, classifier, tmp_path, name, status):
    handlers = sets(handlers={"end_step": [signal_parent(name, when="global_step == 10")]})
    fluidctl("train", classifier, "--out=a", "--publish=live", *handlers, status=status)
    assert progress(newest(tmp_path / "a/checkpoints"))["step"] == 11
    assert not (tmp_path / "live").exists()
    assert not (tmp_path / "a/model.safetensors").exists()
    first = json.loads(fluidctl("train", classifier, "--out=a", "--events=-").stdout.split("\n")[0])
    assert (first["event"], first["epoch"], first["step"]) == ("begin_step", 1, 3)


def test_a_finished_run_says_so_and_touches_nothing(fluidctl, classifier, tmp_path):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}

    first = fluidctl.json("train", classifier, "--set=data.test=0.1")
    before = stamps()
    result = fluidctl("train", classifier, "--set=data.test=0.1", "--json")
    assert "already finished" in result.stderr
    again = json.loads(result.stdout)
    for summary in (first, again):
        assert summary.pop("seconds") > 0
        assert summary.pop("samples_per_sec") > 0
    assert again == first
    assert stamps() == before

    model = tmp_path / first["model"]
    sound = model.read_bytes()
    model.write_bytes(sound[:100])
    fluidctl("train", classifier, "--set=data.test=0.1")
    assert model.read_bytes() == sound


def test_more_epochs_continue_a_run(fluidctl, classifier, tmp_path):
    fluidctl("train", classifier, "--out=a", *sets(trainer__num_epochs=8))
    fluidctl("train", classifier, "--out=b")
    fluidctl("train", classifier, "--out=b", *sets(trainer__num_epochs=8))
    assert outcome(tmp_path / "b") == outcome(tmp_path / "a")
    assert "has reached epoch 8" in fluidctl.refuses("train", classifier, "--out=b")


def test_more_epochs_do_not_rescale_a_schedule(fluidctl, classifier, tmp_path):
    explicit = {"polynomial_decay": SCHEDULE["polynomial_decay"] | {"decay_steps": 16}}
    options = sets(optimizer__adam__learning_rate=explicit, trainer__num_epochs=4)
    fluidctl("train", classifier, "--out=a", *options)
    for epochs in (2, 3, 4):
        options = sets(optimizer__adam__learning_rate=SCHEDULE, trainer__num_epochs=epochs)
        notes = fluidctl("train", classifier, "--out=b", *options).stderr
        assert ("schedule still ends with epoch 2" in notes) == (epochs > 2)
    assert outcome(tmp_path / "b") == outcome(tmp_path / "a")


def test_more_epochs_do_not_undo_an_early_stop(fluidctl, classifier):
    options = sets(optimizer={"sgd": {"learning_rate": 0}}, trainer__early_stopping={"patience": 1})
    for epochs in (5, 50):
        summary = fluidctl.json("train", classifier, *options, *sets(trainer__num_epochs=epochs))
        assert (summary["epochs"], summary["stop_reason"]) == (2, "early_stopping")


def test_the_thread_count_is_reused(fluidctl, classifier):
    fluidctl("train", classifier, "--threads=1")
    assert "last bits" not in fluidctl("train", classifier, *sets(trainer__num_epochs=6)).stderr
    result = fluidctl("train", classifier, "--threads=2", *sets(trainer__num_epochs=7))
    if fluidctl.json("profile", classifier, "--threads=2", "--steps=1")["threads"] == 2:
        assert "had 1 thread" in result.stderr


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--set=trainer.seed=2", "trainer.seed was 1, and is now 2"),
        ("--batch-size=16", "trainer.batch_size was 32, and is now 16"),
        ("--set=model.hidden.size=8", "model.0.fc.size was 16, and is now 8"),
        ("--set=optimizer.adam.learning_rate=0.1", "learning_rate was 0.02, and is now 0.1"),
        ("--set=optimizer={sgd: {learning_rate: 1}}", "optimizer was adam, and is now sgd"),
        ("--set=trainer.early_stopping={patience: 3}", "trainer.early_stopping was not set"),
        ("--set=data.validation=0.3", "data.validation had 60 rows, and now has 90"),
    ],
)
def test_a_change_is_named_and_harms_nothing(fluidctl, classifier, tmp_path, option, words):
    fluidctl("train", classifier)
    before = contents(tmp_path)
    message = fluidctl.refuses("train", classifier, option)
    assert words in message
    assert "--fresh" in message and "--out" in message
    assert contents(tmp_path) == before


def test_data_counts_by_content_and_not_by_path(fluidctl, classifier, table, write, tmp_path):
    fluidctl("train", classifier, "--out=a")
    write("moved/copy.csv", table.read_bytes())
    harmless = sets(data__train="moved/copy.csv", checkpoint__step_interval=3)
    assert "already finished" in fluidctl("train", classifier, "--out=a", *harmless).stderr

    table.write_text(table.read_text().replace("low", "high", 1))
    assert "rows of other content" in fluidctl.refuses("train", classifier, "--out=a")
    assert (
        "Starting a over" in fluidctl("train", classifier, "--out=a", "--on-change=restart").stderr
    )
    fluidctl("train", classifier, "--out=b")
    assert outcome(tmp_path / "a") == outcome(tmp_path / "b")


def test_starting_over_keeps_strangers_and_the_old_model(fluidctl, classifier, write, tmp_path):
    fluidctl("train", classifier, "--out=a")
    names = ["notes.txt", "checkpoints/checkpoint_best.safetensors", "checkpoints/x/checkpoint_1"]
    kept = {name: name.encode() for name in names}
    for name, content in kept.items():
        write(f"a/{name}", content)
    kept["model.safetensors"] = (tmp_path / "a/model.safetensors").read_bytes()
    options = sets(trainer__seed=2, handlers={"end_step": [signal_parent("KILL")]})
    fluidctl("train", classifier, "--out=a", "--fresh", *options, status=-9)
    left = contents(tmp_path / "a")
    assert len(left.pop("events.jsonl").splitlines()) == 1
    assert b"seed: 2" in left.pop("spec.yaml")
    assert b"loss" not in left.pop("tensorboard/events.out.tfevents.fluidctl")
    assert left == kept
    fluidctl("train", classifier, "--out=a", "--set=trainer.seed=2")
    assert (tmp_path / "a/model.safetensors").read_bytes() != kept["model.safetensors"]


def test_a_model_with_no_checkpoints_is_not_silently_replaced(fluidctl, classifier, tmp_path):
    fluidctl("train", classifier, "--out=a")
    shutil.rmtree(tmp_path / "a/checkpoints")
    assert "--fresh" in fluidctl.refuses("train", classifier, "--out=a", "--set=trainer.seed=2")


@pytest.mark.parametrize("name", ["model.safetensors", "events.jsonl"])
def test_a_strangers_file_with_our_name_is_not_replaced(fluidctl, classifier, write, name):
    theirs = write(f"a/{name}", "someone else's")
    assert "not written by fluidctl" in fluidctl.refuses("train", classifier, "--out=a", "--fresh")
    assert theirs.read_text() == "someone else's"


@pytest.mark.parametrize("name", ["model.safetensors", "checkpoints/checkpoint_9.safetensors"])
def test_other_softwares_tensors_are_not_taken_for_damaged_ones(fluidctl, classifier, write, name):
    fluidctl("train", classifier, "--out=a")
    content = save({"weight": np.ones(3)})
    theirs = write(f"a/{name}", content)
    assert "not written by fluidctl" in fluidctl.refuses("train", classifier, "--out=a", "--fresh")
    assert theirs.read_bytes() == content


def test_a_run_beside_the_users_own_spec_leaves_it_alone(fluidctl, classifier, write):
    spec = write("spec.yaml", classifier.read_text())
    for _ in range(2):
        assert "not saved there" in fluidctl("train", spec, "--out=.").stderr
    assert spec.read_text() == classifier.read_text()


def test_checkpoints_can_live_elsewhere_and_move(fluidctl, classifier, tmp_path):
    fluidctl("train", classifier, "--out=a", *sets(trainer__num_epochs=7))
    kept = sets(checkpoint__checkpoint_dir="kept")
    fluidctl("train", classifier, "--out=b", *kept)
    assert serials(tmp_path / "kept") == [2, 3, 4]
    # A pre-empted machine takes the run's directory with it.
    shutil.rmtree(tmp_path / "b")
    result = fluidctl("train", classifier, "--out=c", *kept, *sets(trainer__num_epochs=6))
    assert "Resuming" in result.stderr and "events are missing" in result.stderr
    assert (
        "Resuming" in fluidctl("train", classifier, "--out=c", *sets(trainer__num_epochs=7)).stderr
    )
    assert outcome(tmp_path / "c")["model"] == outcome(tmp_path / "a")["model"]


@pytest.mark.parametrize("option", ["--quiet", "--fresh", "--on-change=restart"])
@pytest.mark.parametrize("place", ["kept", "a/checkpoints"])
def test_another_runs_checkpoints_are_never_removed(fluidctl, classifier, place, option):
    shared = sets(checkpoint__checkpoint_dir=place)
    fluidctl("train", classifier, "--out=a", *shared)
    before = contents(fluidctl.folder)
    other = ("--out=b", "--set=trainer.seed=2", option)
    assert "another run" in fluidctl.refuses("train", classifier, *shared, *other)
    assert contents(fluidctl.folder) == before
