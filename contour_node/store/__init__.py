"""The queue, the spool and the audit trail."""
