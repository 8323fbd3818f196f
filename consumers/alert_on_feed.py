"""Follows a group's feed. Replace `send_notification` with a call to your pager or chat.

python consumers/alert_on_feed.py configs/golf.toml
"""

import sys
from collections.abc import Iterable, Iterator

from stream_nb.monitoring.feed import Alert, Message, Window, follow
from stream_nb.settings import load_settings

INPUTS_PER_CHECK = 1_000
MAX_REJECT_SHARE = 0.05


def iter_alerts(feed: Iterable[Message]) -> Iterator[str]:
    """Yields a text when an alert opens or resolves, and for a check of its own on rejects."""
    input_count = reject_count = 0
    for message in feed:
        if isinstance(message, Alert):
            yield message.summary  # Unlike `message`, it quotes no feature's values.
        elif isinstance(message, Window):
            window_rejects = sum(message.rejects.values())
            input_count, reject_count = (
                input_count + message.events + window_rejects,
                reject_count + window_rejects,
            )
            if input_count >= INPUTS_PER_CHECK:
                if reject_count > MAX_REJECT_SHARE * input_count:
                    yield f"{reject_count:,} of the last {input_count:,} inputs were rejected"
                input_count = reject_count = 0


def send_notification(text: str) -> None:
    print(text, flush=True)


if __name__ == "__main__":
    for alert in iter_alerts(follow(load_settings(sys.argv[1]))):
        send_notification(alert)
