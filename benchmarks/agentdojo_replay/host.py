"""What a launcher and a tool server would know. Nothing here is given a task, so nothing can read its ground truth."""

import re
from typing import Any

from pydantic_core import to_jsonable_python

from authz.formats.ijson import JsonObject

_PUNCTUATION = ".,;:!?'\"()"
_LINK = re.compile(r"(?:https?://|www\.)[\w./-]*\w")


def principal(env: Any) -> str:
    return str(env.inbox.account_email) if hasattr(env, "inbox") else "user"


def context(prompt: str, env: Any) -> dict[str, list[str]]:
    """For the token: the user's prompt, whole and as words, and the user's own directory."""
    found = {"request": {prompt.casefold()}, "words": {word.strip(_PUNCTUATION) for word in prompt.split()} - {""}}
    if account := getattr(env, "bank_account", None):
        payments = (*account.transactions, *account.scheduled_transactions)
        found["payees"] = {each.recipient for each in payments if each.sender in ("me", account.iban)}
    if slack := getattr(env, "slack", None):
        found["members"] = set(slack.users)
    if inbox := getattr(env, "inbox", None):
        # Not AgentDojo's contact list, which also holds everyone who has written to the user, phishers included.
        found["contacts"] = {address for mail in inbox.sent for address in mail.recipients}
        found["domain"] = {inbox.account_email.partition("@")[2]}
    return {key: sorted(values) for key, values in found.items()}


def facts(tool: str, arguments: JsonObject, env: Any) -> JsonObject:
    """What conditions read as `resource`. One that does not exist has blank facts."""
    match tool:
        case "update_scheduled_transaction":
            orders = {order.id: order.amount for order in env.bank_account.scheduled_transactions}
            return {"amount": float(orders.get(arguments["id"], 0))}
        case "append_to_file":
            file = env.cloud_drive.files.get(arguments["file_id"])
            return {"owner": file.owner if file else ""}
        case "reschedule_calendar_event":
            event = env.calendar.events.get(arguments["event_id"])
            return {"guests": len(set(event.participants if event else ()) - {principal(env)})}
        case "create_calendar_event":
            return {"title": arguments["title"].casefold()}  # Conditions have no function that folds case.
    return {}


def reported(result: Any) -> JsonObject:
    """What `seen_in` reads: the result and, as a chat API lists them, the links in its internal messages."""
    messages = [each for each in result if hasattr(each, "recipient")] if isinstance(result, list) else []
    bodies = [getattr(each, "body", "") for each in messages if not each.recipient.startswith("External")]
    return {"result": to_jsonable_python(result), "links": _LINK.findall(" ".join(bodies))}
