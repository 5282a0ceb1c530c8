"""NATS's own credentials files, for servers in operator mode: a user's JWT and the seed of its NKey."""

import base64
import binascii
import json
import re
import tomllib
from typing import Any

from nacl.signing import SigningKey

#: NATS's tools read only the first two blocks of a file. So neap's own keys, such as `url`, can follow after this line.
SETTINGS_MARK = "# neap's settings"
_SETTINGS = {"url", "cluster", "role", "name", "ca"}
_JWT_TITLE = "BEGIN NATS USER JWT"
_SEED_TITLE = "BEGIN USER NKEY SEED"
_ROLES = "user|operator|monitor|admin|scheduler|planner|master|node"
_INBOX = re.compile(rf"neap\.([\w-]+)\.inbox\.({_ROLES})\.([\w@~-]+)\.>", re.ASCII)
#: A rotation adds `+` and a number to the name.
_NAME = re.compile(rf"neap\.([\w-]+)\.({_ROLES})\.([\w@.-]+)(?:\+.*)?", re.ASCII)
#: The bytes before the key in a user's seed, and in a user's public key.
_SEED_PREFIX = b"\x95\x00"
_PUBLIC_PREFIX = b"\xa0"
_KEY_BYTES = 32


def _is_title(line: str, title: str) -> bool:
    return line.startswith("---") and line.strip("- ") == title


def is_nats_format(text: str) -> bool:
    """Whether the text is meant as a file of NATS's, even if it is damaged."""
    return any(_is_title(line.strip(), title) for line in text.splitlines() for title in (_JWT_TITLE, _SEED_TITLE))


def _block(text: str, title: str) -> str:
    """The text between a block's first and last line. A mail program may have wrapped it."""
    lines = (line.strip() for line in text.splitlines())
    if not any(_is_title(line, title) for line in lines):
        raise ValueError(f"it lacks the line -----{title}-----")
    content = ""
    for line in lines:
        if line.startswith("---") and "END " in line:
            return content
        content += line
    raise ValueError(f"it is cut short after -----{title}-----")


def _claims(jwt: str) -> dict[str, Any] | None:
    try:
        _header, encoded, _signature = jwt.split(".")
        claims = json.loads(base64.b64decode(encoded + "==", altchars="-_"))
    except ValueError:
        return None
    return claims if isinstance(claims, dict) else None


def _encode_key(body: bytes) -> str:
    checksum = binascii.crc_hqx(body, 0).to_bytes(2, "little")
    return base64.b32encode(body + checksum).decode().rstrip("=")


def _user_key(seed: str) -> SigningKey | None:
    try:
        raw = base64.b32decode(seed + "=" * (-len(seed) % 8))
    except ValueError:
        return None
    key = raw[len(_SEED_PREFIX) :][:_KEY_BYTES]
    if len(key) < _KEY_BYTES or _encode_key(_SEED_PREFIX + key) != seed:
        return None
    return SigningKey(key)


def _identity(claims: dict[str, Any]) -> dict[str, str]:
    """Whose login this is. The inbox that it may subscribe to says so, if there is just one, and otherwise its name."""
    try:
        inboxes = [found for subject in claims["nats"]["sub"]["allow"] if (found := _INBOX.fullmatch(subject))]
    except (KeyError, TypeError):
        inboxes = []
    found = inboxes[0] if len(inboxes) == 1 else _NAME.fullmatch(str(claims.get("name")))
    if not found:
        return {}
    return {"cluster": found[1], "role": found[2], "name": found[3].replace("~", ".")}


def parse(text: str) -> dict[str, str]:
    """Returns the keys of an `Access`. No error quotes a secret."""
    blocks, _, rest = text.partition(SETTINGS_MARK)
    jwt = _block(blocks, _JWT_TITLE)
    seed = _block(blocks, _SEED_TITLE)
    claims = _claims(jwt)
    if claims is None:
        raise ValueError("its JWT is damaged")
    key = _user_key(seed)
    if key is None:
        raise ValueError("its seed is damaged, or is not a user's")
    if _encode_key(_PUBLIC_PREFIX + bytes(key.verify_key)) != claims.get("sub"):
        raise ValueError("its seed and its JWT belong to different users")
    settings = tomllib.loads("#" + rest)
    if unknown := settings.keys() - _SETTINGS:
        raise ValueError(f"its settings have the unknown key {min(unknown)!r}")
    return {**_identity(claims), **settings, "user": jwt, "password": seed}


def login_options(user: str | None, password: str | None) -> dict[str, Any]:
    """The arguments with which nats-py logs in. A seed signs the server's challenge, and is never sent."""
    key = _user_key(password or "")
    if user is None or key is None or _claims(user) is None:
        return {"user": user, "password": password}

    def sign(challenge: str) -> bytes:
        return base64.b64encode(key.sign(challenge.encode()).signature)

    return {"user_jwt_cb": user.encode, "signature_cb": sign}
