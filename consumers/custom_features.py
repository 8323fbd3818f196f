"""A processor with feature code of its own, and the same guarantees as `stream-nb run`.

python consumers/custom_features.py consumers/custom_features.toml
"""

import logging
import math
import sys
from datetime import datetime
from typing import Any

from stream_nb.processor import run
from stream_nb.settings import load_settings


def extract_features(payment: dict[str, Any]) -> dict[str, Any]:
    """Must depend on the message alone. If it raises, the message goes to the rejects topic."""
    return {
        "id": payment["id"],
        "outcome": payment.get("outcome"),
        "log_amount": math.log1p(payment["amount"]),
        "hour": datetime.fromisoformat(payment["time"]).hour,
        "abroad": payment["country"] != payment["card_country"],
    }


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    run(load_settings(sys.argv[1]), prepare=extract_features)
