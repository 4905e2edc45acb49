"""A server takes a zipped bundle wherever it takes a folder."""

import zipfile

from conceptserve import Client
from conceptserve_runtime._bundle import read_bundle, write_bundle
from tests.support.bundles import make_bundle, picture
from tests.support.servers import server_process, wait_until


def test_a_lone_zip_is_served(image_bundle, client, tmp_path):
    write_bundle(read_bundle(image_bundle), tmp_path / "sent.zip")
    with server_process(tmp_path / "sent.zip") as server, Client(server.address) as zipped:
        assert zipped.predict(picture()).probabilities == client.predict(picture()).probabilities


def test_zips_are_models_and_versions_once_they_are_whole(tmp_path):
    models = tmp_path / "models"
    make_bundle(models / "flat.zip")
    make_bundle(models / "cells/1")
    make_bundle(models / "cells/1.zip", seed=1)
    with zipfile.ZipFile(models / "notes.zip", "w") as notes:
        notes.writestr("notes.txt", "Not a bundle.")
    content = make_bundle(tmp_path / "next.zip", seed=2).read_bytes()
    (models / "cells/2.zip").write_bytes(content[:-30])

    with server_process(models, poll_seconds=0.05) as server, Client(server.address) as client:
        served = {model.name: model for model in client.list_models()}
        assert {name: model.version for name, model in served.items()} == {"cells": "1", "flat": ""}
        assert served["cells"].model_id == read_bundle(models / "cells/1").manifest.model_id
        (models / "cells/2.zip").write_bytes(content)
        wait_until(lambda: client.predict(picture(), model="cells").version == "2")
