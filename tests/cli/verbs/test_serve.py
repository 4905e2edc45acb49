import shutil
import sys

import pytest

from conceptserve_runtime import ConceptModel

FREE_PORTS = ("--port", 0, "--metrics-port", 0)


def assert_fails_with(finished, words):
    assert finished.code == 1
    assert finished.err.startswith("Error: ")
    assert finished.err.count("\n") == 1
    assert words in finished.err


def test_a_missing_bundle(run_command, tmp_path):
    assert_fails_with(
        run_command("serve", tmp_path / "[red]", *FREE_PORTS), "[red] is not a bundle"
    )
    assert_fails_with(run_command("serve", tmp_path, *FREE_PORTS), "has no manifest.json")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2] if sys.platform == "linux" else [1])
def test_a_damaged_bundle_in_a_folder(run_command, image_bundle, tmp_path, workers):
    shutil.copytree(image_bundle, tmp_path / "good")
    (shutil.copytree(image_bundle, tmp_path / "bad") / "head.onnx").write_bytes(b"cut")
    finished = run_command("serve", tmp_path, *FREE_PORTS, "--workers", workers)
    assert_fails_with(finished, "head.onnx is damaged")


def test_a_port_in_use(run_command, image_bundle, server):
    for flag in ("--port", "--metrics-port"):
        finished = run_command("serve", image_bundle, *FREE_PORTS, flag, server.port)
        assert_fails_with(finished, f"already in use. Choose another with {flag}.")


def test_cuda_without_a_gpu_stops_with_the_cause(run_command, image_bundle):
    if ConceptModel(image_bundle).device == "cuda":
        pytest.skip("this machine has a working GPU")
    finished = run_command("serve", image_bundle, *FREE_PORTS, "--device", "cuda")
    assert_fails_with(finished, "CUDA cannot be used: ")


@pytest.mark.parametrize("flags", [("--port", 70000), ("--workers", 0), ("--device", "tpu")])
def test_a_bad_flag_is_wrong_usage(run_command, flags):
    finished = run_command("serve", *flags)
    assert finished.code == 2
    assert f"{flags[0][2:]}: Input should be" in finished.err


def test_a_misspelt_variable_is_refused(run_command, monkeypatch):
    monkeypatch.setenv("CONCEPTSERVE_SERVE_STATEKEY", "a secret that is long enough")
    finished = run_command("serve")
    assert finished.code == 2
    assert "Did you mean 'CONCEPTSERVE_SERVE_STATE_KEY'?" in finished.err
    assert "secret" not in finished.err
