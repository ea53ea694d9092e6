"""Who may do what: tokens, rights, read-through and the log of admin actions."""
