"""Reading the user's data, whichever library holds it, and refusing what is ambiguous."""
