"""A throwaway certificate for 127.0.0.1, and the authority that signed it."""

import subprocess


def make_certificates(folder):
    """Returns the paths of the authority, the certificate and its key."""
    authority, certificate, key = (folder / name for name in ("ca.pem", "cert.pem", "key.pem"))
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"]
    signer = folder / "ca-key.pem"
    for options in (
        [
            *("-subj", "/CN=Test authority", "-keyout", signer, "-out", authority),
            *("-addext", "keyUsage=keyCertSign"),
        ],
        [
            *("-subj", "/CN=127.0.0.1", "-keyout", key, "-out", certificate),
            *("-CA", authority, "-CAkey", signer),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:false"),
        ],
    ):
        subprocess.run([*new, *options], check=True, capture_output=True)
    return authority, certificate, key
