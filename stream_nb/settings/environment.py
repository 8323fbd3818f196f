"""Finds STREAM_NB_ environment variables that name no setting."""

import os
import re
from collections.abc import Mapping, Sequence

from stream_nb.errors import UsageError, find_nearest_name

ENV_PREFIX = "STREAM_NB_"
TEST_BROKER_VARIABLE = "STREAM_NB_TEST_BROKER"
# Kubernetes defines these for each service, so also for one named stream-nb or stream-nb-kafka.
_SERVICE_VARIABLE = re.compile(r"(.+?)_(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT(_\d+_.+)?)")


def reject_unknown_variables(keys_by_section: Mapping[str, Sequence[str]]) -> None:
    """Checks the prefix and the section of each variable. Validation checks the key."""
    for variable in sorted(os.environ):
        name = variable.upper()
        if not re.match(r"STREAM[-_]?NB_", name) or _is_reserved(name):
            continue
        path = name.partition("NB_")[2].lower()
        if not (name.startswith(ENV_PREFIX) and path.partition("__")[0] in keys_by_section):
            expected = ENV_PREFIX + _find_nearest_path(path, keys_by_section).upper()
            raise UsageError(f"{variable} is not a setting; did you mean {expected}?")


def _is_reserved(name: str) -> bool:
    if service := _SERVICE_VARIABLE.fullmatch(name):
        return f"{service[1]}_SERVICE_HOST" in os.environ
    return name == TEST_BROKER_VARIABLE


def _find_nearest_path(path: str, keys_by_section: Mapping[str, Sequence[str]]) -> str:
    for section, keys in keys_by_section.items():
        if path in keys:
            return f"{section}__{path}"
    head, _, tail = path.strip("_").partition("_")
    section, tail = find_nearest_name(head, keys_by_section), tail.lstrip("_")
    keys = keys_by_section[section]
    for key in keys:
        if key in ("options", "edges", "prior") and tail.startswith(f"{key}_"):  # Nested tables.
            return f"{section}__{key}__{tail.removeprefix(key).lstrip('_')}"
    return f"{section}__{find_nearest_name(tail, keys) or tail}"
