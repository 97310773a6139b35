"""Building, running and timing on a device."""

import json
import os
import re
import shutil
import threading
import time

import numpy as np
import onnx_ir as ir
import psutil
import pytest

from studio.core import Project, TuneOptions, tune
from studio.core.backends.library.running import open_runnable, runner
from studio.core.devices.remote import adb, ssh_login
from studio.core.devices.remote.connection import ConnectionLost, DeviceError, Process
from studio.core.devices.remote.device import RemoteDevice
from studio.core.devices.saved import find_device
from studio.core.jobs import Cancelled, Job
from studio.core.model import save_model
from studio.core.workflows.build import BuildOptions, build_libraries
from studio.core.workflows.devices import AddDeviceOptions, add_device
from tests.core.backends.library.libraries import on_linux, write_pictures
from tests.core.devices.beds.stand_ins import PASSWORD, write
from tests.core.project.colours import save_classifier, save_pictures
from tests.support import random_array, run_onnx, small_cnn

FEEDS = {"x": random_array(1, 3, 16, 16)}
slow = pytest.mark.skipif(not os.environ.get("MODEL_STUDIO_SLOW_TESTS"), reason="MODEL_STUDIO_SLOW_TESTS is not set")


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    return save_model(small_cnn(), tmp_path_factory.mktemp("model") / "net.onnx")[0]


def build(model_file, folder, **settings):
    return build_libraries(BuildOptions(files=[model_file], save=folder, **settings)).each[0]


@pytest.fixture(scope="module")
def deploy_file(model_file):
    """A debug build for any Arm board."""
    return build(model_file, model_file.parent, debug=True, no_check=True).folder / "net.deploy.json"


@pytest.fixture(params=["pi", "phone"])
def either(request, monkeypatch):
    """The stand-in and its `RemoteDevice`, which soon misses one that has gone."""
    monkeypatch.setattr(ssh_login, "_KEEPALIVE_SECONDS", 0.3)
    monkeypatch.setattr(adb, "_QUIET_SECONDS", 0.2)
    monkeypatch.setattr(adb, "_PING_SECONDS", 1.5)
    stand_in = request.getfixturevalue(request.param)
    device = RemoteDevice(find_device("pi" if request.param == "pi" else stand_in.address))
    yield stand_in, device
    device.close()


def leaves_nothing(stand_in):
    return not stand_in.programs() and [path.name for path in stand_in.own_folder.iterdir()] == ["files"]


def test_a_phones_verdict_and_times_come_from_it(phone, model_file, tmp_path):
    built = build(model_file, tmp_path, device=phone.address)
    assert built.folder.name == "aarch64-android_cpu_cortex-a76"
    assert built.verdict.kind == "same" and f"It ran on {phone.address}" in str(built.verdict)
    timing = json.loads((built.folder / "net.deploy.json").read_text())["check"]["timing"]
    assert timing["threads"] == 2 and [each["threads"] for each in timing["device"]["by_threads"]] == [1, 2, 3]
    assert leaves_nothing(phone)


@on_linux
def test_on_qnx_the_runner_takes_over_a_program_of_the_system(board, model_file, tmp_path, studio_command):
    board.call_itself("QNX", "x86_64")
    board.tool("pidin", "echo Processor1: 1 Some Core 1000MHz FPU")
    add_device(board.address, AddDeviceOptions(name="qnx", fingerprint=board.fingerprint), PASSWORD)
    printed = studio_command("build", "-f", model_file, "-s", tmp_path, "--device", "qnx").out
    assert "for QNX on x86_64" in printed and re.search(r"same: .* It ran on qnx", printed)


def test_the_answers_are_the_models_and_nothing_is_sent_twice(pi, deploy_file, tmp_path, studio_command):
    np.save(tmp_path / "x.npy", FEEDS["x"])
    words, sent = ["run", deploy_file, "--inputs", tmp_path / "x.npy", "--device", "pi", "-o", tmp_path / "out.npz"], []
    for _ in range(2):
        before = pi.cable.sent
        assert "It ran on pi" in studio_command(*words).out
        sent.append(pi.cable.sent - before)
    assert np.load(tmp_path / "out.npz")["logits"] == pytest.approx(run_onnx(small_cnn(), FEEDS)["logits"], abs=1e-5)
    assert sent[0] - sent[1] > deploy_file.with_name("net.so").stat().st_size > sent[1]
    assert leaves_nothing(pi)


def test_a_debug_build_names_the_first_wrong_layer(pi, deploy_file, tmp_path, studio_command):
    model = small_cnn()
    weight = next(node for node in model.graph if node.name == "conv2").inputs[1]
    weight.const_value = ir.tensor(weight.const_value.numpy()[::-1].copy(), name=weight.name)
    other = save_model(model, tmp_path / "other.onnx")[0]
    verdict = studio_command("compare", other, deploy_file, "--device", "pi", status=1).out.splitlines()[-1]
    assert verdict.startswith("different:") and re.search(r"\b(c2|conv2)\b", verdict) and "It ran on pi" in verdict


def test_a_data_set_is_streamed_and_scores_as_here(pi, model_file, deploy_file, tmp_path, studio_command):
    pictures = write_pictures(tmp_path / "pictures")
    (labels := tmp_path / "labels.txt").write_text("\n".join(["dark", "light", *"abcdefgh"]))
    words = ["--dataset", pictures, "--labels", labels, "--scaling", "unit", "--task", "classification", "--json"]
    there = json.loads(studio_command("evaluate", deploy_file, "--device", "pi", *words).out)
    here = json.loads(studio_command("evaluate", model_file, *words).out)
    assert (there["samples"], there["value"]) == (6, here["value"])
    assert len(list((pi.own_folder / "files").iterdir())) == 2  # the runner and the library


def test_timing(pi, deploy_file, studio_command):
    pi.set_clock(1500000)
    found = json.loads(studio_command("bench", deploy_file, "--device", "pi", "--seconds", "0.05", "--json").out)
    device = found["device"]
    assert (found["threads"], device["celsius"], device["megahertz"]) == (2, [48.3, 48.3], [1500, 1500])
    assert all(0 < each["seconds"] <= (each["p95_seconds"] or 1) for each in device["by_threads"])
    assert [each["p95_seconds"] is None for each in device["by_threads"]] == [
        x["runs"] < 20 for x in device["by_threads"]
    ]
    assert device["peak_memory_bytes"] > 1 << 20 and "It throttled" in device["remarks"][0]
    assert "conv2" in found["kernels"][0]["nodes"] + found["kernels"][1]["nodes"]


def test_after_a_pause_the_runner_starts_again_with_the_same_sample(pi, deploy_file, monkeypatch):
    monkeypatch.setattr(runner, "_IDLE_SECONDS", -1)
    with open_runnable(deploy_file, "pi") as engine:
        traced = dict(engine.trace(FEEDS, ["pooled", "flat"]))
    assert traced["flat"].any() and np.array_equal(traced["flat"].ravel(), traced["pooled"].ravel())


def test_a_lost_device_is_an_error_and_never_a_verdict(pi, model_file, deploy_file, studio_command, monkeypatch):
    def pull_first(self, *arguments):
        pi.cable.plug_in()  # which ends every connection
        return layer(self, *arguments)

    layer = runner.Runner.layer
    monkeypatch.setattr(runner.Runner, "layer", pull_first)
    printed = studio_command("compare", model_file, deploy_file, "--device", "pi", status=2)
    assert "The connection to pi was lost" in printed.err and not printed.out


def test_a_library_for_another_system_is_refused(phone, model_file, deploy_file, studio_command):
    assert "is for Linux on aarch64" in studio_command("run", deploy_file, "--device", phone.address, status=2).err
    words = ["build", "-f", model_file, "--os", "qnx", "--device", phone.address]
    assert "The settings ask for QNX" in studio_command(*words, status=2).err


def test_a_full_disk(board, deploy_file):
    options = AddDeviceOptions(name="pi", fingerprint=board.fingerprint, folder=str(board.folder / "small"))
    add_device(board.address, options, PASSWORD)
    for _ in ("with df", "without"):
        with pytest.raises(DeviceError, match="disk of pi is full"), open_runnable(deploy_file, "pi") as engine:
            engine.run(FEEDS)
        board.tool("df", "exit 127")


def test_files_go_there_and_back_under_any_name(either, tmp_path):
    stand_in, device = either
    (data := tmp_path / "-a b;'$(x).bin").write_bytes(os.urandom(1_500_000))
    device.push([write(tmp_path / "copy", '#!/bin/sh\ncp "./$1" out; printf "\\033[2Jsaid"; exit 3\n'), data])
    finished = device.execute("copy", [data.name])
    device.pull("out", tmp_path / "back")
    assert (finished.status, finished.output) == (3, "[2Jsaid")
    assert (tmp_path / "back").read_bytes() == data.read_bytes()
    device.close()
    assert leaves_nothing(stand_in)


def test_cancel_ends_what_runs_there(either, tmp_path):
    stand_in, device = either
    device.push([write(tmp_path / "wait", "#!/bin/sh\ntouch started; exec sleep 60\n")])
    job = Job()

    def cancel_once_started():
        while not any(stand_in.own_folder.glob("work-*/started")):
            time.sleep(0.02)
        job.cancel()

    threading.Thread(target=cancel_once_started, daemon=True).start()
    with pytest.raises(Cancelled):
        job.run(device.execute, "wait", [])
    job.run(device.close)
    assert leaves_nothing(stand_in)


def test_cancel_before_a_program_has_told_its_id_leaves_nothing(either, tmp_path, monkeypatch):
    stand_in, device = either
    device.push([write(tmp_path / "wait", "#!/bin/sh\nexec sleep 60\n")])

    def cancelled_once_started(process):
        while not stand_in.programs():
            time.sleep(0.02)
        raise Cancelled

    with monkeypatch.context() as patch, pytest.raises(Cancelled):
        patch.setattr(Process, "_await_start", cancelled_once_started)
        device.execute("wait", [])
    assert not psutil.wait_procs(stand_in.programs(), timeout=5)[1]


def test_a_pulled_cable_is_noticed_and_the_device_works_again(either, tmp_path):
    stand_in, device = either
    device.push([write(tmp_path / "echo", "#!/bin/sh\nexec cat\n")])
    with pytest.raises(ConnectionLost, match="was lost"), device.started(["./echo"]) as process:
        stand_in.cable.is_pulled = True
        process.channel.send(b"anyone?")
        process.read(7)
    stand_in.cable.plug_in()
    assert device.execute("echo", []).status == 0


def test_a_recipe_or_a_model_json_contacts_no_device_unasked(pi, model_file, tmp_path, studio_command):
    before = pi.cable.sent
    recipe = write(
        tmp_path / "r.recipe.json",
        json.dumps({"version": 1, "steps": [], "deliver": [{"kind": "build", "device": "pi"}]}),
    )
    refusal = studio_command("apply", model_file, "--recipe", recipe, "-o", tmp_path / "out.onnx", status=2).err
    assert "Device: pi" in refusal
    settings = write(tmp_path / "m.json", json.dumps({"model": {"path": str(model_file)}, "build": {"device": "pi"}}))
    assert "sets device" in studio_command("build", "-f", settings, status=2).err
    assert pi.cable.sent == before


@pytest.fixture
def search(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_STUDIO_HOME", str(tmp_path / "home"))  # with no variants in its cache
    photos = save_pictures(tmp_path / "photos")
    return TuneOptions(source=save_classifier(tmp_path / "net.onnx"), dataset=photos, save=tmp_path, device="pi")


def test_a_search_does_not_begin_without_its_device(pi, search):
    pi.call_itself("Linux", "x86_64")
    with pytest.raises(DeviceError, match="add it again"):
        tune(search)
    assert not Project.of_source(search.source[0]).contents.variants


@slow
@pytest.mark.parametrize("stage", ["Timing on pi", "Linking"])
def test_a_search_stops_when_its_device_goes_and_then_goes_on(pi, search, stage):
    def interrupt(now, _):
        if stage in now:
            pi.cable.plug_in()  # which ends every connection
            pi.call_itself("Linux", "riscv64" if stage == "Linking" else "aarch64")

    with pytest.raises(DeviceError):
        Job(interrupt).run(tune, search)
    stopped = Project.of_source(search.source[0]).contents.search
    assert stopped.state == "unfinished" and not stopped.dropped
    pi.call_itself("Linux", "aarch64")
    tuned = tune(search)
    timing = json.loads(next(x for x in tuned.files if x.name == "net.deploy.json").read_text())["check"]["timing"]
    assert timing["device"]["name"] == "pi" and tuned.recommended.time_on("pi").seconds == timing["seconds"]


@slow
def test_the_runner_ends_itself_when_the_cable_stays_out(pi, deploy_file):
    with pytest.raises(ConnectionLost), open_runnable(deploy_file, "pi") as engine:
        engine.run(FEEDS)
        assert pi.programs()
        pi.cable.is_pulled = True
        engine.run(FEEDS)
    time.sleep(15)
    assert not pi.programs()


@slow
def test_level_4_times_its_tilings_there(pi, own_workers, model_file, tmp_path):
    lines = []
    assert Job(on_log=lines.append).run(build, model_file, tmp_path, device="pi", opt_level=4).verdict.kind == "same"
    assert any(line.startswith("Timed the tilings of 3 kernels") for line in lines)
    assert len(list((pi.own_folder / "files").iterdir())) > 3 and leaves_nothing(pi)


@slow
def test_a_model_is_built_for_the_device_by_itself(pi, model_file, studio_command, monkeypatch):
    monkeypatch.delattr("studio.core.backends.library.backend.write_selftest")  # nobody would run it
    assert "ms on pi" in studio_command("profile", model_file, "--device", "pi").out
    assert "All 7 paired layers agree. It ran on pi" in studio_command("compare", model_file, "--device", "pi").out


@slow
def test_the_picture_functions_are_checked_there(pi, model_file, tmp_path):
    built = build(model_file, tmp_path, device="pi", scaling="unit", domain="Classification")
    assert built.manifest.check.method == "run on pi, and its picture functions were checked on a photo"


@slow
@pytest.mark.skipif(not shutil.which("qemu-arm") or not os.path.isdir("/usr/arm-linux-gnueabihf"), reason="needs armhf")
def test_a_32_bit_board_gets_its_own_target(board, model_file, tmp_path):
    board.call_itself("Linux", "armv7l")
    add_device(board.address, AddDeviceOptions(name="old", fingerprint=board.fingerprint), PASSWORD)
    built = build(model_file, tmp_path, device="old")
    assert (built.target.host, built.verdict.kind) == ("armv7", "same")
