"""An alert in the form that each receiver accepts. Users' text in it stays text, and mentions nobody."""

import html
import re
from typing import Any

import msgspec

from reconciler.model.alerts import Alert
from reconciler.views import terminal

_LONGEST_TITLE, _LONGEST_CAUSE = 300, 1200
_CHAT_BYTES = 4000  # Google Chat refuses a text of over 4,096
_MOST_CANCELLED = 10


def alert_title(alert: Alert) -> str:
    return terminal.printable(terminal.clipped(alert.title, _LONGEST_TITLE))


def alert_text(alert: Alert) -> str:
    return "\n".join(filter(None, [alert_title(alert), _cause(alert), *_details(alert)]))


def webhook_body(type: str, alert: Alert) -> dict[str, Any]:
    return {"slack": _slack, "teams": _teams, "google-chat": _google_chat, "json": _json}[type](alert)


def _cause(alert: Alert) -> str:
    return "\n".join(terminal.printable_lines(terminal.clipped(alert.message, _LONGEST_CAUSE)))


def _details(alert: Alert) -> list[str]:
    details = {
        "Owner": alert.owner,
        "Log": alert.log,
        "To retry": alert.retry,
        "Cancelled": terminal.listed(alert.cancelled, _MOST_CANCELLED),
    }
    return [terminal.printable(f"{label}: {value}") for label, value in details.items() if value]


def _escaped(text: str) -> str:
    """Escape text as Slack asks. An @ that starts a word could notify a whole channel."""
    return re.sub(r"(?<!\w)@", "@\u200b", html.escape(text, quote=False))


def _slack(alert: Alert) -> dict[str, Any]:
    return {"text": _escaped(alert_text(alert)), "mrkdwn": False}


def _google_chat(alert: Alert) -> dict[str, Any]:
    """Google Chat refuses any other field. It has no escapes, so the cause is a code block, and no < opens a tag."""
    cause = _cause(alert).replace("`", "'").encode()[: _CHAT_BYTES // 2].decode(errors="ignore")
    text = "\n".join(filter(None, [alert_title(alert), cause and f"```\n{cause}\n```", *_details(alert)]))
    return {"text": text.replace("<", "<\u200b").encode()[:_CHAT_BYTES].decode(errors="ignore")}


def _teams(alert: Alert) -> dict[str, Any]:
    """Return an Adaptive Card. A TextRun, unlike a TextBlock, is not read as Markdown."""

    def line(text: str, **style: str) -> dict[str, Any]:
        return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, **style}]}

    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [
            line(alert_title(alert), weight="Bolder"),
            *map(line, filter(None, [_cause(alert), *_details(alert)])),
        ],
        "actions": [{"type": "Action.OpenUrl", "title": "Open the log", "url": alert.log}] if alert.log else [],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


def _json(alert: Alert) -> dict[str, Any]:
    return {"format": 1, "text": _escaped(alert_text(alert)), **msgspec.to_builtins(alert)}
