"""Certificates made on the spot, so that no private key is committed."""


def issue(authority, folder, name):
    """Writes a `trustme.CA`'s certificate for `name`. Returns the files, as a client's keywords."""
    leaf = authority.issue_cert(name)
    pems = {
        "tls_ca": authority.cert_pem,
        "tls_cert": leaf.cert_chain_pems[0],
        "tls_key": leaf.private_key_pem,
    }
    for kind, pem in pems.items():
        pem.write_to_path(folder / f"{name}.{kind}.pem")
    return {kind: folder / f"{name}.{kind}.pem" for kind in pems}
