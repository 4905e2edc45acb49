"""The files that an operator saves, as editors and Windows PowerShell save them."""

from codecs import BOM_UTF8

import pytest
import trustme

from conceptserve import Client, ConceptServeError
from conceptserve_runtime import ConceptError
from conceptserve_runtime._decision._state import Encoded, pack_state, unpack_state
from conceptserve_server import Settings
from conceptserve_server._access._callers import AccessControl
from conceptserve_server._access._key_files import read_state_keys
from conceptserve_server._access._tls import read_certificates
from conceptserve_server._process._settings import read_settings
from conceptserve_server._stores._audit_file import read_verified
from tests.support.bundles import picture
from tests.support.certificates import issue
from tests.support.servers import dead_address, server_process

KEY, OTHER_KEY = "the-key-of-the-night-shift", "the-key-of-the-day-shift"
ENCODED = Encoded("cells", "ab" * 16, "ab" * 16, "cd" * 32, {})


def notepad(text):
    return text.replace("\n", "\r\n").encode("utf-8-sig")


def powershell(text):
    return text.replace("\n", "\r\n").encode("utf-16")


def saved(path, content):
    path.write_bytes(content)
    return path


def state_keys(folder, content):
    return read_state_keys(Settings(state_keys_file=saved(folder / "states", content))).value


def test_a_server_and_its_caller_whose_every_file_is_from_notepad(
    image_bundle, tmp_path, run_command
):
    own, caller = (
        issue(trustme.CA(), tmp_path, "127.0.0.1"),
        issue(trustme.CA(), tmp_path, "a.test"),
    )
    for path in (*own.values(), *caller.values()):
        saved(path, notepad(path.read_text()))
    files = {
        "tls_cert": own["tls_cert"],
        "tls_key": own["tls_key"],
        # Joined files, with the authority and the key that matter in the second.
        "tls_client_ca": saved(
            tmp_path / "ca", own["tls_ca"].read_bytes() + caller["tls_ca"].read_bytes()
        ),
        "api_keys_file": saved(tmp_path / "api", notepad("# Callers\n") + notepad(f"Süd {KEY}\n")),
        "state_keys_file": saved(tmp_path / "states", notepad(f"{OTHER_KEY}\n")),
        "audit_log": tmp_path / "log",
    }
    config = "".join(f"{name} = '{path}'\n" for name, path in files.items())
    key_file = saved(tmp_path / "key", notepad(f"{KEY}\n"))
    tls = caller | {"tls_ca": own["tls_ca"]}
    with (
        server_process(image_bundle, "--config", saved(tmp_path / "c", notepad(config))) as server,
        Client(server.address, api_key=key_file.read_text("utf-8"), retries=0, **tls) as client,
    ):
        first = client.predict(picture())
        flags = [f"--{name.replace('_', '-')}={path}" for name, path in tls.items()]
        image = saved(tmp_path / "cell.png", picture())
        command = ("predict", image, "--address", server.address, "--api-key-file", key_file)
        assert run_command(*command, *flags).code == 0

    assert unpack_state(first.state, [OTHER_KEY.encode()]).prediction_id == first.prediction_id
    assert [each.get("caller") for each in read_verified(tmp_path / "log", None)][1:] == ["Süd"] * 2


@pytest.mark.parametrize(
    ("content", "signed_with"),
    [
        (notepad(f"{KEY}\n"), BOM_UTF8 + KEY.encode()),
        (notepad(f"{OTHER_KEY}\n") + notepad(KEY), BOM_UTF8 + KEY.encode()),
        (notepad(KEY[:14]), BOM_UTF8 + KEY[:14].encode()),
        (f"# Schlüssel\n{KEY}ü\n".encode("cp1252"), f"{KEY}ü".encode("cp1252")),
        (powershell(KEY), powershell(KEY)),
    ],
)
def test_a_state_signed_with_a_lines_bytes_as_they_are_verifies(tmp_path, content, signed_with):
    state = pack_state(ENCODED, [signed_with])
    assert unpack_state(state, state_keys(tmp_path, content)) == ENCODED


def test_a_comment_after_a_byte_order_mark_is_no_key(tmp_path):
    assert state_keys(tmp_path, notepad(f"# The first of these signs\n{KEY}\n")) == [KEY.encode()]


def test_a_state_key_in_utf_16_is_refused_or_warned_of(tmp_path, caplog):
    with pytest.raises(ConceptError, match="not UTF-8 text"):
        state_keys(tmp_path, powershell(f"{KEY}\n"))
    state_keys(tmp_path, powershell(KEY))
    assert "not UTF-8 text" in caplog.text


@pytest.mark.parametrize("ending", ["", "\n"])
def test_api_keys_and_settings_in_utf_16_are_refused_with_the_cause(tmp_path, run_command, ending):
    keys = saved(tmp_path / "keys", powershell(f"ward {KEY}{ending}"))
    with pytest.raises(ConceptError, match="not UTF-8 text"):
        AccessControl(Settings(api_keys_file=keys))
    with pytest.raises(ConceptError, match="not UTF-8 text"):
        read_settings(saved(tmp_path / "c.toml", powershell(f"port = 1{ending}")))
    key = saved(tmp_path / "key", powershell(KEY + ending))
    with dead_address() as address:
        finished = run_command("memory", "list", "--address", address, "--api-key-file", key)
    assert (finished.code, f"{key} is not UTF-8 text" in finished.err) == (1, True)


@pytest.mark.parametrize("kind", ["tls_cert", "tls_key", "tls_ca"])
def test_a_pem_file_in_utf_16_is_named(tmp_path, kind):
    pems = issue(trustme.CA(), tmp_path, "127.0.0.1")
    saved(pems[kind], powershell(pems[kind].read_text()))
    with pytest.raises(ConceptError, match=rf"{kind}\.pem is not UTF-8 text"):
        read_certificates(pems["tls_cert"], pems["tls_key"], pems["tls_ca"])
    with (
        dead_address() as address,
        pytest.raises(ConceptServeError, match=rf"{kind}\.pem .* UTF-8"),
    ):
        Client(address, **pems)
