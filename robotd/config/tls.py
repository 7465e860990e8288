"""Checks, and if need be makes, the certificate that a config names."""

from pathlib import Path

from robotd.common.tls import keep_certificate, server_context
from robotd.config.model import Config


def prepare(config: Config, make: bool) -> None:
    """Raises SetupError unless the daemon can serve TLS as its config says. Only `make` writes anything."""
    if config.tls is None:
        return
    certificate, key = map(Path, config.tls)
    if config.makes_tls:
        if not make:
            return
        keep_certificate(certificate, key, [config.host, *config.allowed_hosts])
    server_context(certificate, key)
