"""Generates card payments, late reports of the fraudulent ones, and periodic concept drift."""

import random
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from stream_nb.settings import Settings

FIRST_DRIFT_SECONDS = 35.0
DRIFT_INTERVAL_SECONDS = 120.0
MALFORMED_SHARE = 0.002
REPORT_DELAY_SECONDS = 2.0
UNKNOWN_DEVICE_SHARE = 0.03

CHANNELS = ("chip", "contactless", "online", "wallet", "phone")
COUNTRIES = ("GB", "DE", "FR", "US", "ES", "NL")
RETAIL = ("corner grocery", "coffee shop", "fuel station", "rail ticket", "city pharmacy")
RECURRING = ("streaming subscription", "gym subscription", "trial renewal", "hotel deposit")
RESELLABLE = ("gift card", "electronics store", "crypto exchange", "luxury watch")
TOP_UPS = ("mobile topup", "game credits", "food delivery", "taxi ride")
MERCHANT_GROUPS = (RETAIL, RECURRING, RESELLABLE, TOP_UPS)


@dataclass(frozen=True)
class PaymentDistribution:
    """One class's prior `share`, (mean, deviation) per numeric feature, and category weights."""

    share: float
    log_amount: tuple[float, float]
    account_age_days: tuple[float, float]
    device_score: tuple[float, float]
    channels: tuple[float, ...]
    countries: tuple[float, ...]
    merchant_groups: tuple[float, ...]


GENUINE = PaymentDistribution(
    share=0.97,
    log_amount=(3.3, 1.0),
    account_age_days=(1400, 420),
    device_score=(74, 11),
    channels=(28, 34, 21, 12, 5),
    countries=(50, 14, 12, 10, 8, 6),
    merchant_groups=(62, 12, 10, 16),
)
STOLEN_NUMBERS = PaymentDistribution(
    share=0.03,
    log_amount=(5.0, 0.9),
    account_age_days=(700, 280),
    device_score=(50, 13),
    channels=(6, 8, 62, 8, 16),
    countries=(22, 10, 10, 32, 10, 16),
    merchant_groups=(12, 12, 66, 10),
)
# Small payments from old accounts, which the model has so far learned as genuine.
STOLEN_PHONES = PaymentDistribution(
    share=0.03,
    log_amount=(1.2, 0.5),
    account_age_days=(2000, 250),
    device_score=(56, 10),
    channels=(2, 12, 5, 80, 1),
    countries=(40, 8, 8, 4, 34, 6),
    merchant_groups=(12, 2, 4, 82),
)
REGIMES = (
    {"genuine": GENUINE, "fraud": STOLEN_NUMBERS},
    # Customers move to mobile wallets, and the fraud follows them.
    {"genuine": replace(GENUINE, channels=(20, 24, 18, 34, 4)), "fraud": STOLEN_PHONES},
)


def create_demo_settings(bootstrap_servers: str) -> Settings:
    """The settings in configs/demo.toml, which the wheel does not include."""
    topics = {
        "group": "payments",
        "input": "payments.events",
        "labels": "payments.reports",
        "output": "payments.posteriors",
    }
    return Settings.model_validate(
        {
            "kafka": {"bootstrap_servers": bootstrap_servers, "commit_interval_ms": 250, **topics},
            "events": {
                "label": "outcome",
                "id": "id",
                "default_label": "genuine",
                "label_wait": "5s",
            },
            "features": {
                "amount": "binned",
                "account_age_days": "gaussian",
                "device_trust": "gaussian",
                "channel": "categorical",
                "country": "categorical",
                "description": "multinomial",
            },
            "model": {"half_life": 15_000},
            "decision": {"positive_label": "fraud"},
        }
    )


type Record = tuple[bytes, bytes]  # A key and a value.


class PaymentGenerator:
    """Times are in seconds since the start of the stream."""

    def __init__(self, seed: int | None = None) -> None:
        self._random = random.Random(seed)
        self._reports: deque[tuple[float, Record]] = deque()  # With the time at which each is due.

    def generate_history(self, count: int) -> list[Record]:
        """Earlier payments, which carry their own outcome."""
        return [_encode_record(self._generate_payment(REGIMES[0])) for _ in range(count)]

    def generate_payments(self, count: int, seconds: float) -> list[Record]:
        """Payments with no outcome. Each fraudulent one is reported later."""
        drift_count = int((seconds - FIRST_DRIFT_SECONDS) // DRIFT_INTERVAL_SECONDS) + 1
        records = []
        for _ in range(count):
            payment = self._generate_payment(REGIMES[drift_count % len(REGIMES)])
            report = {"id": payment["id"], "outcome": payment.pop("outcome")}
            if self._random.random() < MALFORMED_SHARE:
                records.append((payment["id"].encode(), self._encode_malformed(payment)))
                continue
            records.append(_encode_record(payment))
            if report["outcome"] == "fraud":
                self._reports.append((seconds + REPORT_DELAY_SECONDS, _encode_record(report)))
        return records

    def take_reports(self, seconds: float) -> list[Record]:
        """Removes and returns the reports that are due."""
        records = []
        while self._reports and self._reports[0][0] <= seconds:
            records.append(self._reports.popleft()[1])
        return records

    def _generate_payment(self, regime: dict[str, PaymentDistribution]) -> dict[str, Any]:
        rng = self._random
        (outcome,) = rng.choices(
            list(regime), [distribution.share for distribution in regime.values()]
        )
        distribution = regime[outcome]
        device_score = min(max(round(rng.gauss(*distribution.device_score)), 0), 100)
        return {
            "id": f"pay-{rng.getrandbits(48):012x}",
            "amount": round(rng.lognormvariate(*distribution.log_amount), 2),
            "account_age_days": max(round(rng.gauss(*distribution.account_age_days)), 0),
            "device_trust": None if rng.random() < UNKNOWN_DEVICE_SHARE else device_score,
            "channel": rng.choices(CHANNELS, distribution.channels)[0],
            "country": rng.choices(COUNTRIES, distribution.countries)[0],
            "description": rng.choice(
                rng.choices(MERCHANT_GROUPS, distribution.merchant_groups)[0]
            ),
            "outcome": outcome,
        }

    def _encode_malformed(self, payment: dict[str, Any]) -> bytes:
        if self._random.random() < 0.4:
            return msgspec.json.encode(payment)[:48]
        return msgspec.json.encode(payment | {"amount": f"EUR {payment['amount']}"})


def _encode_record(message: dict[str, Any]) -> Record:
    return message["id"].encode(), msgspec.json.encode(message)
