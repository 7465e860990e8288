"""Who may do what: grants, and what is built on them."""
