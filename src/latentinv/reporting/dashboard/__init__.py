"""The comparison of run folders: a table, and a page that needs no server. It imports no torch."""
