"""Sends notifications to one recipient through Apprise.

The URL may contain a secret, so it is never quoted in errors or logs.
"""

import logging
import re
import sys
from pkgutil import resolve_name
from typing import Any

import apprise
from apprise.conversion import convert_between

from edge_runtime.alerts.alert import AlertError
from edge_runtime.alerts.notification import SMS_LENGTH, Notification

SHORT_BODY_MAX_LENGTH = 400  # services with at most this body limit get the SMS text
_USABLE_BODY_FRACTION = 0.9
# In seconds. Apprise's default of 4 is too short for a modem or a satellite link: every send would time out and be
# repeated indefinitely.
_TIMEOUTS = {"cto": 30, "rto": 30}
# The notifier retries from its outbox, so it needs each attempt's true result, and one message for each attempt.
_FIXED_SETTINGS = {"retry": 0, "optional": False, "overflow": "truncate"}
_URL_HINT = "write an Apprise URL such as mailtos://... for e-mail, or jsons://HOST/PATH for a webhook"
# Apprise's scheme lookup imports all of its plugins, which takes 19 MiB. These common plugins are imported
# directly.
_COMMON_PLUGINS = {
    "custom_json:NotifyJSON": ("json", "jsons"),
    "email:NotifyEmail": ("mailto", "mailtos"),
    "ntfy:NotifyNtfy": ("ntfy", "ntfys"),
    "plivo:NotifyPlivo": ("plivo",),
    "pushover:NotifyPushover": ("pover",),
    "slack:NotifySlack": ("slack",),
    "telegram:NotifyTelegram": ("tgram",),
    "twilio:NotifyTwilio": ("twilio",),
}

# Silence these loggers, because some of their records quote the URL.
apprise.logger.propagate = False
apprise.logger.setLevel(logging.CRITICAL)
logging.getLogger("urllib3").setLevel(logging.CRITICAL)


class Address:
    """One recipient's Apprise URL.

    The constructor raises AlertError if `url` is invalid or unsupported. No connection is made until
    `send_notification`.
    """

    def __init__(self, url: str) -> None:
        scheme, separator, _ = url.partition("://")
        if not (separator and (plugin_class := _find_plugin_class(scheme.lower()))):
            raise AlertError(f"no service has this kind of address: {_URL_HINT}")
        asset = apprise.AppriseAsset(
            app_id="damsight",
            image_url_mask="",
            image_url_logo="",
            http_redirects=False,
            async_mode=False,
            service_timeout=0,  # `_TIMEOUTS` bound each request
        )
        # Apprise drops a mistyped recipient with no more than a warning.
        with apprise.LogCapture(level=logging.WARNING) as warnings:  # type: ignore[no-untyped-call]
            try:
                settings = _TIMEOUTS | plugin_class.parse_url(url.replace("/#", "/%23"))
                self._service = plugin_class(**settings | _FIXED_SETTINGS | {"asset": asset})
                is_invalid = bool(warnings.getvalue())
            except Exception:  # the type varies by plugin, and the text may quote the secret
                is_invalid = True
        self.service_name = str(plugin_class.service_name)
        if is_invalid:
            raise AlertError(f"not a valid {self.service_name} address: see {plugin_class.setup_url}")
        if not self._service.enabled:
            raise AlertError(
                f"{self.service_name} needs a package that is not installed: see {plugin_class.setup_url}"
            )
        if len(self._service) > 1:
            raise AlertError(
                "give each recipient a URL of their own, so that failed deliveries are retried separately"
            )
        self._sender = apprise.Apprise(self._service, asset=asset)  # escapes text for a service's markup
        self._secrets = set(re.findall(r"[^:/@?&=]{6,}", url)) - {self._service.host}
        self._service.logger = logging.Logger("apprise", logging.WARNING)
        self._warnings: list[str] = []
        self._service.logger.addFilter(self._capture_warning)

    def send_notification(self, message: Notification) -> str:
        """Make one delivery attempt. Return the failure reason with secrets masked, or "" on success."""
        # Many SMS services accept thousands of characters and split them into many messages.
        is_sms = any("phone" in token for token in self._service.template_tokens)
        max_length = self._service.body_maxlen
        use_short_text = is_sms or max_length <= SHORT_BODY_MAX_LENGTH
        self._warnings.clear()
        try:
            sent = self._sender.notify(
                title="" if use_short_text else message.headline,
                body=message.format_short_text(min(SMS_LENGTH, max_length))
                if use_short_text
                else self._fit_body(message),
                notify_type=message.tone,
                body_format="text",
            )
        except Exception as error:  # a fault in one service must not end the retries
            return f"{self.service_name} failed with {type(error).__name__}"
        if sent:
            return ""
        failure_reason = next(iter(self._warnings), "the service refused it")
        for secret in self._secrets:
            failure_reason = failure_reason.replace(secret, "***")
        return failure_reason

    def _fit_body(self, message: Notification) -> str:
        """Return as much of the body as fits the service once it is escaped, so that Apprise cuts nothing off."""
        markup = self._service.resolve_format("text")

        def measure_escaped_length(text: str) -> int:
            return len(convert_between("text", markup, text))  # type: ignore[no-untyped-call]

        # Some services put the title into the body, and some add markup of their own.
        usable_length = int(_USABLE_BODY_FRACTION * self._service.body_maxlen)
        max_length = text_length = usable_length - measure_escaped_length(message.headline)
        while True:
            body = message.truncate_body(text_length)
            escaped_length = measure_escaped_length(body)
            if escaped_length <= max_length or text_length <= 0:
                return body
            text_length = min(text_length - 1, len(body) * max_length // escaped_length)

    def _capture_warning(self, record: logging.LogRecord) -> bool:
        """Logging filter: save the record's message with the type of its root exception, and suppress the record.

        Apprise reports both a wrong password and an invalid certificate as a connection error. It logs inside the
        exception handler, so the root exception is available here.
        """
        cause = sys.exception()
        while cause and cause.__context__:
            cause = cause.__context__
        self._warnings.append(record.getMessage() + (f" ({type(cause).__name__})" if cause else ""))
        return False


def _find_plugin_class(scheme: str) -> Any:
    """Return Apprise's plugin class for the URL `scheme`, or None."""
    for name, schemes in _COMMON_PLUGINS.items():
        if scheme in schemes:
            return resolve_name(f"apprise.plugins.{name}")
    services = apprise.NotificationManager()  # type: ignore[no-untyped-call]
    return services[scheme] if scheme in services else None
