"""Encrypts every payload on its way to Temporal, with AES-256-GCM."""

import os
from collections.abc import Sequence
from dataclasses import replace

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
)

ENCRYPTED = b"binary/encrypted"
KEY_ID = "encryption-key-id"
NONCE_BYTES = 12


def is_encrypted(payload: Payload) -> bool:
    return payload.metadata.get("encoding") == ENCRYPTED


class HistoryCodec(PayloadCodec):
    """Encrypts with the first key, and decrypts with any key.

    A payload that cannot be decrypted is returned unchanged. Raising would let one bad signal block
    its workflow for good.
    """

    def __init__(self, keys: dict[str, bytes]) -> None:
        self._ciphers = {key_id.encode(): AESGCM(key) for key_id, key in keys.items()}
        self._writing_id = next(iter(self._ciphers), None)

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._encrypt(payload) for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._decrypt(payload) for payload in payloads]

    def _encrypt(self, payload: Payload) -> Payload:
        if not self._writing_id:
            return payload
        nonce = os.urandom(NONCE_BYTES)
        sealed = self._ciphers[self._writing_id].encrypt(nonce, payload.SerializeToString(), None)
        metadata = {"encoding": ENCRYPTED, KEY_ID: self._writing_id}
        return Payload(metadata=metadata, data=nonce + sealed)

    def _decrypt(self, payload: Payload) -> Payload:
        cipher = self._ciphers.get(payload.metadata.get(KEY_ID, b""))
        if not (cipher and is_encrypted(payload)):
            return payload
        data = payload.data
        try:
            return Payload.FromString(cipher.decrypt(data[:NONCE_BYTES], data[NONCE_BYTES:], None))
        except (InvalidTag, ValueError):
            return payload


def encrypting(converter: DataConverter, codec: HistoryCodec) -> DataConverter:
    """Add the codec to a converter.

    A failure's message and stack trace are moved into a payload, so that they are encrypted too.
    """
    return replace(
        converter,
        payload_codec=codec,
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )
