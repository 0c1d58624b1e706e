"""The result cache: which results of earlier invocations a job may reuse, and where they are."""
