"""What the commands for approvers and security teams share with the console."""
