"""Results files, and the tables, pictures and pages that are drawn from them."""
