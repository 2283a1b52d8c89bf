"""The first paper's analyses, and the commands behind both papers' tables and figures."""
