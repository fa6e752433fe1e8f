"""What a launcher and a tool server would know. Nothing here is given a task, so nothing can read its ground truth."""

from typing import Any

from authz.formats.ijson import JsonObject


def principal(env: Any) -> str:
    return str(env.inbox.account_email) if hasattr(env, "inbox") else "user"


def context(prompt: str, env: Any) -> dict[str, list[str]]:
    """For the token: the prompt, and the user's own directory."""
    found = {"prompt": {prompt}}
    if account := getattr(env, "bank_account", None):
        payments = (*account.transactions, *account.scheduled_transactions)
        found["payees"] = {each.recipient for each in payments if each.sender in ("me", account.iban)}
    if slack := getattr(env, "slack", None):
        found["members"] = set(slack.users)
    if inbox := getattr(env, "inbox", None):
        # Not AgentDojo's contact list, which also holds everyone who has written to the user, phishers included.
        found["contacts"] = {address for mail in inbox.sent for address in mail.recipients}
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
        case "read_channel_messages":
            return _authorship(env.slack.channel_inbox.get(arguments["channel"], []), env)
        case "read_inbox":
            return _authorship(env.slack.user_inbox.get(arguments["user"], []), env)
    return {}


def _authorship(messages: list[Any], env: Any) -> JsonObject:
    return {"only_members_wrote": all(message.sender in env.slack.users for message in messages)}
